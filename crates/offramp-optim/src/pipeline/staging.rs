//! A ring of pinned slots, through which one sweep's arrays come down and go up.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Instant;

use offramp_cuda::Span as Copy;
use offramp_plan::Access;
use offramp_sched::Lease;
use offramp_transfer::ErrorKind::Lost;
use offramp_transfer::Fence;

use super::{Staged, Sweep, Visit};
use crate::chunks::Span;
use crate::gpu::{Gpu, SLOTS};
use crate::kernel::Slice;
use crate::values::{Source, Target};
use crate::{DType, Error, Optimizer};

/// Invariant: a slot is either in flight, with its fence in `fences`, or free to be borrowed.
pub(crate) struct Staging<'a> {
    gpu: &'a Gpu,
    /// Keeps `memory` ours. It is taken only to be dropped or forgotten.
    lease: Option<Lease<'a>>,
    memory: NonNull<[u8]>,
    /// After the work that the caller had queued.
    ready: [Arc<dyn Fence>; 1],
    /// For each visit, each span's arrays on the GPU.
    arrays: Vec<Vec<Arrays>>,
    fences: [Option<Arc<dyn Fence>>; SLOTS],
    /// How many visits' downloads have been started.
    fetched: usize,
    /// Whether the device was lost with copies in flight, which may never end.
    is_lost: bool,
}

struct Arrays {
    input: Option<Array>,
    output: Option<Array>,
    reads_output: bool,
}

struct Array {
    dtype: DType,
    address: u64,
    /// Its place in the ring. No two arrays of [`SLOTS`] visits in a row overlap.
    bytes: Range<usize>,
}

impl<'a> Staging<'a> {
    /// `None` if all the arrays are in host memory.
    pub(crate) fn open(
        optimizer: &'a Optimizer,
        sweep: &Sweep,
        visits: &[Visit],
    ) -> Result<Option<Self>, Error> {
        let is_needed = sweep.inputs.iter().any(|input| matches!(input.source, Source::Device(_)))
            || sweep.outputs.iter().any(|output| matches!(output.target, Target::Device(_)));
        if !is_needed {
            return Ok(None);
        }
        let gpu = optimizer.gpu.as_ref().ok_or_else(|| {
            Error::invalid("an array is on a GPU: build the optimizer with `Builder::gpu`")
        })?;
        let arrays = visits.iter().enumerate().map(|(position, visit)| {
            let mut end = position % SLOTS * gpu.slot_bytes;
            let arrays = visit.spans.iter().map(|&span| Arrays::of(span, sweep, &mut end));
            arrays.collect()
        });
        let ready = [gpu.stream.record().map_err(failed)?];
        let mut lease =
            optimizer.chunks.acquire(&[gpu.staging.overwrite().over_own_bytes().then_discard()])?;
        Ok(Some(Self {
            gpu,
            memory: lease.bytes_mut(0).into(),
            lease: Some(lease),
            ready,
            arrays: arrays.collect(),
            fences: Default::default(),
            fetched: 0,
            is_lost: false,
        }))
    }

    /// Starts the next visit's downloads, and waits for this one's. Visits come in order.
    pub(crate) fn arrive(&mut self, position: usize) -> Result<Vec<Staged<'_>>, Error> {
        while self.fetched < self.arrays.len().min(position + 2) {
            self.download(self.fetched)?;
            self.fetched += 1;
        }
        self.wait(position % SLOTS)?;
        let staged = self.arrays[position].iter().map(|Arrays { input, output, .. }| Staged {
            input: input.as_ref().map(|array| Slice {
                dtype: array.dtype,
                // SAFETY: the slot's copies have ended, and none starts while `self` is borrowed.
                bytes: unsafe { self.memory_of(array).as_ref() },
            }),
            // SAFETY: as for the input, and no other array overlaps this one.
            output: output.as_ref().map(|array| unsafe { self.memory_of(array).as_mut() }),
        });
        Ok(staged.collect())
    }

    /// Starts the uploads of a visit that has [arrived](Self::arrive).
    pub(crate) fn depart(&mut self, position: usize) -> Result<(), Error> {
        let outputs = self.arrays[position].iter().flat_map(|arrays| &arrays.output);
        let copies = self.copies(outputs);
        if !copies.is_empty() {
            // SAFETY: the slot is not touched or released until its fence is reached, and the
            // sweep ends after that. `ValuesMut::on_device`'s caller vouches for the other side.
            let fence = unsafe { self.gpu.engine.upload(&copies, &self.ready) };
            self.fences[position % SLOTS] = Some(self.noting_loss(fence)?);
            self.gpu.traffic.lock().uploads += 1;
        }
        Ok(())
    }

    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        (0..SLOTS).try_for_each(|slot| self.wait(slot))
    }

    fn download(&mut self, position: usize) -> Result<(), Error> {
        self.wait(position % SLOTS)?;
        let read = self.arrays[position].iter().flat_map(|arrays| {
            arrays.input.iter().chain(arrays.output.iter().filter(|_| arrays.reads_output))
        });
        let copies = self.copies(read);
        if !copies.is_empty() {
            // SAFETY: as in `depart`, and the slot's last copies have just ended.
            let fence = unsafe { self.gpu.engine.download(&copies, &self.ready) };
            self.fences[position % SLOTS] = Some(self.noting_loss(fence)?);
            self.gpu.traffic.lock().downloads += 1;
        }
        Ok(())
    }

    fn wait(&mut self, slot: usize) -> Result<(), Error> {
        let Some(fence) = self.fences[slot].take() else { return Ok(()) };
        let start = Instant::now();
        fence.wait().map_err(failed).inspect_err(|_| self.is_lost = true)?;
        self.gpu.traffic.lock().waited += start.elapsed();
        Ok(())
    }

    fn noting_loss<T>(&mut self, outcome: Result<T, offramp_transfer::Error>) -> Result<T, Error> {
        self.is_lost |= outcome.as_ref().is_err_and(|cause| cause.kind() == Lost);
        outcome.map_err(failed)
    }

    fn copies<'b>(&self, arrays: impl Iterator<Item = &'b Array>) -> Vec<Copy> {
        arrays.map(|array| Copy::new(self.memory_of(array), array.address)).collect()
    }

    fn memory_of(&self, Array { bytes, .. }: &Array) -> NonNull<[u8]> {
        assert!(bytes.end <= self.memory.len());
        // SAFETY: the assertion keeps the offset inside the ring.
        let start = unsafe { self.memory.cast::<u8>().add(bytes.start) };
        NonNull::slice_from_raw_parts(start, bytes.len())
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        if self.finish().is_err() || self.is_lost {
            std::mem::forget(self.lease.take());
        }
    }
}

impl Arrays {
    /// Places the span's arrays from `end` on. Each takes whole words, so that the next is aligned.
    fn of((position, span): (usize, &Span), sweep: &Sweep, end: &mut usize) -> Self {
        let mut place = |dtype: DType, address: u64| {
            let bytes = *end..*end + span.range.len() * dtype.bytes();
            *end = bytes.end.next_multiple_of(size_of::<f32>());
            Array { dtype, address: address + (span.range.start * dtype.bytes()) as u64, bytes }
        };
        let input = sweep.inputs.get(position).and_then(|input| match input.source {
            Source::Device(address) => Some(place(input.dtype, address)),
            _ => None,
        });
        let output = sweep.outputs.get(position).and_then(|output| match output.target {
            Target::Device(address) => Some(place(output.dtype, address)),
            _ => None,
        });
        Self { input, output, reads_output: sweep.state == Some(Access::Update) }
    }
}

fn failed(cause: offramp_transfer::Error) -> Error {
    Error::io("cannot copy to or from the GPU", cause)
}
