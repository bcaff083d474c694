//! Events as fences, and the caller's stream.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use cudarc::driver::CudaStream;
use offramp_sys::cuda::{
    CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING, CUDA_ERROR_NOT_READY, CUDA_SUCCESS, CUevent,
    CUresult, CUstream, Functions,
};
use offramp_transfer::{DeviceMemory, Fence, Store, Stream};

use crate::context::Context;
use crate::{CudaStore, Error};

/// How long a wait polls before it sleeps. Waking takes about as long as a 2 MiB copy.
const POLLING: Duration = Duration::from_micros(100);

/// An event that has been recorded, and is not recorded again while this value lives.
#[derive(Debug)]
pub(crate) struct Event {
    context: Arc<Context>,
    handle: usize,
    reached: AtomicBool,
}

impl Event {
    /// # Safety
    ///
    /// `stream` must be a live stream of `context`.
    pub(crate) unsafe fn record(context: &Arc<Context>, stream: CUstream) -> Result<Self, Error> {
        let mut handle =
            context.idle_events.lock().pop().map_or(ptr::null_mut(), |at| at as CUevent);
        if handle.is_null() {
            // SAFETY: the call needs only a place for its result.
            context.call("create an event", |driver| unsafe {
                (driver.cuEventCreate)(
                    &mut handle,
                    CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING,
                )
            })?;
        }
        let event =
            Self { context: context.clone(), handle: handle as usize, reached: false.into() };
        // SAFETY: the caller's promise. Waits on the event's earlier recording are not affected.
        let record = |driver: &Functions| unsafe { (driver.cuEventRecord)(handle, stream) };
        context.call("record an event", record)?;
        Ok(event)
    }

    pub(crate) fn of(fence: &dyn Fence) -> Option<&Self> {
        (fence as &dyn Any).downcast_ref()
    }

    /// Whether it is known to be reached, without asking the driver.
    pub(crate) fn has_passed(&self) -> bool {
        self.reached.load(Acquire)
    }

    /// Holds what is queued on `stream` from now on. The event may be another GPU's.
    ///
    /// # Safety
    ///
    /// `stream` must be a live stream of `context`.
    pub(crate) unsafe fn hold(&self, context: &Context, stream: CUstream) -> Result<(), Error> {
        if self.has_passed() {
            return context.health();
        }
        // SAFETY: the caller's promise, and the event is live.
        context.call("order a stream after an event", |driver| unsafe {
            (driver.cuStreamWaitEvent)(stream, self.handle as CUevent, 0)
        })
    }

    /// Any failure loses the device, since what became of the work is then unknown.
    fn observe(&self, ask: impl FnOnce(&Functions) -> CUresult) -> Result<bool, Error> {
        self.context.health()?;
        if !self.has_passed() {
            match self.context.code_of(ask) {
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
        Ok(self.observe(|driver| unsafe { (driver.cuEventQuery)(self.handle as CUevent) })?)
    }

    fn wait(&self) -> Result<(), offramp_transfer::Error> {
        let start = Instant::now();
        while !self.is_reached()? {
            if start.elapsed() < POLLING {
                thread::yield_now();
            } else {
                // SAFETY: the event is live.
                self.observe(|driver| unsafe { (driver.cuEventSynchronize)(self.handle as _) })?;
            }
        }
        Ok(())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.context.idle_events.lock().push(self.handle);
    }
}

#[derive(Debug)]
pub(crate) struct CallerStream {
    /// Invariant: a live stream of `context`.
    pub(crate) handle: usize,
    /// What keeps it alive, unless the caller does.
    pub(crate) _owner: Option<Arc<CudaStream>>,
    pub(crate) context: Arc<Context>,
}

impl Stream for CallerStream {
    fn record(&self) -> Result<Arc<dyn Fence>, offramp_transfer::Error> {
        // SAFETY: the handle's invariant.
        Ok(Arc::new(unsafe { Event::record(&self.context, self.handle as CUstream) }?))
    }

    fn wait_for(&self, fence: &dyn Fence) -> Result<(), offramp_transfer::Error> {
        // A stream cannot wait for another back end's fence, so this thread does.
        let Some(event) = Event::of(fence) else { return fence.wait() };
        // SAFETY: as in `record`.
        Ok(unsafe { event.hold(&self.context, self.handle as CUstream) }?)
    }

    fn zero(&self, store: &dyn Store, range: Range<u64>) -> Result<(), offramp_transfer::Error> {
        let store = (store as &dyn Any).downcast_ref::<CudaStore>();
        let store =
            store.filter(|store| range.start <= range.end && range.end <= store.capacity_bytes());
        let store = store.filter(|store| store.context.handle() == self.context.handle());
        let refusal =
            || Error::invalid("the range to zero is in no CUDA store of this stream's GPU");
        let store = store.ok_or_else(refusal)?;
        let (start, len) = (store.address() + range.start, (range.end - range.start) as usize);
        // SAFETY: the stream is as in `record`. The range is inside the store, which is freed only
        // once the work queued in its context, and so on this stream, has ended.
        Ok(self.context.call("zero memory", |driver| unsafe {
            (driver.cuMemsetD8Async)(start, 0, len, self.handle as CUstream)
        })?)
    }
}
