//! Recording and waiting on a stream, without the calls that its order makes needless.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use offramp_sys::cuda::{CU_STREAM_PER_THREAD, CUresult, CUstream, Functions};
use parking_lot::Mutex;

use crate::Error;
use crate::context::Context;
use crate::event::{Event, Position, Waiting};

/// An engine's three streams and a caller's.
const REMEMBERED_STREAMS: usize = 4;

/// A stream, and what it is known to be behind.
#[derive(Debug)]
pub(crate) struct OrderedStream {
    pub(crate) context: Arc<Context>,
    /// Invariant: a live stream of `context`.
    handle: usize,
    /// `None` where the handle may not always mean the same stream.
    order: Option<Mutex<Order>>,
}

#[derive(Debug)]
struct Order {
    /// That of its latest event.
    position: Position,
    /// The latest event that it has waited for, on each of a few other streams.
    behind: VecDeque<Position>,
}

impl OrderedStream {
    /// # Safety
    ///
    /// `handle` must be a stream of `context`, live whenever a method is called. If it `is_fixed`, it
    /// must be the same stream at every call.
    pub(crate) unsafe fn new(context: Arc<Context>, handle: usize, is_fixed: bool) -> Self {
        static STREAMS: AtomicU64 = AtomicU64::new(0);
        let order = || Order { position: (STREAMS.fetch_add(1, Relaxed), 0), behind: [].into() };
        Self { context, handle, order: is_fixed.then(|| order().into()) }
    }

    pub(crate) fn is_one_queue(&self) -> bool {
        self.order.is_some()
    }

    pub(crate) fn handle(&self) -> CUstream {
        self.handle as CUstream
    }

    pub(crate) fn record(&self, waiting: Waiting) -> Result<Event, Error> {
        let mut event = Event::new(&self.context, waiting)?;
        // Held meanwhile, so that positions rise in the driver's order.
        let mut order = self.order.as_ref().map(Mutex::lock);
        // SAFETY: the handle's invariant. Waits on the event's earlier recording are not affected.
        self.call("record an event", |driver| unsafe {
            (driver.cuEventRecord)(event.handle(), self.handle())
        })?;
        event.position = order.as_mut().map(|order| {
            order.position.1 += 1;
            order.position
        });
        Ok(event)
    }

    /// Holds what is queued from now on. The event may be another GPU's.
    pub(crate) fn wait_for(&self, event: &Event) -> Result<(), Error> {
        let mut known = self.order.as_ref().map(Mutex::lock).zip(event.position);
        if event.has_passed() || known.as_ref().is_some_and(|(order, at)| order.is_behind(*at)) {
            return self.context.health();
        }
        // SAFETY: the handle's invariant, and the event is live.
        self.call("order a stream after an event", |driver| unsafe {
            (driver.cuStreamWaitEvent)(self.handle(), event.handle(), 0)
        })?;
        if let Some((order, position)) = &mut known {
            order.behind.retain(|earlier| earlier.0 != position.0);
            order.behind.truncate(REMEMBERED_STREAMS - 1);
            order.behind.push_front(*position);
        }
        Ok(())
    }

    fn call(&self, purpose: &str, call: impl Fn(&Functions) -> CUresult) -> Result<(), Error> {
        if self.handle <= CU_STREAM_PER_THREAD {
            return self.context.call(purpose, call);
        }
        self.context.health()?;
        self.context.check(purpose, self.context.code_on_handle(call))
    }
}

impl Order {
    fn is_behind(&self, (stream, count): Position) -> bool {
        let mut known = self.behind.iter().chain([&self.position]);
        known.any(|known| known.0 == stream && known.1 >= count)
    }
}
