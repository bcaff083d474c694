//! A stream of our own, and putting copies on it in as few calls as the driver allows.

use std::cmp::Reverse;
use std::ptr;
use std::sync::{Arc, OnceLock};

use offramp_sys::cuda::{
    CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
    CU_STREAM_NON_BLOCKING, CUDA_SUCCESS, CUmemcpyAttributes, CUresult, CUstream, Functions,
};
use offramp_transfer::Fence;

use super::copies::{Copy, Direction};
use crate::Error;
use crate::context::Context;
use crate::event::{Event, Waiting};
use crate::stream::OrderedStream;

/// The driver versions that brought the batched copy, and its second signature.
const FIRST_WITH_BATCHES: i32 = 12080;
const FIRST_WITH_BATCHES_V2: i32 = 13000;

#[derive(Debug)]
pub(super) struct Queue {
    stream: OrderedStream,
    waiting: Waiting,
    /// Why every copy is a call of its own, if it is.
    unbatched: OnceLock<String>,
}

impl Queue {
    pub(super) fn new(context: &Arc<Context>, waiting: Waiting) -> Result<Self, Error> {
        let (mut stream, unbatched) = (ptr::null_mut(), OnceLock::new());
        // Not cudarc's: its first stream makes it track events for all of the caller's memory.
        // SAFETY: the call needs only a place for its result.
        context.call("create a stream", |driver| unsafe {
            (driver.cuStreamCreate)(&mut stream, CU_STREAM_NON_BLOCKING)
        })?;
        let Functions { cuMemcpyBatchAsync: first, cuMemcpyBatchAsync_v2: second, .. } =
            context.driver.functions;
        let has_batches = match context.driver.version {
            FIRST_WITH_BATCHES_V2.. => first.is_some() || second.is_some(),
            version => version >= FIRST_WITH_BATCHES && first.is_some(),
        };
        if !has_batches {
            unbatched.get_or_init(|| "batches need CUDA 12.8".into());
        } else if !context.supports(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) {
            // As under WSL 2, where a batch with such an address is a sticky error.
            unbatched.get_or_init(|| "this GPU cannot use the host's addresses in a batch".into());
        }
        // SAFETY: the stream is new, and is destroyed only when this is dropped.
        let stream = unsafe { OrderedStream::new(context.clone(), stream as usize, true) };
        Ok(Self { stream, waiting, unbatched })
    }

    pub(super) fn why_unbatched(&self) -> Option<&String> {
        self.unbatched.get()
    }

    /// Queues `copies` behind those of `fences` that are events, and returns the event after them.
    ///
    /// After a failure none of them is still queued, unless the device is lost.
    ///
    /// # Safety
    ///
    /// The copies' memory must stay valid until then, and nothing else may use their targets.
    pub(super) unsafe fn push(
        &self,
        fences: &[Arc<dyn Fence>],
        copies: &[Copy],
    ) -> Result<Arc<dyn Fence>, Error> {
        let (context, stream) = (&self.stream.context, self.stream.handle());
        let mut events = Vec::from_iter(fences.iter().filter_map(|fence| Event::of(&**fence)));
        // A stream's latest event stands for its earlier ones.
        events.sort_unstable_by_key(|event| Reverse(event.position));
        let mut queued = None;
        context.call("start a copy", |driver| {
            let held = events.iter().try_for_each(|event| self.stream.wait_for(event));
            // SAFETY: the caller's promise, and the context is current.
            let copied = held.and_then(|()| unsafe { self.copy_all(driver, copies) });
            queued = Some(copied.and_then(|()| self.stream.record(self.waiting)));
            CUDA_SUCCESS
        })?;
        let queued = queued.expect("a call that succeeds has been made");
        queued.map(|event| Arc::new(event) as _).map_err(|cause| {
            // SAFETY: the stream is ours.
            match context.code_of(|driver| unsafe { (driver.cuStreamSynchronize)(stream) }) {
                CUDA_SUCCESS => cause,
                code => context.lose(code),
            }
        })
    }

    /// # Safety
    ///
    /// As for `push`, and the context must be current.
    unsafe fn copy_all(&self, driver: &Functions, copies: &[Copy]) -> Result<(), Error> {
        let (context, stream) = (&self.stream.context, self.stream.handle());
        let mut batch_refusal = None;
        if copies.len() > 1
            && self.unbatched.get().is_none()
            && copies.iter().all(Copy::touches_host)
        {
            // SAFETY: the caller's promise.
            match context.check("batch copies", unsafe { self.copy_batch(driver, copies) }) {
                Ok(()) => return Ok(()),
                // If it did start some of them, doing them again changes nothing.
                Err(cause) => batch_refusal = Some(cause),
            }
            context.health()?;
        }
        // SAFETY: the caller's promise, and the stream is ours.
        let mut codes = copies.iter().map(|copy| unsafe { copy_one(driver, copy, stream) });
        let refusal = codes.find(|&code| code != CUDA_SUCCESS);
        context.check("start a copy", refusal.unwrap_or(CUDA_SUCCESS))?;
        if let Some(cause) = batch_refusal {
            self.unbatched.get_or_init(|| cause.to_string());
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for `push`. No copy then depends on another, so their order does not matter.
    unsafe fn copy_batch(&self, driver: &Functions, copies: &[Copy]) -> CUresult {
        let mut targets = Vec::from_iter(copies.iter().map(|copy| copy.target));
        let mut sources = Vec::from_iter(copies.iter().map(|copy| copy.source));
        let mut sizes = Vec::from_iter(copies.iter().map(|copy| copy.bytes as usize));
        let (to, from, sizes) = (targets.as_mut_ptr(), sources.as_mut_ptr(), sizes.as_mut_ptr());
        // Any other order may read a source before the events that guard it.
        let order = &mut CUmemcpyAttributes {
            srcAccessOrder: CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
            ..Default::default()
        };
        let (count, stream) = (copies.len(), self.stream.handle());
        let second = driver.cuMemcpyBatchAsync_v2;
        let second = second.filter(|_| self.stream.context.driver.version >= FIRST_WITH_BATCHES_V2);
        // SAFETY: the caller's promise. The arrays hold `count`, and one attribute covers them all.
        unsafe {
            match (second, driver.cuMemcpyBatchAsync) {
                (Some(batch), _) => batch(to, from, sizes, count, order, &mut 0, 1, stream),
                (_, Some(batch)) => batch(to, from, sizes, count, order, &mut 0, 1, &mut 0, stream),
                (None, None) => unreachable!("such a driver is unbatched from the start"),
            }
        }
    }
}

/// # Safety
///
/// As for [`Queue::push`], and `stream` must be of the current context.
unsafe fn copy_one(driver: &Functions, copy: &Copy, stream: CUstream) -> CUresult {
    let (to, from, bytes) = (copy.target, copy.source, copy.bytes as usize);
    // SAFETY: the caller's promise. A peer's store holds its context.
    unsafe {
        match copy.direction {
            Direction::Upload => (driver.cuMemcpyHtoDAsync_v2)(to, from as _, bytes, stream),
            Direction::Download => (driver.cuMemcpyDtoHAsync_v2)(to as _, from, bytes, stream),
            Direction::WithinContext => (driver.cuMemcpyDtoDAsync_v2)(to, from, bytes, stream),
            Direction::Peer { target, source } => {
                (driver.cuMemcpyPeerAsync)(to, target as _, from, source as _, bytes, stream)
            }
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the stream is ours. The driver lets its queued work end.
        self.stream
            .context
            .code_of(|driver| unsafe { (driver.cuStreamDestroy_v2)(self.stream.handle()) });
    }
}
