//! Everything behind the lock, and the one loop that serves it after every event.

pub(crate) mod recorder;
mod waiters;

use std::task::Waker;
use std::time::Duration;

use offramp_transfer::Completion;
use recorder::Recorder;
pub(crate) use waiters::Caller;
use waiters::Waiters;

use crate::memory::{Loan, Memory, Need, Round};
use crate::passes::{Passes, Reason};
use crate::routes::Routes;
use crate::{Error, ErrorKind, TensorId};

pub(crate) type Loans = Vec<Loan>;

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) memory: Memory,
    pub(crate) waiters: Waiters,
    pub(crate) routes: Routes,
    pub(crate) passes: Passes,
    pub(crate) recorder: Recorder,
    pub(crate) stall: Duration,
    /// Whether a blocked thread may have something to collect.
    pub(crate) has_news: bool,
    /// How many threads wait for something that any transfer's end may bring.
    pub(crate) watchers: usize,
    /// Set once a transfer's end could not be dealt with. Nothing is served after that.
    panic: Option<Error>,
}

impl State {
    pub(crate) fn new(memory: Memory) -> Self {
        Self {
            memory,
            waiters: Waiters::default(),
            routes: Routes::default(),
            passes: Passes::default(),
            recorder: Recorder::default(),
            stall: Duration::ZERO,
            has_news: false,
            watchers: 0,
            panic: None,
        }
    }

    /// Removes a tensor that is not lent, with its router and the plan that has it.
    pub(crate) fn remove(&mut self, tensor: TensorId) {
        if let Some(expert) = self.memory.entry(tensor.index).expert {
            self.routes.forget(expert.layer);
            self.memory.remove_router(expert.layer);
            self.has_news = true;
        }
        self.passes.forget(tensor, &mut self.memory);
        self.memory.remove(tensor);
    }

    pub(crate) fn complete(&mut self, tensor: usize, completion: Completion) {
        if let Err(failure) = self.memory.complete(tensor, completion) {
            // Nothing tries it again in the background, so the error reaches whoever needs the bytes.
            self.passes.fail(tensor, &failure, &mut self.memory);
            self.routes.fail(tensor, &failure, &mut self.memory);
            self.fail_waiters(tensor, &failure);
        }
        self.has_news |= self.watchers > 0;
    }

    /// Gives up a device whose work can no longer be put in order.
    pub(crate) fn lose_device(&mut self, cause: &offramp_transfer::Error) -> Error {
        let error = Error::new(ErrorKind::DeviceLost, cause.to_string());
        self.memory.lose(0, cause.to_string());
        self.passes.depart_all(&Reason::Failed(error.clone()), &mut self.memory);
        self.routes.halt();
        error
    }

    /// Stops the runtime, and returns the wakers of the futures that wait for it.
    pub(crate) fn note_panic(&mut self, text: &str) -> Vec<Waker> {
        let message =
            format!("the runtime has stopped, since a transfer's thread panicked: {text}");
        self.panic.get_or_insert(Error::new(ErrorKind::Panicked, message));
        self.waiters.take_wakers()
    }

    #[inline]
    pub(crate) fn require_no_panic(&self) -> Result<(), Error> {
        self.panic.as_ref().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Does everything that the latest event has made possible.
    #[inline]
    pub(crate) fn pump(&mut self) {
        if (!self.waiters.is_empty() || self.routes.has_work() || self.passes.has_work())
            && self.panic.is_none()
        {
            self.serve_all();
        }
    }

    /// The order here is the order of priority, for room and on the links.
    fn serve_all(&mut self) {
        loop {
            let round = &mut Round::new(Need::Lease);
            self.passes.retire_moves(&self.memory);
            self.serve_waiters(round);
            self.has_news |= self.routes.serve(&mut self.memory, round);
            let waiters = &self.waiters;
            let moved_on =
                self.passes.serve(|pass| waiters.has_step_of(pass), &mut self.memory, round);
            if waiters.is_empty() {
                self.routes.serve_guesses(&mut self.memory, round);
            }
            self.drop_priorities();
            self.has_news |= moved_on && self.watchers > 0;
            if !(moved_on || self.break_standstill()) {
                return;
            }
        }
    }
}
