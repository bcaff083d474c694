use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::job::Job;
use crate::{Completion, Error, Extent};

/// Observes a [`Job`](crate::Job). Dropping it leaves the job running.
#[derive(Debug)]
pub struct Ticket(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    slot: Mutex<Slot>,
    ended: Condvar,
}

#[derive(Debug, Default)]
struct Slot {
    completion: Option<Completion>,
    waker: Option<Waker>,
}

impl Ticket {
    pub(crate) fn new() -> (Self, impl FnOnce(Completion) + Send + 'static) {
        let shared = Arc::<Shared>::default();
        let ticket = Self(shared.clone());
        let on_end = move |completion| {
            let mut slot = shared.slot.lock();
            slot.completion = Some(completion);
            let waker = slot.waker.take();
            drop(slot);
            shared.ended.notify_one();
            if let Some(waker) = waker {
                waker.wake();
            }
        };
        (ticket, on_end)
    }

    /// Blocks until the job ends.
    pub fn wait(self) -> Completion {
        let mut slot = self.0.slot.lock();
        loop {
            match slot.completion.take() {
                Some(completion) => return completion,
                None => self.0.ended.wait(&mut slot),
            }
        }
    }

    /// Blocks until the job ends, or gives the ticket back after `timeout`. Zero polls.
    pub fn wait_for(self, timeout: Duration) -> Result<Completion, Self> {
        let mut slot = self.0.slot.lock();
        self.0.ended.wait_while_for(&mut slot, |slot| slot.completion.is_none(), timeout);
        let completion = slot.completion.take();
        drop(slot);
        completion.ok_or(self)
    }
}

impl Future for Ticket {
    type Output = Completion;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Completion> {
        let mut slot = self.0.slot.lock();
        slot.waker = Some(context.waker().clone());
        slot.completion.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Job {
    /// A job, and the ticket that observes it. The extents must be of equal length.
    pub fn new(source: Arc<Extent>, target: Extent) -> Result<(Self, Ticket), Error> {
        let (ticket, on_end) = Ticket::new();
        Ok((Self::with_callback(source, target, on_end)?, ticket))
    }
}
