//! Weights that ggml copies to another back end while a graph runs, as it does for a long prompt.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::ptr;

use offramp_transfer::ALIGNMENT;

use super::transient::Transient;
use super::{Halt, Run};

const MAX_CHUNK_BYTES: u64 = 8 << 20;
/// How many chunks may be on their way or in use.
const CHUNKS_AT_ONCE: u64 = 4;

thread_local!(static RUNNING: Cell<*mut Run<'static>> = const { Cell::new(ptr::null_mut()) });

/// Puts back what [`RUNNING`] was, also when ggml throws.
struct Restore(*mut Run<'static>);

impl Drop for Restore {
    fn drop(&mut self) {
        RUNNING.set(self.0);
    }
}

/// Has uploads on this thread served by `run` while `compute` runs.
///
/// # Safety
///
/// `run` must stay valid until then, with no reference to it alive whenever an upload may start.
pub(super) unsafe fn during<T>(run: *mut Run<'_>, compute: impl FnOnce() -> T) -> T {
    let _restore = Restore(RUNNING.replace(run.cast()));
    compute()
}

/// Supplies the `len` mapped bytes at `address` from the budget, if this thread is inside
/// [`Weights::compute`](crate::Weights::compute), and says whether it is.
///
/// Call it in place of reading them, from `ggml_backend_tensor_set` and its asynchronous twin.
/// `copy` is given each part and its offset, and must have finished with it when it returns. If a
/// read fails, so does the graph.
pub fn upload(address: usize, len: usize, mut copy: impl FnMut(usize, &[u8])) -> bool {
    // Taken for the call, so that `copy` cannot reach the run a second time.
    let running = Restore(RUNNING.replace(ptr::null_mut()));
    // SAFETY: `during` vouches for it. The run's own code computes only on the host, which uploads nothing.
    let Some(run) = (unsafe { running.0.as_mut() }) else { return false };
    let Some(range) = run.files.locate(address, len) else { return false };
    run.attempt(|run| {
        run.supply(&range, &mut |offset, bytes| copy((offset - range.start) as usize, bytes))
    });
    true
}

impl Run<'_> {
    /// Gives `copy` what is in memory from there, and reads the rest without keeping it.
    fn supply(&mut self, range: &Range<u64>, copy: &mut dyn FnMut(u64, &[u8])) -> Result<(), Halt> {
        if let Some(bytes) = self.residence.held(range) {
            copy(range.start, bytes);
            return Ok(());
        }
        let (mut missing, mut start) = (Vec::<Range<u64>>::new(), range.start);
        while start < range.end {
            let (tensor, next) = self.residence.tensor_at(start);
            let tensor = tensor.filter(|(has, _)| start < has.end);
            let end = tensor.map_or(next, |(has, _)| has.end).min(range.end);
            let lease =
                tensor.map(|(_, tensor)| self.residence.runtime.try_acquire([tensor.read()]));
            match (tensor.zip(lease.transpose()?.flatten()), missing.last_mut()) {
                (Some(((has, _), lease)), _) => {
                    copy(
                        start,
                        &lease.bytes(0)[(start - has.start) as usize..(end - has.start) as usize],
                    );
                }
                (None, Some(last)) if last.end == start => last.end = end,
                (None, _) => missing.push(start..end),
            }
            start = end;
        }
        self.read_through(&missing, copy)
    }

    fn read_through(
        &mut self,
        ranges: &[Range<u64>],
        copy: &mut dyn FnMut(u64, &[u8]),
    ) -> Result<(), Halt> {
        let (runtime, source) = (&self.residence.runtime, self.residence.source);
        let share = self.residence.room_bytes / CHUNKS_AT_ONCE / 2;
        let size = (share.min(MAX_CHUNK_BYTES) / ALIGNMENT).max(1) * ALIGNMENT;
        let chunks = ranges.iter().flat_map(|range| {
            (range.start..range.end)
                .step_by(size as usize)
                .map(|start| start..range.end.min(start + size))
        });
        let (mut chunks, mut coming) = (chunks, VecDeque::new());
        loop {
            for chunk in chunks.by_ref().take(CHUNKS_AT_ONCE as usize - coming.len()) {
                let transient =
                    Transient::new((runtime, source), "weights for a GPU", [chunk.clone()])?;
                runtime.prefetch([transient.tensors[0].read()])?;
                coming.push_back((chunk.start, transient));
            }
            let Some((start, transient)) = coming.pop_front() else { return Ok(()) };
            let lease = self.waiting(|| runtime.acquire_aside([transient.tensors[0].read()]))?;
            copy(start, lease.bytes(0));
        }
    }
}
