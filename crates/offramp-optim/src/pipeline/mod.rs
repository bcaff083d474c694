//! One sweep over the chunks. While one is worked on, the next ones arrive and the last ones leave.

#[cfg(feature = "cuda")]
mod staging;

use std::iter::zip;
use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytemuck::{cast_slice, cast_slice_mut};
use offramp_plan::Access;
use offramp_sched::{Bytes, Lease, TensorId, Use};

use crate::chunks::{Chunk, MAX_CHUNKS_AHEAD, Span};
use crate::history::Outlook;
use crate::kernel::{BLOCK, Slice};
use crate::values::{Source, Target};
use crate::{Error, Optimizer, Values, ValuesMut};

/// The values in one task. Its share of the state is one array of this length after another.
const PIECE: usize = 32 * BLOCK;
/// A lease that takes longer has waited for a transfer.
const MIN_STALL: Duration = Duration::from_micros(50);

/// What one sweep touches. The arrays have one element for each of its parameters, or none.
#[derive(Default)]
pub(crate) struct Sweep<'a, 'b> {
    /// The parameters to visit, sorted.
    pub(crate) parameters: &'a [usize],
    pub(crate) state: Option<Access>,
    /// What is done to accumulated gradients. Only those that exist are read.
    pub(crate) sums: Option<Access>,
    pub(crate) inputs: &'a [Values<'a>],
    pub(crate) outputs: &'a mut [ValuesMut<'b>],
    pub(crate) outlook: Outlook,
}

/// A run of one parameter's values, in host memory. What the sweep does not touch is empty.
pub(crate) struct Piece<'a> {
    pub(crate) parameter: usize,
    pub(crate) range: Range<usize>,
    pub(crate) state: Leased<'a>,
    pub(crate) sum: Leased<'a>,
    pub(crate) input: Option<Slice<'a>>,
    pub(crate) output: &'a mut [u8],
}

/// Float32 values in a lease.
pub(crate) struct Leased<'a>(Bytes<'a>);

/// A chunk, and those of its tensors that the sweep leases.
pub(crate) struct Visit<'a> {
    chunk: &'a Chunk,
    /// Whether a later call is expected to need the chunk soon.
    is_kept: bool,
    /// Those of the sweep's parameters, each with its position in the sweep's arrays.
    pub(crate) spans: Vec<(usize, &'a Span)>,
    has_state: bool,
    /// The state, then the sums.
    uses: Vec<Use>,
    reads: Vec<TensorId>,
}

/// A span's arrays in host memory, if the caller's are not.
#[derive(Default)]
pub(crate) struct Staged<'a> {
    pub(crate) input: Option<Slice<'a>>,
    pub(crate) output: Option<&'a mut [u8]>,
}

type Work<'a> = dyn FnMut(Vec<Piece<'_>>) -> Result<(), Error> + 'a;
type WithOutputs<'a> = dyn FnMut(Vec<&mut [u8]>) -> Result<(), Error> + 'a;

impl Optimizer {
    /// Calls `work` on each chunk's pieces, in order.
    pub(crate) fn sweep(&self, mut sweep: Sweep, work: &mut Work) -> Result<(), Error> {
        let (visits, mut asked) = (self.visits(&sweep), 0);
        #[cfg(feature = "cuda")]
        if let Some(mut staging) = staging::Staging::open(self, &sweep, &visits)? {
            for (position, visit) in visits.iter().enumerate() {
                let staged = staging.arrive(position)?;
                let lease = self.lease(&sweep, &visits, position, &mut asked)?;
                self.work_on(visit, lease, staged, &mut sweep, work)?;
                staging.depart(position)?;
            }
            return staging.finish();
        }
        visits.iter().enumerate().try_for_each(|(position, visit)| {
            let lease = self.lease(&sweep, &visits, position, &mut asked)?;
            self.work_on(visit, lease, Vec::new(), &mut sweep, work)
        })
    }

    /// A sweep that changes state. Once it has begun to, only its end makes the optimizer whole.
    pub(crate) fn change(
        &mut self,
        sweep: Sweep,
        mut work: impl FnMut(&Self, Vec<Piece>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let earlier = self.failure.replace(Error::needs_restore("a call panicked"));
        let mut has_begun = false;
        let outcome = self.sweep(sweep, &mut |pieces| {
            has_begun = true;
            work(self, pieces)
        });
        self.failure = match &outcome {
            Ok(()) => None,
            Err(_) if !has_begun => earlier,
            Err(cause) => Some(Error::needs_restore(cause)),
        };
        let half_done = self.failure.clone().filter(|_| has_begun);
        outcome.map_err(|cause| half_done.unwrap_or(cause))
    }

    /// Leases one visit's tensors, and asks for the next ones beyond the `asked` first.
    fn lease(
        &self,
        sweep: &Sweep,
        visits: &[Visit],
        position: usize,
        asked: &mut usize,
    ) -> Result<Option<Lease<'_>>, Error> {
        let (uses, start) = (&visits[position].uses, Instant::now());
        let lease = (!uses.is_empty()).then(|| self.chunks.acquire(uses)).transpose()?;
        self.helpers.spare_a_core(start.elapsed() > MIN_STALL);
        let ahead = MAX_CHUNKS_AHEAD.min(self.chunks.spare_count());
        let wanted = visits.iter().take(position + 1 + ahead).skip((position + 1).max(*asked));
        *asked = (position + 1 + ahead).max(*asked);
        let guessed = sweep.outlook.next.iter().filter(|_| position + 1 == visits.len());
        let guessed = guessed.flat_map(|&index| self.held_by(&self.chunks.list[index], sweep));
        self.chunks.prefetch(wanted.flat_map(|visit| visit.reads.clone()).chain(guessed))?;
        Ok(lease)
    }

    fn work_on(
        &self,
        visit: &Visit,
        mut lease: Option<Lease>,
        mut staged: Vec<Staged>,
        sweep: &mut Sweep,
        work: &mut Work,
    ) -> Result<(), Error> {
        staged.resize_with(visit.spans.len(), Staged::default);
        let (inputs, lent) = (sweep.inputs, Vec::with_capacity(visit.spans.len()));
        lend(&visit.spans, sweep.outputs, 0, lent, &mut |outputs| {
            let arrays = zip(&visit.spans, zip(&mut staged, outputs));
            let arrays = arrays.map(|(&(position, span), (staged, output))| {
                let input = staged.input.or_else(|| host_input(inputs.get(position)?, span));
                (input, staged.output.as_deref_mut().unwrap_or(output))
            });
            let mut leased = lease.iter_mut().flat_map(Lease::iter_mut).map(Leased);
            let state = visit.has_state.then(|| leased.next()).flatten().unwrap_or_default();
            work(self.pieces(visit, state, leased.next().unwrap_or_default(), arrays))
        })?;
        drop(lease);
        if visit.is_kept {
            // It is at hand, so this only keeps it from being the next to be evicted.
            self.chunks.prefetch(self.held_by(visit.chunk, sweep))?;
        }
        Ok(())
    }

    /// The tensors of a chunk that later sweeps of this kind may read.
    fn held_by(&self, chunk: &Chunk, sweep: &Sweep) -> impl Iterator<Item = TensorId> + use<> {
        let stays = |span: &Span| match sweep.parameters.binary_search(&span.parameter) {
            Ok(_) => sweep.sums == Some(Access::Update),
            Err(_) => self.has_sum(span),
        };
        let sums = chunk.sums.filter(|_| chunk.spans.iter().any(stays));
        sweep.state.and(chunk.state).into_iter().chain(sums)
    }

    fn has_sum(&self, span: &Span) -> bool {
        self.entries[span.parameter].progress.has_sum
    }

    /// The chunks that hold the sweep's parameters, in order.
    fn visits(&self, sweep: &Sweep) -> Vec<Visit<'_>> {
        let mut runs = Vec::<(usize, Vec<_>)>::new();
        for (position, &parameter) in sweep.parameters.iter().enumerate() {
            for (chunk, span) in self.chunks.spans_of(parameter) {
                if runs.last().is_none_or(|run| run.0 != chunk) {
                    runs.push((chunk, Vec::with_capacity(self.chunks.list[chunk].spans.len())));
                }
                runs.last_mut().into_iter().for_each(|run| run.1.push((position, span)));
            }
        }
        runs.into_iter().map(|(chunk, spans)| self.visit(chunk, spans, sweep)).collect()
    }

    fn visit<'a>(
        &'a self,
        index: usize,
        spans: Vec<(usize, &'a Span)>,
        sweep: &Sweep,
    ) -> Visit<'a> {
        let chunk = &self.chunks.list[index];
        let (all_sums, own_sums) = chunk.sums.map_or((0, 0), |_| {
            let all = chunk.spans.iter().filter(|span| self.has_sum(span)).count();
            (all, spans.iter().filter(|(_, span)| self.has_sum(span)).count())
        });
        let sums = match sweep.sums {
            Some(Access::Read) if own_sums == 0 => None,
            Some(Access::Update) if all_sums == 0 => Some(Access::Overwrite),
            access => access,
        };
        let (state, sums) = (chunk.state.zip(sweep.state), chunk.sums.zip(sums));
        // Once steps have used up all of a chunk's sums, they need not be written back.
        let ends_sums = sweep.state == Some(Access::Update) && own_sums == all_sums;
        let tensors = || state.into_iter().chain(sums);
        let uses = tensors().map(|(tensor, access)| match access {
            Access::Read if ends_sums => tensor.read().then_discard(),
            Access::Read => tensor.read(),
            Access::Update => tensor.update(),
            Access::Overwrite => tensor.overwrite().over_own_bytes(),
        });
        let reads = tensors().filter(|(_, access)| access.reads()).map(|(tensor, _)| tensor);
        let (has_state, uses, reads) = (state.is_some(), uses.collect(), reads.collect());
        let is_kept = sweep.outlook.kept.binary_search(&index).is_ok();
        Visit { chunk, is_kept, spans, has_state, uses, reads }
    }

    /// Cuts a visit's leased tensors, and the arrays of each of its spans, into pieces.
    fn pieces<'a>(
        &self,
        visit: &Visit,
        mut state: Leased<'a>,
        mut sums: Leased<'a>,
        arrays: impl Iterator<Item = (Option<Slice<'a>>, &'a mut [u8])>,
    ) -> Vec<Piece<'a>> {
        let mut pieces = Vec::with_capacity(visit.spans.len());
        let mut arrays = zip(&visit.spans, arrays).peekable();
        for &Span { parameter, ref range } in &visit.chunk.spans {
            let entry = &self.entries[parameter];
            let mut state = state.take(range.len() * entry.arrays.len());
            let mut sums = sums.take(range.len());
            let own = arrays.next_if(|((_, span), _)| span.parameter == parameter);
            let Some((_, (input, mut output))) = own else { continue };
            for start in range.clone().step_by(PIECE) {
                let (offset, len) = (start - range.start, PIECE.min(range.end - start));
                let output_bytes = len * entry.parameter.dtype.bytes();
                pieces.push(Piece {
                    parameter,
                    range: start..start + len,
                    state: state.take(len * entry.arrays.len()),
                    sum: sums.take(len),
                    input: input.map(|input| input.part(offset..offset + len)),
                    output: output.split_off_mut(..output_bytes).unwrap_or_default(),
                });
            }
        }
        pieces
    }
}

fn host_input<'a>(input: &Values<'a>, span: &Span) -> Option<Slice<'a>> {
    match *input {
        Values { dtype, source: Source::Host(bytes), .. } => {
            Some(Slice { dtype, bytes }.part(span.range.clone()))
        }
        _ => None,
    }
}

/// Calls `work` with `lent` and each span's output. `outputs` starts at the position `first`.
fn lend<'a>(
    spans: &[(usize, &Span)],
    outputs: &'a mut [ValuesMut],
    first: usize,
    mut lent: Vec<&'a mut [u8]>,
    work: &mut WithOutputs,
) -> Result<(), Error> {
    let Some((&(position, span), spans)) = spans.split_first() else { return work(lent) };
    let Some([output, outputs @ ..]) = outputs.get_mut(position - first..) else {
        lent.resize_with(lent.len() + 1 + spans.len(), Default::default);
        return work(lent);
    };
    let range = span.range.start * output.dtype.bytes()..span.range.end * output.dtype.bytes();
    let mut go_on = |bytes: &mut [u8]| {
        let mut lent: Vec<&mut [u8]> = mem::take(&mut lent);
        lent.push(bytes);
        lend(spans, outputs, position + 1, lent, work)
    };
    match &mut output.target {
        Target::Host(bytes) => go_on(&mut bytes[range]),
        #[cfg(feature = "cuda")]
        Target::Device(_) => go_on(&mut []),
        #[cfg(feature = "candle")]
        Target::Locked(lock) => lock.with(&mut |bytes| go_on(&mut bytes[range.clone()])),
    }
}

impl Default for Leased<'_> {
    fn default() -> Self {
        Self(Bytes::Exclusive(&mut []))
    }
}

impl Leased<'_> {
    /// Splits off the first `len` values, or nothing if it is empty.
    fn take(&mut self, len: usize) -> Self {
        let front = ..len * size_of::<f32>();
        Self(match &mut self.0 {
            Bytes::Shared(bytes) => Bytes::Shared(bytes.split_off(front).unwrap_or_default()),
            Bytes::Exclusive(bytes) => {
                Bytes::Exclusive(bytes.split_off_mut(front).unwrap_or_default())
            }
        })
    }

    pub(crate) fn get(&self) -> &[f32] {
        match &self.0 {
            // An empty slice of bytes need not be aligned.
            Bytes::Shared([]) | Bytes::Exclusive([]) => &[],
            Bytes::Shared(bytes) => cast_slice(bytes),
            Bytes::Exclusive(bytes) => cast_slice(bytes),
        }
    }

    pub(crate) fn get_mut(&mut self) -> &mut [f32] {
        match &mut self.0 {
            Bytes::Shared([]) | Bytes::Exclusive([]) => &mut [],
            Bytes::Shared(_) => unreachable!("a sweep writes only what it leased to write"),
            Bytes::Exclusive(bytes) => cast_slice_mut(bytes),
        }
    }
}
