//! A pool's bytes during a sweep: who holds them, and since when the rest have been free.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A search looks at this many of the smallest holes that fit, and of the largest. Together with
/// `MAX_SEGMENTS`, that keeps its cost the same however long the trace is.
const HOLES_TRIED: usize = 3;
/// A hole of more segments is coarsened to at most two thirds as many.
const MAX_SEGMENTS: usize = 48;

#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) state: State,
}

#[derive(Clone, Copy)]
pub(super) enum State {
    Free(Freed),
    Held { tensor: usize },
}

/// When some bytes were last in use. The default is never.
#[derive(Clone, Copy, Default)]
pub(super) struct Freed {
    /// When their last step or move is expected to end.
    pub(super) seconds: f64,
    /// The last event that used them.
    pub(super) event: Option<usize>,
    /// The last event that a write-back of them followed.
    pub(super) stored: Option<usize>,
}

impl Freed {
    pub(super) fn max(self, other: Self) -> Self {
        let (event, stored) = (self.event.max(other.event), self.stored.max(other.stored));
        Self { seconds: self.seconds.max(other.seconds), event, stored }
    }
}

#[derive(Default)]
pub(super) struct Arena {
    /// By their starts. They tile the pool.
    segments: BTreeMap<u64, Segment>,
    /// The end of each whole run of free segments, by its start.
    holes: BTreeMap<u64, u64>,
    /// The same, as lengths and starts.
    holes_by_length: BTreeSet<(u64, u64)>,
}

impl Arena {
    pub(super) fn new(bytes: u64) -> Self {
        let mut arena = Self::default();
        if bytes > 0 {
            arena.put(0..bytes, State::Free(Freed::default()));
            arena.add_hole(0..bytes);
        }
        arena
    }

    /// The segments that overlap `range`, in order.
    pub(super) fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Segment> {
        let first = self.segments.range(..=range.start).next_back().map_or(0, |(&start, _)| start);
        self.segments.range(first..range.end).map(|(_, segment)| segment)
    }

    /// Some holes of at least `bytes`, from the smallest.
    pub(super) fn holes_for(&mut self, bytes: u64) -> Vec<Range<u64>> {
        let mut fitting =
            self.holes_by_length.range((bytes, 0)..).map(|&(length, start)| start..start + length);
        let mut holes: Vec<_> = fitting.by_ref().take(HOLES_TRIED).collect();
        holes.extend(fitting.rev().take(HOLES_TRIED));
        holes.iter().for_each(|hole| self.coarsen(hole.clone()));
        holes
    }

    pub(super) fn largest_holes(&self) -> impl Iterator<Item = Range<u64>> {
        let largest = self.holes_by_length.iter().rev().take(4 * HOLES_TRIED);
        largest.map(|&(length, start)| start..start + length)
    }

    /// Gives a free range to `tensor`, and says when it was last in use.
    pub(super) fn hold(&mut self, range: Range<u64>, tensor: usize) -> Freed {
        let (&start, &end) =
            self.holes.range(..=range.start).next_back().expect("the range is free");
        self.remove_hole(start..end);
        self.add_hole(start..range.start);
        self.add_hole(range.end..end);

        let mut latest = Freed::default();
        while let Some((_, &old)) = self.segments.range(..range.end).next_back()
            && old.end > range.start
        {
            if let State::Free(freed) = old.state {
                latest = latest.max(freed);
            }
            self.segments.remove(&old.start);
            self.put(old.start..range.start, old.state);
            self.put(range.end..old.end, old.state);
        }
        self.put(range, State::Held { tensor });
        latest
    }

    /// Frees a range that one tensor holds.
    pub(super) fn release(&mut self, range: Range<u64>, freed: Freed) {
        self.put(range.clone(), State::Free(freed));
        let Range { mut start, mut end } = range;
        if let Some((&below, _)) =
            self.holes.range(..start).next_back().filter(|hole| *hole.1 == start)
        {
            self.remove_hole(below..start);
            start = below;
        }
        if let Some(&above) = self.holes.get(&end) {
            self.remove_hole(end..above);
            end = above;
        }
        self.add_hole(start..end);
    }

    /// Joins short neighbours, which then count as free from the later of their times.
    fn coarsen(&mut self, hole: Range<u64>) {
        if self.segments.range(hole.clone()).nth(MAX_SEGMENTS).is_none() {
            return;
        }
        let longest = (hole.end - hole.start) / (MAX_SEGMENTS as u64 / 3);
        let mut joined: Vec<(Range<u64>, Freed)> = Vec::new();
        for (_, Segment { start, end, state }) in self.segments.extract_if(hole, |_, _| true) {
            let State::Free(freed) = state else { unreachable!("a hole is free") };
            match joined.last_mut().filter(|(range, _)| end - range.start <= longest) {
                Some((range, latest)) => (range.end, *latest) = (end, latest.max(freed)),
                None => joined.push((start..end, freed)),
            }
        }
        joined.into_iter().for_each(|(range, freed)| self.put(range, State::Free(freed)));
    }

    fn put(&mut self, Range { start, end }: Range<u64>, state: State) {
        if start < end {
            self.segments.insert(start, Segment { start, end, state });
        }
    }

    fn add_hole(&mut self, Range { start, end }: Range<u64>) {
        if start < end {
            self.holes.insert(start, end);
            self.holes_by_length.insert((end - start, start));
        }
    }

    fn remove_hole(&mut self, Range { start, end }: Range<u64>) {
        self.holes.remove(&start);
        self.holes_by_length.remove(&(end - start, start));
    }
}
