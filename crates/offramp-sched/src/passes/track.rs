//! One order that passes repeat, such as one model's: what is known of it, and its plan if it has one.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use super::departure::{Departure, Reason};
use super::executor::Executor;
use super::{IDLE_PASSES, OpenPass};
use crate::Use;
use crate::memory::Memory;
use crate::order::Order;
use crate::planning::Schedule;
use crate::tensor::next_serial;

/// A longer pass is not learned, so that one that is never ended cannot fill memory.
pub(super) const MAX_RECORDED_USES: usize = 1 << 22;
/// After each departure in a row the wait before the next attempt doubles, up to this many times.
const MAX_BACKOFF_DOUBLINGS: u32 = 6;

#[derive(Debug, Default)]
pub(crate) struct Track {
    pub(crate) id: u64,
    name: String,
    /// Its room stays its own while it is not being followed.
    pub(super) schedule: Option<Arc<Schedule>>,
    /// It may still be on an earlier schedule, until its pass ends.
    pub(crate) executor: Option<Executor>,
    /// Whether `schedule` is new, and is to be followed from the next pass.
    pub(super) is_untried: bool,
    pub(super) open: Option<OpenPass>,
    pub(super) recording: Order,
    /// The uses of the open pass's live leases, which belong to each step that begins meanwhile.
    held: Vec<Use>,
    /// Whether the open pass has no plan, and has so far been as `last` was.
    pub(super) reads_ahead: bool,
    /// How many transfers that has started since the latest step.
    pub(super) reads_since_step: usize,
    /// The latest pass, or the order that was given.
    pub(crate) last: Order,
    /// Whether it was like the one before.
    pub(super) has_repeated: bool,
    /// Whether it was not like the one before.
    has_changed: bool,
    /// Whether it had to evict, so that a plan could do better.
    pub(super) has_evicted: bool,
    evictions_at_begin: u64,
    pub(super) link_bytes_at_begin: Vec<u64>,
    pub(super) largest_step_bytes: u64,
    /// The runtime's count of passes when its last but one and its last ended.
    pub(super) ended_at: [u64; 2],
    /// How many passes of others have ended since the open one's schedule was replaced.
    pub(super) passes_held_up: u64,
    pub(super) setbacks: u32,
    pub(super) passes_to_sit_out: u64,
}

impl Track {
    pub(super) fn new(last: Order, first_step: &[Use], now: u64, memory: &Memory) -> Self {
        let name = first_step.first().map(|used| memory.entry(used.tensor.index).name.clone());
        Self {
            id: next_serial(),
            name: name.unwrap_or_default(),
            last,
            ended_at: [now; 2],
            ..Self::default()
        }
    }

    /// Whether its plan or its last pass starts with this step.
    #[inline]
    pub(super) fn starts_with(&self, step: &[Use]) -> bool {
        let planned = self.schedule.as_ref().map(|schedule| &*schedule.outline.order);
        planned.into_iter().chain([&self.last]).any(|order| {
            order.step(0).is_some_and(|first| {
                first.iter().all(|used| step.contains(used))
                    && step.iter().all(|used| first.contains(used))
            })
        })
    }

    pub(super) fn is_idle(&self, now: u64) -> bool {
        self.open.is_none() && now - self.ended_at[1] > IDLE_PASSES
    }

    /// Whether it runs often enough to be worth room of its own.
    pub(super) fn is_regular(&self, now: u64) -> bool {
        !self.is_idle(now) && self.ended_at[1] - self.ended_at[0] <= IDLE_PASSES
    }

    pub(super) fn follows_an_old_schedule(&self) -> bool {
        let followed = self.executor.as_ref().map(|executor| Arc::as_ptr(&executor.schedule));
        followed.is_some() && followed != self.schedule.as_ref().map(Arc::as_ptr)
    }

    /// Whether its schedule is a plan for its last pass.
    pub(super) fn is_served(&self, memory: &Memory) -> bool {
        self.schedule.as_ref().is_some_and(|schedule| schedule.outline.fits(&self.last, memory))
    }

    pub(super) fn follow(&mut self) {
        (self.executor, self.is_untried) = (self.schedule.clone().map(Executor::new), false);
    }

    pub(super) fn begin(&mut self, pass: OpenPass, may_follow: bool, memory: &Memory) {
        if self.executor.is_none() {
            let sits_out = self.passes_to_sit_out > 0;
            self.passes_to_sit_out -= u64::from(sits_out);
            if may_follow
                && (self.is_untried || !sits_out && self.has_evicted && self.is_served(memory))
            {
                self.follow();
            }
        }
        self.reads_ahead = self.executor.is_none()
            && self.last.len() > 0
            && !self.has_changed
            && !memory.everything_fits();
        self.recording.clear();
        self.held.clear();
        (self.open, self.evictions_at_begin) = (Some(pass), memory.evictions);
        self.link_bytes_at_begin.clear();
        self.link_bytes_at_begin.extend(memory.link_bytes());
    }

    /// Records `uses` as the open pass's next step, and says why that is not as planned, if it is not.
    #[inline]
    pub(super) fn begin_step(&mut self, uses: &[Use], memory: &Memory) -> Option<Reason> {
        let (now, index, pass) = (Instant::now(), self.recording.len(), self.open.as_mut()?);
        let computed = (now - mem::replace(&mut pass.resumed, now)).as_secs_f64();
        self.recording.seconds.last_mut().into_iter().for_each(|seconds| *seconds += computed);
        // What came before the first step counts toward it.
        self.recording.push(&self.held, uses, if index == 0 { computed } else { 0.0 });
        uses.iter().for_each(|&used| self.held.push(used));
        let step = self.recording.step(index);
        let Some(executor) = &mut self.executor else {
            self.reads_since_step = 0;
            self.reads_ahead &= self.last.step(index) == step;
            let bytes =
                self.held.iter().map(|used| memory.entry(used.tensor.index).footprint).sum();
            self.largest_step_bytes = self.largest_step_bytes.max(bytes);
            return None;
        };
        executor.begin_step();
        (executor.schedule.outline.order.step(index) != step)
            .then_some(Reason::OtherStep(index + 1))
    }

    /// Notes that a step got no lease. If it is the latest, the caller can take it again.
    pub(super) fn fail_step(&mut self, index: usize, uses: &[Use]) {
        if index + 1 == self.recording.len() {
            self.recording.pop();
            self.executor.iter_mut().for_each(Executor::undo_step);
        }
        uses.iter().for_each(|&used| self.release(used));
    }

    /// Notes that one use of a step is over.
    #[inline]
    pub(super) fn release(&mut self, used: Use) {
        if let Some(position) = self.held.iter().position(|&held| held == used) {
            self.held.swap_remove(position);
            if let Some(executor) = self.executor.as_mut().filter(|_| self.held.is_empty()) {
                executor.end_step();
            }
        }
    }

    /// Makes the recording the last pass, which is the runtime's `count`th.
    pub(super) fn end(&mut self, count: u64, memory: &Memory) {
        if let Some(executor) = &mut self.executor {
            executor.end_step();
            self.setbacks = 0;
        }
        self.has_repeated = self.recording.repeats(&self.last);
        self.has_changed = !self.has_repeated && self.last.len() > 0;
        self.has_evicted = memory.evictions > self.evictions_at_begin
            && self.recording.uses().len() < MAX_RECORDED_USES;
        self.ended_at = [self.ended_at[1], count];
        mem::swap(&mut self.last, &mut self.recording);
    }

    /// Stops following its plan, and says whether it was.
    pub(super) fn stop(&mut self, memory: &mut Memory) -> bool {
        self.executor.take().map(|executor| executor.stop(memory)).is_some()
    }

    /// Hands over to the online policy, if its plan is being followed.
    pub(super) fn depart(&mut self, reason: &Reason, memory: &mut Memory) -> Option<Departure> {
        self.reads_ahead = false;
        self.stop(memory).then(|| {
            self.back_off();
            Departure { schedule: self.name.clone(), reason: reason.clone() }
        })
    }

    pub(super) fn back_off(&mut self) {
        self.passes_to_sit_out = (1 << self.setbacks.min(MAX_BACKOFF_DOUBLINGS)) - 1;
        self.setbacks = self.setbacks.saturating_add(1);
    }
}
