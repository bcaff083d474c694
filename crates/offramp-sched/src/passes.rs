//! Records passes, and decides when to follow a plan and when to give it up.

use std::mem;
use std::sync::Arc;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use offramp_plan::Planner;

use crate::follower::Follower;
use crate::memory::Memory;
use crate::order::Order;
use crate::schedule::{Schedule, links};
use crate::{Error, TensorId, Use};

/// A longer pass is not learned, so that one that is never ended cannot fill memory.
const MAX_RECORDED_USES: usize = 1 << 22;
/// After each departure in a row the wait before the next attempt doubles, up to this many times.
const MAX_BACKOFF_DOUBLINGS: u32 = 6;

#[derive(Debug)]
pub(crate) struct Passes {
    planner: Box<dyn Planner>,
    pub(crate) schedule: Option<Arc<Schedule>>,
    pub(crate) follower: Option<Follower>,
    open: Option<OpenPass>,
    recording: Order,
    /// The uses of the open pass's live leases, which belong to each step that begins meanwhile.
    held: Vec<Use>,
    pub(crate) last: LastPass,
    /// Whether `schedule` was given and has not been tried yet.
    untried: bool,
    setbacks: u32,
    passes_to_sit_out: u64,
    pub(crate) count: u64,
    pub(crate) planned_count: u64,
    pub(crate) departures: u64,
    pub(crate) plan_error: Option<Error>,
}

#[derive(Debug)]
struct OpenPass {
    thread: ThreadId,
    began: Instant,
    /// Since when the caller has been computing.
    resumed: Instant,
    evictions_before: u64,
}

#[derive(Debug, Default)]
pub(crate) struct LastPass {
    pub(crate) order: Order,
    pub(crate) duration: Duration,
    /// What each link carried during it.
    pub(crate) link_bytes: Vec<u64>,
    link_bytes_at_begin: Vec<u64>,
    repeated: bool,
    evicted: bool,
}

impl Passes {
    pub(crate) fn new(planner: Box<dyn Planner>) -> Self {
        Self {
            planner,
            schedule: None,
            follower: None,
            open: None,
            recording: Order::default(),
            held: Vec::new(),
            last: LastPass::default(),
            untried: false,
            setbacks: 0,
            passes_to_sit_out: 0,
            count: 0,
            planned_count: 0,
            departures: 0,
            plan_error: None,
        }
    }

    pub(crate) fn set_trace(&mut self, order: Order, memory: &mut Memory) -> Result<(), Error> {
        order.steps().try_for_each(|step| memory.validate(step))?;
        let needed = order.len() > 0 && !memory.everything_fits();
        self.schedule =
            needed.then(|| Schedule::new(order, memory, &*self.planner)).transpose()?.map(Arc::new);
        self.stop_following(memory);
        (self.untried, self.setbacks, self.passes_to_sit_out) = (needed, 0, 0);
        Ok(())
    }

    /// Makes the current plan again, if there is one, for the room that there is now.
    pub(crate) fn plan_again(&mut self, memory: &mut Memory) -> Result<(), Error> {
        let order = self.schedule.as_ref().map(|schedule| schedule.order.clone());
        order.map_or(Ok(()), |order| self.set_trace(order, memory))
    }

    /// Starts on a given trace's schedule, unless that would be in the middle of a pass.
    pub(crate) fn follow_given_trace(&mut self) {
        if self.open.is_none() && mem::take(&mut self.untried) {
            self.follower = self.schedule.clone().map(Follower::new);
        }
    }

    pub(crate) fn forget(&mut self, tensor: TensorId, memory: &mut Memory) {
        if self.schedule.take_if(|schedule| schedule.uses(tensor)).is_some() {
            self.stop_following(memory);
        }
    }

    /// Opens a pass for `thread`, unless one is open.
    pub(crate) fn begin(&mut self, thread: ThreadId, memory: &Memory) -> bool {
        if self.open.is_some() {
            return false;
        }
        self.follow_given_trace();
        if self.follower.is_none() {
            self.follow_last_pass(memory);
        }
        self.recording.clear();
        self.held.clear();
        self.last.link_bytes_at_begin.clear();
        self.last.link_bytes_at_begin.extend(links(memory).map(|(.., traffic)| traffic.bytes));
        let now = Instant::now();
        self.open =
            Some(OpenPass { thread, began: now, resumed: now, evictions_before: memory.evictions });
        true
    }

    fn follow_last_pass(&mut self, memory: &Memory) {
        if self.passes_to_sit_out > 0 {
            self.passes_to_sit_out -= 1;
            return;
        }
        if !self.last.evicted {
            return;
        }
        if !self.schedule.as_ref().is_some_and(|schedule| schedule.serves(&self.last.order, memory))
        {
            // One pass is evidence enough at first. After a departure it takes two alike.
            if self.setbacks > 0 && !self.last.repeated {
                return;
            }
            match Schedule::new(self.last.order.clone(), memory, &*self.planner) {
                Ok(schedule) => (self.schedule, self.plan_error) = (Some(Arc::new(schedule)), None),
                Err(error) => {
                    self.plan_error = Some(error);
                    return self.back_off();
                }
            }
        }
        self.follower = self.schedule.clone().map(Follower::new);
    }

    pub(crate) fn end(&mut self, memory: &mut Memory) {
        let Some(pass) = self.open.take().filter(|_| self.recording.len() > 0) else { return };
        let now = Instant::now();
        self.add_compute_time(now - pass.resumed);
        self.count += 1;
        match &mut self.follower {
            Some(follower) if follower.schedule.order.len() == self.recording.len() => {
                follower.end_step();
                self.planned_count += 1;
                self.setbacks = 0;
            }
            _ => self.depart(memory),
        }
        let last = &mut self.last;
        last.duration = now - pass.began;
        last.repeated = self.recording.repeats(&last.order);
        last.evicted = memory.evictions > pass.evictions_before
            && self.recording.uses().len() < MAX_RECORDED_USES;
        last.link_bytes.clear();
        let carried = links(memory).zip(&last.link_bytes_at_begin);
        last.link_bytes.extend(carried.map(|((.., traffic), before)| traffic.bytes - before));
        mem::swap(&mut last.order, &mut self.recording);
    }

    /// Records `uses` as the next step if `thread` has the open pass, and returns that pass's number.
    #[inline]
    pub(crate) fn begin_step(
        &mut self,
        thread: ThreadId,
        uses: &[Use],
        memory: &mut Memory,
    ) -> Option<u64> {
        let pass = self.open.as_mut().filter(|pass| pass.thread == thread)?;
        if self.recording.uses().len() >= MAX_RECORDED_USES {
            self.depart(memory);
            return None;
        }
        let (now, index) = (Instant::now(), self.recording.len());
        let computed = now - mem::replace(&mut pass.resumed, now);
        self.add_compute_time(computed);
        // What came before the first step counts toward it.
        let seconds = if index == 0 { computed.as_secs_f64() } else { 0.0 };
        self.recording.push(&self.held, uses, seconds);
        uses.iter().for_each(|&used| self.held.push(used));
        match &mut self.follower {
            Some(follower) if follower.schedule.order.step(index) == self.recording.step(index) => {
                follower.begin_step()
            }
            _ => self.depart(memory),
        }
        Some(self.count)
    }

    /// Notes that one use of a step of pass number `pass` is over.
    #[inline]
    pub(crate) fn release(&mut self, pass: u64, used: Use) {
        if pass == self.count
            && let Some(position) = self.held.iter().position(|&held| held == used)
        {
            self.held.swap_remove(position);
            if let Some(follower) = self.follower.as_mut().filter(|_| self.held.is_empty()) {
                follower.end_step();
            }
        }
    }

    /// Keeps time that `thread` spent waiting out of its pass's step times.
    pub(crate) fn discount(&mut self, thread: ThreadId, stall: Duration) {
        if let Some(pass) = self.open.as_mut().filter(|pass| pass.thread == thread) {
            pass.resumed += stall;
        }
    }

    /// Hands over to the online policy, if a plan is being followed.
    pub(crate) fn depart(&mut self, memory: &mut Memory) {
        if self.follower.is_some() {
            self.stop_following(memory);
            self.departures += 1;
            self.back_off();
        }
    }

    fn stop_following(&mut self, memory: &mut Memory) {
        self.follower = None;
        memory.tiers.iter_mut().for_each(|tier| tier.planned_top = 0);
    }

    fn back_off(&mut self) {
        self.passes_to_sit_out = (1 << self.setbacks.min(MAX_BACKOFF_DOUBLINGS)) - 1;
        self.setbacks = self.setbacks.saturating_add(1);
    }

    #[inline]
    fn add_compute_time(&mut self, time: Duration) {
        if let Some(seconds) = self.recording.seconds.last_mut() {
            *seconds += time.as_secs_f64();
        }
    }
}
