//! Loads the next steps of a pass that repeats an order but has no plan.
//!
//! It needs no room of its own, so it serves a second thread on one model, and an order whose plan
//! is still being made.

use std::iter::zip;

use super::track::Track;
use crate::memory::{Memory, Need, Progress, Round};
use crate::order::Order;

const MAX_STEPS: usize = 64;
/// About what keeps a drive busy.
const LEAST_BYTES: u64 = 4 << 20;

/// How far ahead of a pass it reads if there is room.
pub(super) fn window_bytes(largest_step_bytes: u64) -> u64 {
    LEAST_BYTES.max(2 * largest_step_bytes)
}

/// The tensors that the steps from `first` on read, up to about `bytes` of them.
fn window(order: &Order, first: usize, bytes: u64, memory: &Memory) -> impl Iterator<Item = usize> {
    let steps = (first..first + MAX_STEPS).map_while(|index| order.step(index));
    let reads = steps.flatten().filter(|used| used.access.reads());
    let entries =
        reads.map_while(|used| Some((used.tensor.index, memory.lookup(used.tensor).ok()?)));
    entries.scan(0, move |sum, (index, entry)| {
        let is_first = *sum == 0;
        *sum += entry.footprint;
        (is_first || *sum <= bytes).then_some(index)
    })
}

/// Serves the passes together, so that none evicts what another is about to use.
pub(super) fn serve(tracks: &mut [Track], memory: &mut Memory, round: &mut Round) {
    // A plan that is running would soon take its room back.
    let borrows = !tracks.iter().any(|track| track.executor.is_some() && track.open.is_some());
    let readers = Vec::from_iter(tracks.iter_mut().filter(|track| track.reads_ahead));
    let tier = &memory.tiers[0];
    let room = if borrows { tier.capacity() } else { tier.unplanned_bytes() };
    let share = room.saturating_sub(memory.set_aside_bytes) / (2 * readers.len().max(1) as u64);
    let windows = Vec::from_iter(readers.iter().map(|track| {
        let bytes = window_bytes(track.largest_step_bytes).min(share);
        Vec::from_iter(window(&track.last, track.recording.len(), bytes, memory))
    }));
    windows.iter().flatten().for_each(|&index| memory.mark_prefetched(index));
    for (track, window) in zip(readers, windows) {
        // Others may evict what it loads, so without a limit it could go on loading for ever.
        let most = 2 * window.len() * (memory.last + 1);
        for index in window {
            if track.reads_since_step >= most {
                break;
            }
            let before = memory.in_flight;
            // A step that needs the tensor will meet the same error.
            let filled = memory.fill(index, 0, round.next(Need::ReadAhead { borrows }));
            track.reads_since_step += memory.in_flight - before;
            if matches!(filled, Ok(Progress::NoRoom)) {
                break;
            }
        }
    }
}
