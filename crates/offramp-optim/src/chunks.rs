//! How the state is divided into the scheduler's tensors.

use std::ops::Range;

use offramp_sched::{Lease, Runtime, SetAside, TensorId, Use};

use crate::Error;
use crate::kernel::BLOCK;
use crate::parameter::Entry;

/// Each variable that candle lends to a chunk takes a few frames of the stack.
const MAX_PARAMETERS_IN_A_CHUNK: usize = 128;
/// How many chunks are asked for ahead when no plan does so.
pub(crate) const MAX_CHUNKS_AHEAD: usize = 3;

/// The state of a run of parameters, or of a part of one.
#[derive(Debug, Default)]
pub(crate) struct Chunk {
    pub(crate) spans: Vec<Span>,
    /// Absent if its parameters have no state.
    pub(crate) state: Option<TensorId>,
    /// The accumulated gradients, once there have been any.
    pub(crate) sums: Option<TensorId>,
}

/// Some of one parameter's values. They start at a multiple of [`BLOCK`].
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub(crate) parameter: usize,
    pub(crate) range: Range<usize>,
}

/// The chunks, which leave the runtime when this is dropped.
#[derive(Debug)]
pub(crate) struct Chunks {
    pub(crate) runtime: Runtime,
    pub(crate) list: Vec<Chunk>,
    /// For each parameter, its first chunk and its position among that chunk's spans.
    starts: Vec<(usize, usize)>,
    /// The most that one chunk's state, or its sums, can take.
    bytes: usize,
    /// The room that it has beside another tenant's plan, if its leases are not to be steps.
    pub(crate) aside: Option<SetAside>,
}

impl Chunk {
    pub(crate) fn len(&self) -> usize {
        self.spans.iter().map(|span| span.range.len()).sum()
    }
}

impl Chunks {
    /// Packs the parameters in order into chunks of up to `bytes`, or of one block if that is more.
    pub(crate) fn new(runtime: Runtime, entries: &[Entry], bytes: usize) -> Result<Self, Error> {
        let cost = |entry: &Entry| entry.state_bytes().max(size_of::<f32>());
        let blocks = entries.iter().map(|entry| cost(entry) * entry.len.min(BLOCK));
        let bytes = blocks.fold(bytes.max(1), usize::max);
        let starts = vec![(0, 0); entries.len()];
        let mut chunks = Self { runtime, list: Vec::new(), starts, bytes, aside: None };
        let (mut spans, mut room) = (Vec::<Span>::new(), bytes);
        for (parameter, entry) in entries.iter().enumerate() {
            let mut start = 0;
            while start < entry.len {
                let (left, fitting) = (entry.len - start, room / cost(entry));
                let len = if left <= fitting { left } else { fitting / BLOCK * BLOCK };
                if len == 0 || spans.len() == MAX_PARAMETERS_IN_A_CHUNK {
                    chunks.push(std::mem::take(&mut spans), entries)?;
                    room = bytes;
                    continue;
                }
                if start == 0 {
                    chunks.starts[parameter] = (chunks.list.len(), spans.len());
                }
                spans.push(Span { parameter, range: start..start + len });
                (start, room) = (start + len, room - len * cost(entry));
            }
        }
        if !spans.is_empty() {
            chunks.push(spans, entries)?;
        }
        Ok(chunks)
    }

    fn push(&mut self, spans: Vec<Span>, entries: &[Entry]) -> Result<(), Error> {
        let sizes =
            spans.iter().map(|span| span.range.len() * entries[span.parameter].state_bytes());
        let (name, bytes) = (format!("optimizer state {}", self.list.len()), sizes.sum::<usize>());
        let state = (bytes > 0).then(|| self.runtime.create(name, bytes as u64)).transpose()?;
        self.list.push(Chunk { spans, state, sums: None });
        Ok(())
    }

    /// A parameter's spans in order, each with the index of its chunk.
    pub(crate) fn spans_of(&self, parameter: usize) -> impl Iterator<Item = (usize, &Span)> {
        let (first, position) = self.starts[parameter];
        (first..self.list.len()).map_while(move |index| {
            let span = &self.list[index].spans[if index == first { position } else { 0 }];
            (span.parameter == parameter).then_some((index, span))
        })
    }

    /// How many chunks there is room to prefetch. A plan prefetches by itself, and leaves too little.
    pub(crate) fn spare_count(&self) -> usize {
        self.runtime.spare_bytes() as usize / 4 / self.bytes
    }

    pub(crate) fn prefetch(&self, tensors: impl Iterator<Item = TensorId>) -> Result<(), Error> {
        Ok(self.runtime.prefetch(Vec::from_iter(tensors.map(|id| id.read().in_host())))?)
    }

    /// Leases tensors in host memory, also where the runtime computes on a GPU.
    pub(crate) fn acquire(&self, uses: &[Use]) -> Result<Lease<'_>, Error> {
        let uses = Vec::from_iter(uses.iter().map(|used| used.in_host()));
        Ok(match self.aside {
            Some(_) => self.runtime.acquire_aside(uses),
            None => self.runtime.acquire(uses),
        }?)
    }

    /// Gives every chunk room for accumulated gradients.
    pub(crate) fn add_sums(&mut self) -> Result<(), Error> {
        if self.list.last().is_some_and(|last| last.sums.is_some()) {
            return Ok(());
        }
        for (index, chunk) in self.list.iter_mut().enumerate() {
            if chunk.sums.is_none() {
                let bytes = (chunk.len() * size_of::<f32>()) as u64;
                chunk.sums = Some(self.runtime.create(format!("gradient sums {index}"), bytes)?);
            }
        }
        Ok(())
    }
}

impl Drop for Chunks {
    fn drop(&mut self) {
        for tensor in self.list.iter().flat_map(|chunk| [chunk.state, chunk.sums]).flatten() {
            // Only a leased tensor is refused, and no lease outlives a call.
            let _ = self.runtime.remove(tensor);
        }
    }
}
