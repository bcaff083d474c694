//! The lock around the state, and the work that must wait until it is released.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Instant;

use offramp_plan::Planner;
use offramp_transfer::Job;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::memory::{Memory, MemoryLock, Outgoing};
use crate::ordering::recorded;
use crate::state::State;
use crate::{Error, ErrorKind};

#[derive(Debug)]
pub(crate) struct Shared {
    state: Mutex<State>,
    news: Condvar,
    /// Whoever holds it is the only one who changes schedules. It is taken before `state`.
    pub(crate) planner: Mutex<Box<dyn Planner>>,
}

impl Shared {
    pub(crate) fn new(state: State, planner: Box<dyn Planner>) -> Arc<Self> {
        Arc::new(Self { state: state.into(), news: Condvar::new(), planner: planner.into() })
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        let state = self.state.lock();
        let result = read(&state);
        MutexGuard::unlock_fair(state);
        result
    }

    /// As [`change`](Self::change), for one of many turns in a row. Whoever waits for the lock gets it next.
    pub(crate) fn change_in_turn<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        self.change_and_unlock(change, |state| MutexGuard::unlock_fair(state))
    }

    /// Changes the state, then does what the change has made possible.
    pub(crate) fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        self.change_and_unlock(change, |state| drop(state))
    }

    fn change_and_unlock<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut State) -> T,
        unlock: impl FnOnce(MutexGuard<State>),
    ) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        state.pump();
        if state.has_news || !state.memory.outbox.is_empty() || !state.passes.unreported.is_empty()
        {
            let (outbox, wakers) =
                (mem::take(&mut state.memory.outbox), mem::take(&mut state.waiters.to_wake));
            let departures = mem::take(&mut state.passes.unreported);
            let has_news = mem::take(&mut state.has_news);
            // An engine, a waker or a subscriber may call straight back in.
            unlock(state);
            self.submit(outbox);
            if has_news {
                self.news.notify_all();
            }
            wakers.into_iter().for_each(|waker| waker.wake());
            departures.iter().for_each(|departure| departure.report());
        } else {
            unlock(state);
        }
        result
    }

    /// As [`wait_until`](Self::wait_until) with no deadline, and it looks again whenever a transfer ends.
    pub(crate) fn watch<T>(
        &self,
        collect: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T, Error> {
        self.state.lock().watchers += 1;
        let result = self.wait_until(None, collect);
        self.state.lock().watchers -= 1;
        result
    }

    /// Sleeps until `collect` has a result, `deadline` has passed or an engine's thread has panicked.
    /// `collect` must not change anything that others wait for.
    pub(crate) fn wait_until<T>(
        &self,
        deadline: Option<Instant>,
        mut collect: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T, Error> {
        let mut state = self.state.lock();
        loop {
            if let Some(result) = collect(&mut state) {
                return Ok(result);
            }
            state.require_no_panic()?;
            match deadline {
                None => self.news.wait(&mut state),
                Some(deadline) if Instant::now() >= deadline => {
                    let message = "the lease was not ready in the time given";
                    return Err(Error::new(ErrorKind::TimedOut, message));
                }
                Some(deadline) => _ = self.news.wait_until(&mut state, deadline),
            }
        }
    }

    /// Hands each engine its transfers in one batch, so that it can merge them.
    fn submit(self: &Arc<Self>, mut outbox: Vec<Outgoing>) {
        while let Some(engine) = outbox.first().map(|first| first.engine.clone()) {
            let batch = outbox.extract_if(.., |outgoing| Arc::ptr_eq(&outgoing.engine, &engine));
            engine.submit(batch.map(|outgoing| self.job(outgoing)).collect());
        }
    }

    fn job(self: &Arc<Self>, outgoing: Outgoing) -> Job {
        let Outgoing { tensor, source, target, skipped, urgent, after, feeds_device, .. } =
            outgoing;
        let shared = Arc::downgrade(self);
        let job = Job::with_callback(source, target, move |completion| {
            Self::hear(&shared, |state| state.complete(tensor, completion));
        });
        let job = job.expect("replicas are of one length, and sources are never targets");
        let mut job = job.skipping(skipped[0], skipped[1]).after(after.into_iter().map(recorded));
        if feeds_device {
            let shared = Arc::downgrade(self);
            job = job.on_enqueued(move |fence| {
                Self::hear(&shared, |state| state.memory.enqueued(tensor, fence));
            });
        }
        if urgent { job.urgent() } else { job }
    }

    /// Makes a change on an engine's thread. No caller would see a panic there, so all are told of it.
    fn hear(shared: &Weak<Self>, change: impl FnOnce(&mut State)) {
        let Some(shared) = shared.upgrade() else { return };
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| shared.change(change))) {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
            let wakers = shared.state.lock().note_panic(text);
            shared.news.notify_all();
            wakers.into_iter().for_each(|waker| waker.wake());
        }
    }
}

impl MemoryLock for Shared {
    fn read_memory<T>(&self, read: impl FnOnce(&Memory) -> T) -> T {
        self.read(|state| read(&state.memory))
    }
}
