//! Gives offsets in one tier's pool, and lists the moves that they take, in one walk over the pass.
//!
//! The tensors that are kept across the end of the pass lie at the top, in the order in which they
//! return there. The walk keeps a rough clock, to know which bytes will be free in time.

use std::cmp::Reverse;

use super::Use;
use super::arena::{Arena, Freed, State};
use super::gaps::{Carried, Gaps, Visit};
use super::placement::{Holder, Placer, Request};
use super::problem::TierProblem;
use crate::Span;

/// Evicting a tensor that is needed again at once costs up to this many more transfers.
const MAX_URGENCY: f64 = 3.0;

#[derive(Default)]
pub(super) struct Swept {
    /// For each visit.
    pub(super) offsets: Vec<u64>,
    pub(super) transfers: Vec<Transfer>,
    /// For each carried tensor, its offset between passes.
    pub(super) carried_offsets: Vec<u64>,
}

/// A move between the pool and the next tier out.
pub(super) struct Transfer {
    /// What it does in that tier.
    pub(super) used: Use,
    pub(super) offset: u64,
    /// The event that a load comes just before, or a write-back just after. `None` is before all.
    pub(super) event: Option<usize>,
    pub(super) span: Span,
}

/// Fails with a tensor for which those that cannot leave the tier leave no room.
pub(super) fn run(problem: &TierProblem, gaps: &Gaps, pool_bytes: u64) -> Result<Swept, usize> {
    let visits = &gaps.visits;
    let mut sweep = Sweep {
        problem,
        visits,
        arena: Arena::new(pool_bytes),
        stays: vec![None; problem.trace.tensors.len()],
        stored_at: vec![0.0; problem.trace.tensors.len()],
        link_free_at: vec![0.0; problem.machine.links.len()],
        pass_seconds: problem.pass_seconds(),
        delay: 0.0,
        now: 0,
        swept: Swept::default(),
    };
    let (mut top, mut returns) = (pool_bytes, Vec::new());
    for &Carried { tensor, first, returns: visit, dirty } in &gaps.carried {
        top -= problem.bytes(tensor);
        sweep.open(first, top).dirty = dirty;
        sweep.swept.carried_offsets.push(top);
        returns.push((top, visit));
    }
    sweep.stays.iter_mut().flatten().for_each(|stay| stay.is_new = false);

    let transfer_seconds = visits.iter().map(|visit| problem.transfer_seconds(visit.used.tensor));
    let typical_seconds = transfer_seconds.sum::<f64>() / visits.len().max(1) as f64;
    let return_events = returns.iter().map(|&(offset, visit)| (offset, visits[visit].event));
    let mut placer = Placer::new(problem, pool_bytes, typical_seconds, return_events.collect());
    let (mut returns, mut first) = (returns.into_iter().peekable(), 0);
    for together in visits.chunk_by(|a, b| a.event == b.event) {
        let indices = first..first + together.len();
        (sweep.now, first) = (together[0].event, indices.end);
        while let Some((offset, visit)) = returns.next_if(|(_, visit)| indices.contains(visit)) {
            sweep.clear(offset, problem.bytes(visits[visit].used.tensor))?;
            sweep.open(visit, offset).has_returned = true;
        }
        sweep.admit(indices.clone().collect(), &mut placer)?;
        sweep.run_event(indices.collect());
    }
    Ok(sweep.swept)
}

/// A tensor's time at one offset in the pool.
#[derive(Clone, Copy)]
struct Stay {
    offset: u64,
    /// The index of its next visit.
    visit: usize,
    /// Whether its first event is still to come.
    is_new: bool,
    /// Whether it is where the next pass expects it, and so cannot move.
    has_returned: bool,
    dirty: bool,
    /// The index of the transfer that loaded it.
    load: Option<usize>,
    /// The last use of its bytes, by this tensor or the one before.
    last_use: Freed,
    /// When a write-back that followed that use could start.
    store_from: f64,
}

struct Sweep<'a> {
    problem: &'a TierProblem<'a>,
    visits: &'a [Visit],
    arena: Arena,
    stays: Vec<Option<Stay>>,
    /// When each tensor's last write-back ends.
    stored_at: Vec<f64>,
    link_free_at: Vec<f64>,
    pass_seconds: f64,
    /// How long this tier has held the events up so far.
    delay: f64,
    now: usize,
    swept: Swept,
}

impl Sweep<'_> {
    /// Gives each of one event's visits a stay.
    fn admit(&mut self, mut visits: Vec<usize>, placer: &mut Placer) -> Result<(), usize> {
        let (problem, all) = (self.problem, self.visits);
        let tensor_of = |visit: usize| all[visit].used.tensor;
        visits.sort_by_key(|&visit| Reverse(problem.bytes(tensor_of(visit))));
        let placed = visits.iter().try_for_each(|&visit| {
            if self.stays[tensor_of(visit)].is_none() {
                let offset = self.make_room(visit, problem.bytes(tensor_of(visit)), placer)?;
                self.open(visit, offset);
            }
            Ok::<_, usize>(())
        });
        let Err(unplaced) = placed else { return Ok(()) };

        // The event's own tensors have split the pool, so they move up against each other.
        visits.retain(|&visit| {
            let tensor = tensor_of(visit);
            self.stays[tensor].is_none_or(|stay| {
                !stay.has_returned && (stay.is_new || problem.exit(tensor).is_some())
            })
        });
        visits.iter().for_each(|&visit| self.close(tensor_of(visit)));
        let bytes = visits.iter().map(|&visit| problem.bytes(tensor_of(visit))).sum();
        let mut offset = self.make_room(visits[0], bytes, placer).map_err(|_| unplaced)?;
        for visit in visits {
            self.open(visit, offset);
            offset += problem.bytes(tensor_of(visit));
        }
        Ok(())
    }

    fn make_room(&mut self, visit: usize, bytes: u64, placer: &mut Placer) -> Result<u64, usize> {
        let Visit { used: Use { tensor, access, .. }, until, .. } = self.visits[visit];
        let link = self.problem.exit(tensor).filter(|_| access.reads()).map(|exit| exit.load);
        let wanted_seconds = match link {
            Some(link) => self.link_free_at[link].max(self.stored_at[tensor]),
            None => self.problem.events[self.now].span.start + self.delay,
        };
        let request =
            Request { bytes, now: self.now, until, loads: link.is_some(), wanted_seconds };
        let mut arena = std::mem::take(&mut self.arena);
        let offset = placer.choose(&mut arena, &request, |tensor| self.holder(tensor));
        self.arena = arena;
        let offset = offset.ok_or(tensor)?;
        self.clear(offset, bytes)?;
        Ok(offset)
    }

    fn holder(&self, tensor: usize) -> Holder {
        let stay = self.stays[tensor].expect("a tensor that holds bytes has a stay");
        let Visit { event, until, .. } = self.visits[stay.visit];
        let can_leave =
            event > self.now && !stay.has_returned && self.problem.exit(tensor).is_some();
        let eviction = can_leave.then(|| {
            let seconds = self.problem.transfer_seconds(tensor);
            let idle = (self.problem.events[event].time - self.problem.events[self.now].time)
                * self.pass_seconds;
            let transfers =
                1.0 + f64::from(u8::from(stay.dirty)) + (seconds / idle).min(MAX_URGENCY);
            let stored_at = if stay.dirty { stay.store_from + seconds } else { 0.0 };
            (
                transfers * seconds,
                stay.last_use.max(Freed { seconds: stored_at, ..Freed::default() }),
            )
        });
        Holder {
            until: if stay.has_returned { self.problem.events.len() } else { until },
            eviction,
        }
    }

    /// Evicts whatever holds these bytes.
    fn clear(&mut self, offset: u64, bytes: u64) -> Result<(), usize> {
        let holders = self.arena.overlapping(offset..offset + bytes).filter_map(|segment| {
            match segment.state {
                State::Held { tensor } => Some(tensor),
                State::Free(_) => None,
            }
        });
        for tensor in holders.collect::<Vec<_>>() {
            self.problem.exit(tensor).ok_or(tensor)?;
            self.close(tensor);
        }
        Ok(())
    }

    fn open(&mut self, visit: usize, offset: u64) -> &mut Stay {
        let tensor = self.visits[visit].used.tensor;
        let last_use = self.arena.hold(offset..offset + self.problem.bytes(tensor), tensor);
        self.stays[tensor].insert(Stay {
            offset,
            visit,
            is_new: true,
            has_returned: false,
            dirty: false,
            load: None,
            last_use,
            store_from: 0.0,
        })
    }

    /// Loads what the event reads, times it, and lets go of what does not stay.
    fn run_event(&mut self, mut indices: Vec<usize>) {
        let (visits, nominal) = (self.visits, self.problem.events[self.now].span);
        let stay_of = |sweep: &Self, index: usize| {
            sweep.stays[visits[index].used.tensor].expect("every visit was admitted")
        };
        for &index in &indices {
            self.swept.offsets.push(stay_of(self, index).offset);
        }
        // A link works in order, so the load whose room is free first goes first.
        let free_at = |index: &usize| stay_of(self, *index).last_use.seconds;
        indices.sort_by(|a, b| free_at(a).total_cmp(&free_at(b)));
        let mut start = nominal.start + self.delay;
        for &index in &indices {
            let (Use { tensor, access, .. }, mut stay) = (visits[index].used, stay_of(self, index));
            if stay.is_new {
                let ready = stay.last_use.seconds.max(self.stored_at[tensor]);
                stay.load = access.reads().then_some(self.swept.transfers.len());
                start = start.max(if access.reads() {
                    self.transfer(tensor, &stay, true, ready)
                } else {
                    ready
                });
                self.stays[tensor] = Some(Stay { is_new: false, ..stay });
            }
        }
        self.delay = start - nominal.start;

        let ended =
            Freed { seconds: nominal.end + self.delay, event: Some(self.now), stored: None };
        for index in indices {
            let Visit { used: Use { tensor, access, last }, next, kept, flushes, .. } =
                visits[index];
            let mut stay = stay_of(self, index);
            if let Some(load) = stay.load.filter(|_| access.writes() || last) {
                self.swept.transfers[load].used.last = true;
            }
            let store = self.problem.exit(tensor).and_then(|exit| exit.store);
            stay.store_from = ended.seconds.max(store.map_or(0.0, |link| self.link_free_at[link]));
            (stay.visit, stay.last_use) =
                (next, Freed { stored: None, ..stay.last_use.max(ended) });
            stay.dirty = (stay.dirty || access.writes()) && !last;
            if flushes {
                self.write_back(tensor, &mut stay);
            }
            self.stays[tensor] = Some(stay);
            if !kept {
                self.close(tensor);
            }
        }
    }

    fn close(&mut self, tensor: usize) {
        let Some(mut stay) = self.stays[tensor].take() else { return };
        self.write_back(tensor, &mut stay);
        self.arena.release(stay.offset..stay.offset + self.problem.bytes(tensor), stay.last_use);
    }

    fn write_back(&mut self, tensor: usize, stay: &mut Stay) {
        if std::mem::take(&mut stay.dirty) {
            self.stored_at[tensor] = self.transfer(tensor, stay, false, stay.store_from);
            stay.last_use.seconds = self.stored_at[tensor];
            stay.last_use.stored = stay.last_use.event;
        }
    }

    /// Adds a load before this event or a write-back after the stay's last, and says when it ends.
    fn transfer(&mut self, tensor: usize, stay: &Stay, loads: bool, ready: f64) -> f64 {
        let link = self
            .problem
            .exit(tensor)
            .and_then(|exit| if loads { Some(exit.load) } else { exit.store });
        let mut span = Span { start: ready, end: ready };
        if let Some(link) = link {
            let seconds = self.problem.machine.links[link].seconds_for(self.problem.bytes(tensor));
            // A write-back goes in behind its last use, and only pushes the later ones back.
            span.start = if loads { ready.max(self.link_free_at[link]) } else { ready };
            span.end = span.start + seconds;
            self.link_free_at[link] = span.end.max(self.link_free_at[link] + seconds);
        }
        let (access, event) = match loads {
            true => (crate::Access::Read, Some(self.now)),
            false => (crate::Access::Overwrite, stay.last_use.event),
        };
        let used = Use { tensor, access, last: false };
        self.swept.transfers.push(Transfer { used, offset: stay.offset, event, span });
        span.end
    }
}
