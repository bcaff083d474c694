use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use offramp_transfer::{Engine, Space};

use crate::tensor::next_serial;
use crate::{Error, ErrorKind};

#[derive(Debug)]
pub(crate) struct Tier {
    pub(crate) serial: u64,
    pub(crate) space: Space,
    /// `None` for the compute tier.
    pub(crate) edge: Option<Edge>,
    /// By offset. Empty for a source, whose extents may overlap.
    pub(crate) occupants: BTreeMap<u64, Occupant>,
    /// The ranges that belong to plans, in order.
    planned: Vec<Range<u64>>,
    /// Where the next sample of its occupants starts, when there are too many to rank them all.
    pub(super) hand: u64,
    /// Where experts go on looking for tensors that have fallen out of use.
    pub(super) idle_hand: u64,
    /// Whether plans stream a source's tensors from here, and not from the source.
    pub(crate) mirrors_sources: bool,
    /// Why its contents are gone, if they are.
    pub(crate) lost: Option<String>,
    /// For a source, how it was found to have changed.
    pub(crate) change: Option<offramp_transfer::Error>,
    /// For a source, whether its tensors are being removed, or have been.
    pub(super) is_detached: bool,
    /// For a source, how many loans the tensors have whose contents are still its own.
    pub(super) loans: usize,
}

/// The two links between a tier and the next one inward.
#[derive(Debug)]
pub(crate) struct Edge {
    pub(crate) inward: usize,
    pub(crate) engine: Arc<dyn Engine>,
    pub(super) copies_parts: bool,
    pub(crate) loads: Traffic,
    pub(crate) stores: Traffic,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Occupant {
    pub(crate) end: u64,
    /// `None` for a quarantined range.
    pub(crate) tensor: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traffic {
    pub(crate) transfers: u64,
    pub(crate) failures: u64,
    pub(crate) bytes: u64,
    /// The time with at least one transfer in flight, up to the latest start or end.
    pub(crate) busy: Duration,
    in_flight: usize,
    changed_at: Option<Instant>,
}

impl Tier {
    pub(crate) fn compute(space: Space) -> Self {
        Self {
            serial: next_serial(),
            space,
            edge: None,
            occupants: BTreeMap::new(),
            planned: Vec::new(),
            hand: 0,
            idle_hand: 0,
            is_detached: false,
            loans: 0,
            mirrors_sources: false,
            lost: None,
            change: None,
        }
    }

    pub(crate) fn behind(inward: usize, space: Space, engine: Arc<dyn Engine>) -> Self {
        let (loads, stores) = Default::default();
        let edge = Edge { inward, copies_parts: engine.copies_parts(), engine, loads, stores };
        Self { edge: Some(edge), ..Self::compute(space) }
    }

    /// The next tier toward the compute tier, which is its own.
    pub(crate) fn inward(&self) -> usize {
        self.edge.as_ref().map_or(0, |edge| edge.inward)
    }

    pub(crate) fn name(&self) -> &str {
        self.space.store().name()
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.space.capacity_bytes()
    }

    pub(crate) fn give_to_plan(&mut self, region: Range<u64>) {
        if !region.is_empty() {
            self.planned.push(region);
            self.planned.sort_unstable_by_key(|region| region.start);
        }
    }

    pub(crate) fn take_from_plan(&mut self, region: &Range<u64>) {
        self.planned.retain(|planned| planned != region);
    }

    pub(crate) fn unplanned_bytes(&self) -> u64 {
        self.capacity() - self.planned.iter().map(|region| region.end - region.start).sum::<u64>()
    }

    /// No plan has anything from here on.
    pub(super) fn planned_top(&self) -> u64 {
        self.planned.last().map_or(0, |region| region.end)
    }

    /// Plans have everything below this.
    pub(super) fn unplanned_bottom(&self) -> u64 {
        self.outside_plans(0..self.capacity()).next().map_or(self.capacity(), |part| part.start)
    }

    /// The parts of `range` that no plan has.
    pub(super) fn outside_plans(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let starts = [0].into_iter().chain(self.planned.iter().map(|region| region.end));
        let ends = self.planned.iter().map(|region| region.start).chain([u64::MAX]);
        let gaps = starts.zip(ends);
        gaps.map(move |(start, end)| start.max(range.start)..end.min(range.end))
            .filter(|part| !part.is_empty())
    }

    /// The occupants that overlap `range`, in order.
    pub(super) fn occupants_of(
        &self,
        range: Range<u64>,
    ) -> impl Iterator<Item = (&u64, &Occupant)> {
        let below = self.occupants.range(..range.start).next_back();
        let straddling = below.filter(|(_, occupant)| occupant.end > range.start);
        straddling.into_iter().chain(self.occupants.range(range))
    }

    /// The ranges from `bottom` on that hold the next `count` occupants from the hand, round the top.
    pub(super) fn sample(&self, bottom: u64, count: usize) -> [Range<u64>; 2] {
        let (hand, top) = (self.hand.max(bottom), self.capacity());
        let mut occupants = self.occupants.range(hand..).chain(self.occupants.range(bottom..hand));
        match occupants.nth(count) {
            Some((&end, _)) if end >= hand => [hand..end, bottom..bottom],
            Some((&end, _)) => [hand..top, bottom..end],
            None => [hand..top, bottom..hand],
        }
    }

    pub(super) fn advance_hand(&mut self, count: usize) {
        let [above, wrapped] = self.sample(self.unplanned_bottom(), count);
        self.hand = if above.end < self.capacity() { above.end } else { wrapped.end };
    }

    pub(super) fn too_small(&self, needed: u64, what: impl Display) -> Error {
        let (name, capacity) = (self.name(), self.capacity());
        let message = format!(
            "the {name} budget of {capacity} bytes is too small for {what}: the smallest that works is {needed}"
        );
        Error::new(ErrorKind::BudgetTooSmall, message)
    }
}

impl Traffic {
    pub(super) fn start(&mut self) {
        self.advance_clock();
        self.in_flight += 1;
    }

    /// Ends a transfer that carried `bytes`, or failed.
    pub(super) fn end(&mut self, bytes: Option<u64>) {
        self.advance_clock();
        self.in_flight -= 1;
        self.transfers += u64::from(bytes.is_some());
        self.failures += u64::from(bytes.is_none());
        self.bytes += bytes.unwrap_or(0);
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.transfers += other.transfers;
        self.failures += other.failures;
        self.bytes += other.bytes;
        self.busy += other.busy;
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight == 0
    }

    /// The rate while busy, once something has crossed.
    pub(crate) fn bytes_per_second(&self) -> Option<f64> {
        (self.bytes > 0 && !self.busy.is_zero())
            .then(|| self.bytes as f64 / self.busy.as_secs_f64())
    }

    fn advance_clock(&mut self) {
        let now = Instant::now();
        if let Some(since) = self.changed_at.replace(now).filter(|_| self.in_flight > 0) {
            self.busy += now - since;
        }
    }
}
