//! What running a sequence on the CPU takes beside the weights.

use offramp_model::Hyperparameters;
use offramp_transfer::ALIGNMENT;

use super::Config;
use super::on_cpu::elements_per_token;
use super::pages::{MIN_PAGES, PAGE_TOKENS};

/// The scheduler's records of a page and ours, with the slack of lists that grow by doubling.
const RECORD_BYTES: u64 = 768;
/// A pass's logits, those of the pass before, and what a sampler makes of them.
const LOGIT_COPIES: usize = 8;
/// A token's id as the caller, the context and a sampler keep it, its time and its text.
const TOKEN_BYTES: u64 = 64;

/// The most memory that one sequence takes on the CPU beside the weights, with its keys and values
/// [in a runtime](super::Decoder::with_kv_in).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SequenceFootprint {
    /// The room in which none of its keys and values spill.
    pub kv_bytes: u64,
    /// The least room for them in which pages have their full length.
    pub smallest_kv_bytes: u64,
    /// The activations of each token of [a pass](super::Decoder::with_tokens_per_pass).
    pub pass_bytes_per_token: u64,
    /// Logits, sampling, one token's attention scores, and the records of the pages.
    pub other_bytes: u64,
}

impl Config {
    /// What a sequence of `tokens` takes, its prompt included.
    pub fn sequence_footprint(&self, tokens: usize) -> SequenceFootprint {
        let Hyperparameters { layers, heads, kv_heads, head_size, .. } = self.hyperparameters;
        let rows = |name: &str| {
            let part = self.description.parts().iter().find(|part| part.name.ends_with(name));
            part.map_or(0, |part| part.shape[0] as usize)
        };
        let (inner, vocabulary) = (rows("gate_proj.weight"), rows("embed_tokens.weight"));
        let per_token = elements_per_token(&self.hyperparameters, inner);

        // No machine has room for more, and the products below cannot overflow.
        let tokens = tokens.min(1 << 34) as u64;
        let page_bytes = ((4 * PAGE_TOKENS * head_size) as u64).next_multiple_of(ALIGNMENT);
        let pages =
            tokens.div_ceil(PAGE_TOKENS as u64).saturating_mul((2 * layers * kv_heads) as u64);
        let scores = ((heads / kv_heads) as u64).saturating_mul(4 * (tokens + PAGE_TOKENS as u64));
        let others = [
            (4 * LOGIT_COPIES * vocabulary) as u64,
            scores,
            pages.saturating_mul(RECORD_BYTES),
            tokens * TOKEN_BYTES,
        ];
        SequenceFootprint {
            kv_bytes: pages.max(MIN_PAGES as u64).saturating_mul(page_bytes),
            smallest_kv_bytes: MIN_PAGES as u64 * page_bytes,
            pass_bytes_per_token: 4 * per_token as u64,
            other_bytes: others.into_iter().fold(0, u64::saturating_add),
        }
    }
}
