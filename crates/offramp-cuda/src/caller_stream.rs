//! The stream that a caller's kernels run on.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::CudaStream;
use offramp_sys::cuda::CU_STREAM_PER_THREAD;
use offramp_transfer::{DeviceMemory, Fence, Store, Stream};

use crate::context::Context;
use crate::device::Device;
use crate::event::{Event, Waiting};
use crate::stream::OrderedStream;
use crate::{CudaStore, Error};

/// The stream that a caller computes on.
#[derive(Debug)]
pub(crate) struct CallerStream {
    stream: OrderedStream,
    /// What keeps it alive, unless the caller does.
    _owner: Option<Arc<CudaStream>>,
}

impl CallerStream {
    /// `owner` must be of `context`.
    pub(crate) fn owning(context: Arc<Context>, owner: Arc<CudaStream>) -> Self {
        assert!(owner.context().cu_ctx().cast() == context.handle());
        let handle = owner.cu_stream() as usize;
        // SAFETY: the assertion, and `owner` keeps the stream. Only that one handle differs by thread.
        let stream = unsafe { OrderedStream::new(context, handle, handle != CU_STREAM_PER_THREAD) };
        Self { stream, _owner: Some(owner) }
    }

    /// # Safety
    ///
    /// `handle` must be a stream of `context`, live whenever a method is called.
    pub(crate) unsafe fn borrowing(context: Arc<Context>, handle: usize) -> Self {
        // SAFETY: the caller's promise. Its owner may destroy it and get the handle again.
        Self { stream: unsafe { OrderedStream::new(context, handle, false) }, _owner: None }
    }
}

impl Stream for CallerStream {
    fn record(&self) -> Result<Arc<dyn Fence>, offramp_transfer::Error> {
        // Kernels can be long.
        Ok(Arc::new(self.stream.record(Waiting::Sleeping)?))
    }

    fn wait_for(&self, fence: &dyn Fence) -> Result<(), offramp_transfer::Error> {
        // A stream cannot wait for another back end's fence, so this thread does.
        Event::of(fence).map_or_else(|| fence.wait(), |event| Ok(self.stream.wait_for(event)?))
    }

    fn zero(&self, store: &dyn Store, range: Range<u64>) -> Result<(), offramp_transfer::Error> {
        let context = &self.stream.context;
        let store = (store as &dyn Any).downcast_ref::<CudaStore>();
        let store =
            store.filter(|store| range.start <= range.end && range.end <= store.capacity_bytes());
        let store = store.filter(|store| store.context.handle() == context.handle());
        let refusal =
            || Error::invalid("the range to zero is in no CUDA store of this stream's GPU");
        let store = store.ok_or_else(refusal)?;
        let (start, len) = (store.address() + range.start, (range.end - range.start) as usize);
        // SAFETY: the stream is live. The range is inside the store, which is freed only once the
        // work queued in its context, and so on this stream, has ended.
        Ok(context.call("zero memory", |driver| unsafe {
            (driver.cuMemsetD8Async)(start, 0, len, self.stream.handle())
        })?)
    }

    fn can_record_later(&self) -> bool {
        self.stream.is_one_queue()
    }
}

impl Device {
    /// The caller's stream, for a scheduler to order its leases on. A default stream will do.
    pub fn stream(&self, stream: Arc<CudaStream>) -> Result<Arc<dyn Stream>, Error> {
        if stream.context().cu_ctx() != self.context().cu_ctx() {
            return Err(Error::invalid(format!(
                "the stream is of another context than {}: pass its context to Device::join",
                self.context.name
            )));
        }
        Ok(Arc::new(CallerStream::owning(self.context.clone(), stream)))
    }

    /// As [`stream`](Self::stream), for the `CUstream` of another library. Zero is the default stream.
    ///
    /// # Safety
    ///
    /// It must be a stream of this device's context, and live whenever a lease on it begins or ends.
    pub unsafe fn raw_stream(&self, handle: usize) -> Arc<dyn Stream> {
        // SAFETY: the caller's promise. A scheduler uses such a stream only at those times.
        Arc::new(unsafe { CallerStream::borrowing(self.context.clone(), handle) })
    }
}
