//! What running a sequence takes beside the weights.

use offramp_model::Hyperparameters;
use offramp_transfer::ALIGNMENT;

use super::activations::{elements_per_token, widest};
use super::device_attention::{MAX_SCORES, room_for};
use super::pages::{MIN_PAGES, PAGE_TOKENS};
use super::{Config, Decoder};

/// The scheduler's records of a page and ours, with the slack of lists that grow by doubling.
const RECORD_BYTES: u64 = 768;
/// A pass's logits, those of the pass before, and what a sampler makes of them.
const LOGIT_COPIES: usize = 8;
/// A token's id as the caller, the context and a sampler keep it, its time and its text.
const TOKEN_BYTES: u64 = 64;

/// candle gives each result a tensor of its own, of which a layer has this many at once.
const DEVICE_COPIES: usize = 8;
/// A score as it is multiplied, widened, masked and normalised.
const SCORE_BYTES: u64 = 16;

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
        let (inner, vocabulary) =
            (self.rows_of("gate_proj.weight"), self.rows_of("embed_tokens.weight"));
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

    /// The most that such a sequence takes on a GPU, with `element_bytes` for each number: its keys
    /// and values with their room to grow, a pass's activations, and attention's scores.
    pub fn sequence_device_bytes(&self, tokens: usize, element_bytes: u64) -> u64 {
        let config @ Hyperparameters { layers, heads, kv_heads, head_size, .. } =
            self.hyperparameters;
        let tokens = tokens.min(1 << 34);
        let pass = tokens.min(Decoder::MAX_TOKENS_PER_PASS);
        // A list that grows is there three times for a moment.
        let lists = ((2 * layers + 2) * kv_heads * head_size) as u64;
        let activations = DEVICE_COPIES * pass * widest(&config, self.rows_of("gate_proj.weight"));
        let numbers =
            lists.saturating_mul(room_for(tokens) as u64).saturating_add(activations as u64);
        let scores = (heads as u64).saturating_mul(tokens as u64);
        let scores = scores.saturating_mul(pass as u64).min(scores.max(MAX_SCORES as u64));
        numbers.saturating_mul(element_bytes).saturating_add(scores.saturating_mul(SCORE_BYTES))
    }

    fn rows_of(&self, name: &str) -> usize {
        let part = self.description.parts().iter().find(|part| part.name.ends_with(name));
        part.map_or(0, |part| part.shape[0] as usize)
    }
}
