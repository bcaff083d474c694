//! Dividing a GPU's memory, and sizing the host's behind it.

use crate::free_memory::Free;
use crate::sizing::{Margin, Needs, default_bytes};

/// cuBLAS and the loaded kernels take their part of this too.
pub(crate) const GPU_MARGIN: Margin = (8, 1 << 30);
/// The host memory that a model needs beyond what is kept there, for four of the largest blocks to pass through.
const STAGING_BYTES: u64 = 512 << 20;

/// What Offramp takes of a GPU's `free_bytes` when no size is given: all but an eighth or 1 GiB,
/// whichever is more, and at least a quarter.
pub fn default_gpu_memory_bytes(free_bytes: u64) -> u64 {
    default_bytes(free_bytes, GPU_MARGIN)
}

/// What is `free` once a sequence has its `bytes`. One that cannot fit leaves the weights a quarter.
pub(crate) fn beside_sequence(free: Free, bytes: u64) -> Free {
    if bytes == 0 {
        return free;
    }
    Free {
        bytes: free.bytes - bytes.min(free.bytes / 4 * 3),
        source: free.source + " beside the sequence's keys, values and activations",
    }
}

/// How far ahead a plan copies. A copy takes microseconds, so it takes many in the queue to cover one wake-up.
pub(crate) fn lookahead_bytes(budget_bytes: u64) -> u64 {
    (budget_bytes / 16).clamp(4 << 20, 128 << 20)
}

/// What a model can use of host memory behind a GPU's budget. Its embedding is looked up there.
pub(crate) fn needs_in_host(needs: Needs, budget_bytes: u64, embedding_bytes: u64) -> Needs {
    let streamed = needs.resident_bytes - budget_bytes;
    let staging = STAGING_BYTES.min(needs.resident_bytes);
    // What makes way for the GPU's pool of blocks is kept in the host too.
    let pool = budget_bytes.min(STAGING_BYTES.max(8 * lookahead_bytes(budget_bytes)));
    let kept = if streamed > 0 { streamed + pool } else { 0 };
    Needs { resident_bytes: kept + staging + embedding_bytes, ..needs }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sizing::resolve;

    const GIB: u64 = 1 << 30;

    #[test]
    fn a_default_budget_leaves_the_sequence_and_the_margin_free() {
        let needs = Needs { weight_bytes: 140 * GIB, smallest_bytes: 1, resident_bytes: 140 * GIB };
        for (sequence, wanted) in [(0, 70), (16, 56), (56, 21), (500, 17)] {
            let free = Free { bytes: 80 * GIB, source: "on cuda:0".into() };
            let free = beside_sequence(free, sequence * GIB);
            let (budget, _) = resolve(None, Some(needs), Some(free), GPU_MARGIN).unwrap();
            assert_eq!(budget / GIB, wanted);
        }
    }

    #[test]
    fn the_host_has_room_for_what_streams_and_for_the_embedding() {
        let needs = Needs { weight_bytes: 16 * GIB, smallest_bytes: 1, resident_bytes: 16 * GIB };
        let in_host = |budget| needs_in_host(needs, budget, GIB).resident_bytes;
        assert_eq!(in_host(16 * GIB), GIB + STAGING_BYTES);
        assert_eq!(in_host(4 * GIB), 14 * GIB + STAGING_BYTES);
    }
}
