//! Gives offsets in one tier's pool, in one walk over the pass. The pool starts and ends it empty.

use std::cmp::Reverse;

use super::{Event, Use};
use crate::{Trace, best_window};

/// A tensor's time at one offset in the pool.
#[derive(Clone, Copy)]
pub(super) struct Stay {
    pub(super) tensor: usize,
    pub(super) offset: u64,
    pub(super) first_event: usize,
    pub(super) last_event: usize,
    /// Whether it starts with a read.
    pub(super) loaded: bool,
    pub(super) dirty: bool,
    /// Whether it ends with a use after which the contents may be forgotten.
    pub(super) finished: bool,
}

/// The offset of every use of every event, and the stays in the pool.
///
/// `None` if the tensors that cannot leave the tier leave no room.
pub(super) fn run(
    trace: &Trace,
    events: &[Event],
    fixed: &[Option<u64>],
    pool_bytes: u64,
    can_leave: &dyn Fn(usize) -> bool,
) -> Option<(Vec<Vec<u64>>, Vec<Stay>)> {
    let mut uses_left = vec![Vec::new(); trace.tensors.len()];
    for (index, event) in events.iter().enumerate().rev() {
        event.uses.iter().for_each(|used| uses_left[used.tensor].push(index));
    }
    let mut sweep = Sweep {
        trace,
        can_leave,
        events: events.len(),
        now: 0,
        segments: vec![Segment { start: 0, end: pool_bytes, state: State::Unused }],
        first_uses: Vec::new(),
        open: vec![None; trace.tensors.len()],
        closed: Vec::new(),
        uses_left,
    };
    let mut offsets = Vec::with_capacity(events.len());
    for event in events {
        let pooled: Vec<_> =
            event.uses.iter().copied().filter(|used| fixed[used.tensor].is_none()).collect();
        sweep.admit(&pooled)?;
        let offset_of =
            |used: &Use| fixed[used.tensor].or(sweep.open[used.tensor].map(|stay| stay.offset));
        offsets.push(event.uses.iter().map(offset_of).collect::<Option<_>>()?);
        sweep.now += 1;
        pooled.iter().for_each(|used| sweep.record(used));
    }
    sweep.closed.sort_by_key(|stay| stay.first_event);
    Some((offsets, sweep.closed))
}

#[derive(Clone, Copy)]
struct Segment {
    start: u64,
    end: u64,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Unused,
    Freed { after_event: usize },
    Held { tensor: usize },
}

/// How gladly a segment is given up: any free one before any that is held.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Held {
        next_use: usize,
    },
    /// `slack` is the number of events that a load into it, or the next pass's, can run ahead.
    Free {
        slack: usize,
    },
}

struct Sweep<'a> {
    trace: &'a Trace,
    can_leave: &'a dyn Fn(usize) -> bool,
    events: usize,
    now: usize,
    segments: Vec<Segment>,
    /// Each rise of the highest offset in use, with its event.
    first_uses: Vec<(u64, usize)>,
    open: Vec<Option<Stay>>,
    closed: Vec<Stay>,
    /// For each tensor, the events that will use it, the next one last.
    uses_left: Vec<Vec<usize>>,
}

impl Sweep<'_> {
    fn admit(&mut self, uses: &[Use]) -> Option<()> {
        let mut missing: Vec<_> =
            uses.iter().filter(|used| self.open[used.tensor].is_none()).collect();
        missing.sort_by_key(|used| Reverse(self.bytes(used.tensor)));
        let placed = missing.into_iter().try_for_each(|used| {
            let offset = self.find_room(self.bytes(used.tensor))?;
            self.occupy(used, offset);
            Some(())
        });
        if placed.is_some() {
            return placed;
        }
        // The event's own tensors have split the pool, so they move up against each other.
        for used in uses {
            if self.open[used.tensor].is_some_and(|stay| stay.first_event < self.now)
                && !(self.can_leave)(used.tensor)
            {
                return None;
            }
            self.close(used.tensor);
        }
        let mut offset = self.find_room(uses.iter().map(|used| self.bytes(used.tensor)).sum())?;
        for used in uses {
            self.occupy(used, offset);
            offset += self.bytes(used.tensor);
        }
        Some(())
    }

    /// Notes a use by the event that has just ended.
    fn record(&mut self, used: &Use) {
        self.uses_left[used.tensor].pop();
        if let Some(stay) = &mut self.open[used.tensor] {
            stay.last_event = self.now - 1;
            stay.dirty |= used.access.writes();
            stay.finished = used.last;
        }
        if used.last || self.uses_left[used.tensor].is_empty() {
            self.close(used.tensor);
        }
    }

    fn find_room(&self, bytes: u64) -> Option<u64> {
        let ranked =
            self.segments.iter().map(|segment| (segment.end - segment.start, self.rank(segment)));
        Some(self.segments[best_window(&ranked.collect::<Vec<_>>(), bytes)?.start].start)
    }

    fn rank(&self, segment: &Segment) -> Option<Rank> {
        match segment.state {
            State::Unused => Some(Rank::Free { slack: usize::MAX }),
            State::Freed { after_event } => {
                let rise = self.first_uses.partition_point(|&(end, _)| end <= segment.start);
                let until_next_pass_needs_it = self.events - self.now + self.first_uses[rise].1;
                Some(Rank::Free { slack: until_next_pass_needs_it.min(self.now - after_event) })
            }
            State::Held { tensor } => {
                let next_use = *self.uses_left[tensor].last()?;
                (next_use > self.now && (self.can_leave)(tensor)).then_some(Rank::Held { next_use })
            }
        }
    }

    /// Opens a stay at `start`, where a segment starts, and closes those in its way.
    fn occupy(&mut self, used: &Use, start: u64) {
        let (tensor, end) = (used.tensor, start + self.bytes(used.tensor));
        let covered = self.segment_at(start)..self.segment_at(end - 1) + 1;
        for index in covered.clone() {
            if let State::Held { tensor } = self.segments[index].state {
                self.close(tensor);
            }
        }
        let rest = Some(Segment { start: end, ..self.segments[covered.end - 1] })
            .filter(|rest| rest.end > end);
        let held = Segment { start, end, state: State::Held { tensor } };
        self.segments.splice(covered, [held].into_iter().chain(rest));
        if self.first_uses.last().is_none_or(|&(highest, _)| highest < end) {
            self.first_uses.push((end, self.now));
        }
        self.open[tensor] = Some(Stay {
            tensor,
            offset: start,
            first_event: self.now,
            last_event: self.now,
            loaded: used.access.reads(),
            dirty: false,
            finished: false,
        });
    }

    fn close(&mut self, tensor: usize) {
        let Some(stay) = self.open[tensor].take() else { return };
        let index = self.segment_at(stay.offset);
        self.segments[index].state = State::Freed { after_event: stay.last_event };
        // A stay that is given up before its first event never happened.
        if stay.first_event < self.now {
            self.closed.push(stay);
        }
    }

    fn segment_at(&self, offset: u64) -> usize {
        self.segments.partition_point(|segment| segment.end <= offset)
    }

    fn bytes(&self, tensor: usize) -> u64 {
        self.trace.tensors[tensor].bytes
    }
}
