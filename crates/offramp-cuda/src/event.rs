//! Events as fences.

use std::any::Any;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use offramp_sys::cuda::{
    CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING, CUDA_ERROR_NOT_READY, CUDA_SUCCESS, CUevent,
    CUresult, Functions,
};
use offramp_transfer::Fence;

use crate::Error;
use crate::context::Context;

/// How a thread waits for a GPU's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    /// It keeps a core busy, and hears of the end at once.
    Spinning,
    /// It sleeps. Waking takes about as long as a 2 MiB copy.
    Sleeping,
}

/// The number of a stream, and how many events it had recorded with this one.
pub(crate) type Position = (u64, u64);

/// An event that is recorded once, and not again while this value lives.
#[derive(Debug)]
pub(crate) struct Event {
    context: Arc<Context>,
    handle: usize,
    waiting: Waiting,
    /// `None` on a stream whose order is not known.
    pub(crate) position: Option<Position>,
    reached: AtomicBool,
}

impl Event {
    /// One that is yet to be recorded.
    pub(crate) fn new(context: &Arc<Context>, waiting: Waiting) -> Result<Self, Error> {
        let idle = context.idle_events.lock()[waiting as usize].pop();
        let mut handle = idle.map_or(ptr::null_mut(), |at| at as CUevent);
        if handle.is_null() {
            let blocks = if waiting == Waiting::Sleeping { CU_EVENT_BLOCKING_SYNC } else { 0 };
            // SAFETY: the call needs only a place for its result.
            context.call("create an event", |driver| unsafe {
                (driver.cuEventCreate)(&mut handle, blocks | CU_EVENT_DISABLE_TIMING)
            })?;
        }
        let (context, handle) = (context.clone(), handle as usize);
        Ok(Self { context, handle, waiting, position: None, reached: false.into() })
    }

    pub(crate) fn of(fence: &dyn Fence) -> Option<&Self> {
        (fence as &dyn Any).downcast_ref()
    }

    pub(crate) fn handle(&self) -> CUevent {
        self.handle as CUevent
    }

    /// Whether it is known to be reached, without asking the driver.
    pub(crate) fn has_passed(&self) -> bool {
        self.reached.load(Acquire)
    }

    /// Any failure loses the device, since what became of the work is then unknown.
    fn observe(&self, ask: impl Fn(&Functions) -> CUresult) -> Result<bool, Error> {
        self.context.health()?;
        if !self.has_passed() {
            match self.context.code_on_handle(ask) {
                CUDA_SUCCESS => self.reached.store(true, Release),
                CUDA_ERROR_NOT_READY => return Ok(false),
                code => return Err(self.context.lose(code)),
            }
        }
        Ok(true)
    }
}

impl Fence for Event {
    fn is_reached(&self) -> Result<bool, offramp_transfer::Error> {
        // SAFETY: the event is live.
        Ok(self.observe(|driver| unsafe { (driver.cuEventQuery)(self.handle()) })?)
    }

    fn wait(&self) -> Result<(), offramp_transfer::Error> {
        // SAFETY: the event is live.
        while !self.observe(|driver| unsafe { (driver.cuEventSynchronize)(self.handle()) })? {}
        Ok(())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.context.idle_events.lock()[self.waiting as usize].push(self.handle);
    }
}
