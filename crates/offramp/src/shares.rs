//! Dividing memory between weights, keys and values, activations and the rest of the process.

use bytesize::ByteSize;

use crate::sizing::Needs;
use crate::{Error, ErrorKind};

const MIB: u64 = 1 << 20;
/// What is taken after the process is measured, whatever the model: the engines' threads and rings,
/// the pages of system libraries, and the gaps between small allocations.
const OVERHEAD_BYTES: u64 = 4 * MIB;
/// The part of a compute thread's stack that is touched, and malloc's cache for it.
const THREAD_BYTES: u64 = 64 << 10;
/// What the scheduler takes for each block of weights while it plans or records.
const RECORD_BYTES: u64 = 4 << 10;
/// A process that is started again measures a little differently.
const SLACK_BYTES: u64 = MIB;
/// The fewest tokens in a pass, and the step in which their number rises.
const PASS_STEP: u64 = 16;

/// What a sequence takes beside the weights. Without a model it is all zero.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sequence {
    pub(crate) kv_bytes: u64,
    pub(crate) smallest_kv_bytes: u64,
    pub(crate) most_tokens_per_pass: u64,
    pub(crate) pass_bytes_per_token: u64,
    pub(crate) other_bytes: u64,
}

/// A limit on the process, and what has to fit in it.
pub(crate) struct Limit<'a> {
    pub(crate) bytes: u64,
    /// What the process has, and what its caller will still take.
    pub(crate) taken_bytes: u64,
    pub(crate) peak_bytes: u64,
    /// What the machine can still give.
    pub(crate) usable_bytes: u64,
    pub(crate) threads: u64,
    /// The least and the most that the weights' budget may be.
    pub(crate) budget: [u64; 2],
    /// About how many blocks the weights are split into under a budget.
    pub(crate) blocks: &'a dyn Fn(u64) -> u64,
    pub(crate) sequence: Sequence,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shares {
    pub(crate) budget_bytes: u64,
    /// Zero leaves keys and values on the heap.
    pub(crate) kv_bytes: u64,
    /// Zero leaves the decoder's default.
    pub(crate) tokens_per_pass: usize,
}

impl Shares {
    pub(crate) fn of_weights(budget_bytes: u64) -> Self {
        Self { budget_bytes, kv_bytes: 0, tokens_per_pass: 0 }
    }

    /// Divides the `bytes` of a default budget. Keys and values that fit stay on the heap.
    pub(crate) fn of_default(bytes: u64, needs: Needs, sequence: Sequence) -> Self {
        let Sequence { kv_bytes, smallest_kv_bytes, .. } = sequence;
        let activations = sequence.most_tokens_per_pass * sequence.pass_bytes_per_token;
        let bytes = bytes - activations.saturating_add(sequence.other_bytes).min(bytes / 2);
        let [weights, kv] = divide(bytes, [needs.resident_bytes, kv_bytes]);
        let spills = kv.max(smallest_kv_bytes) < kv_bytes;
        Self {
            kv_bytes: if spills { kv.max(smallest_kv_bytes) } else { 0 },
            ..Self::of_weights(weights.max(needs.smallest_bytes))
        }
    }

    /// The part of a note that is about keys and values.
    pub(crate) fn kv_in_words(&self, sequence: Sequence) -> String {
        let all = ByteSize(sequence.kv_bytes);
        match (1..sequence.kv_bytes).contains(&self.kv_bytes) {
            true => format!(
                "{} for up to {all} of keys and values, whose rest spills",
                ByteSize(self.kv_bytes)
            ),
            false => format!("{all} for keys and values"),
        }
    }
}

impl Limit<'_> {
    /// The budget below which smaller blocks cost more in records than they save.
    pub(crate) fn least_budget(needs: Needs) -> u64 {
        let best = (8 * RECORD_BYTES).saturating_mul(needs.weight_bytes).isqrt();
        best.max(needs.smallest_bytes).min(needs.resident_bytes)
    }

    pub(crate) fn shares(&self) -> Result<Shares, Error> {
        let Self { budget: [least, most], sequence, .. } = *self;
        let records = |budget| (self.blocks)(budget) * RECORD_BYTES;
        let Sequence { smallest_kv_bytes, pass_bytes_per_token, .. } = sequence;
        let to_take = [
            OVERHEAD_BYTES + self.threads * THREAD_BYTES,
            least,
            records(least),
            smallest_kv_bytes,
            PASS_STEP * pass_bytes_per_token,
            sequence.other_bytes,
        ];
        let to_take = to_take.into_iter().fold(0, u64::saturating_add);
        let needed = self.taken_bytes.saturating_add(to_take);
        if self.bytes < needed.max(self.peak_bytes) {
            return Err(self.refusal(needed));
        }
        let spare = (self.bytes - needed).min(self.usable_bytes.saturating_sub(to_take));

        // Every pass of a prompt reads all that is not resident, so longer ones are worth a third.
        let steps = spare / 3 / (PASS_STEP * pass_bytes_per_token).max(1);
        let tokens = (PASS_STEP * (1 + steps)).min(sequence.most_tokens_per_pass);
        let spare = spare - tokens.saturating_sub(PASS_STEP) * pass_bytes_per_token;
        let [weights, kv] = divide(spare, [most - least, sequence.kv_bytes - smallest_kv_bytes]);
        // A larger budget has fewer blocks.
        let saved = records(least) - records(least + weights);
        Ok(Shares {
            budget_bytes: most.min(least + weights + saved),
            kv_bytes: smallest_kv_bytes + kv,
            tokens_per_pass: tokens as usize,
        })
    }

    fn refusal(&self, needed: u64) -> Error {
        let cause = match self.peak_bytes > needed {
            true => format!("has already had {} resident", ByteSize(self.peak_bytes)),
            false => format!(
                "takes {} itself, and {} more for the least budget and the sequence",
                ByteSize(self.taken_bytes),
                ByteSize(needed - self.taken_bytes)
            ),
        };
        // A peak depends on where malloc happened to put things.
        let smallest =
            needed.max(self.peak_bytes + self.peak_bytes / 32).saturating_add(SLACK_BYTES);
        let (limit, smallest) = (self.bytes, smallest - smallest % (SLACK_BYTES / 16));
        Error::new(
            ErrorKind::BudgetTooSmall,
            format_args!(
                "a memory limit of {limit} bytes is too small for this process, which {cause}: the smallest that works is {smallest} bytes"
            ),
        )
    }
}

/// Divides `bytes` between weights and keys and values, each up to what it wants.
///
/// A byte of either saves one read a token. Keys and values that spill are written too, but their
/// room is idle until the sequence has grown, so they come first only if all of them then fit.
fn divide(bytes: u64, [weights, kv]: [u64; 2]) -> [u64; 2] {
    let weights = weights.min(bytes - if kv <= bytes / 4 * 3 { kv } else { bytes / 2 });
    [weights, kv.min(bytes - weights)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_stay_within_any_limit_and_a_refusal_names_one_that_works() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for _ in 0..5000 {
            let mut size = |bits: u32| 1 + (rng.u64(..1 << bits) >> rng.u32(..12));
            let (weights, least, smallest_kv_bytes) = (size(34), size(24), size(21));
            let sequence = Sequence {
                kv_bytes: smallest_kv_bytes + size(33),
                smallest_kv_bytes,
                most_tokens_per_pass: size(9),
                pass_bytes_per_token: size(18),
                other_bytes: size(24),
            };
            let mut limit = Limit {
                bytes: size(34),
                taken_bytes: size(28),
                peak_bytes: size(28),
                usable_bytes: size(38),
                threads: size(8),
                budget: [least, least + weights],
                blocks: &|budget| weights / (budget / 8).clamp(64 << 10, 2 << 20),
                sequence,
            };
            let shares = limit.shares().unwrap_or_else(|refusal| {
                let smallest = refusal.to_string().rsplit(' ').nth(1).unwrap().parse().unwrap();
                assert!(smallest > limit.bytes);
                limit.bytes = smallest;
                limit.shares().unwrap()
            });
            let Shares { budget_bytes, kv_bytes, tokens_per_pass } = shares;
            let used = limit.taken_bytes
                + OVERHEAD_BYTES
                + budget_bytes
                + (limit.blocks)(budget_bytes) * RECORD_BYTES
                + kv_bytes
                + tokens_per_pass as u64 * sequence.pass_bytes_per_token
                + sequence.other_bytes;
            assert!(used.max(limit.peak_bytes) <= limit.bytes && tokens_per_pass > 0);
            assert!((least..=least + weights).contains(&budget_bytes));
            assert!((smallest_kv_bytes..=sequence.kv_bytes).contains(&kv_bytes));
        }
    }

    #[test]
    fn a_default_budget_leaves_room_for_keys_and_values_or_spills_them() {
        let needs = Needs { weight_bytes: 600, smallest_bytes: 1, resident_bytes: 600 };
        for (kv_bytes, wanted) in [(300, [600, 0]), (700, [300, 0]), (5000, [500, 500])] {
            let sequence = Sequence { kv_bytes, other_bytes: 24, ..Sequence::default() };
            let shares = Shares::of_default(1024, needs, sequence);
            assert_eq!([shares.budget_bytes, shares.kv_bytes], wanted);
        }
    }
}
