//! What the embedded decoder needs to know, and what it cannot do.

use crate::{Error, Rope};

/// The settings of a model that Offramp's own decoder computes as transformers does.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Hyperparameters {
    /// The width of a token between layers.
    pub hidden: usize,
    /// The layers.
    pub layers: usize,
    /// The query heads, a multiple of `kv_heads`.
    pub heads: usize,
    /// The key-value heads.
    pub kv_heads: usize,
    /// The width of a head, which is even.
    pub head_size: usize,
    /// What a norm adds to the mean square.
    pub norm_epsilon: f32,
    /// The rotary position embedding.
    pub rope: Rope,
    /// Whether the configuration ties the head to the embedding. A stored head that differs still wins.
    pub tied: bool,
    /// Whether queries, keys and values have biases.
    pub qkv_bias: bool,
    /// Whether attention's output has one.
    pub output_bias: bool,
    /// Whether the MLP's matrices have them.
    pub mlp_bias: bool,
    /// Whether each head's queries and keys are normalised.
    pub head_norms: bool,
    pub(crate) window: Option<(&'static str, u64)>,
}

impl Hyperparameters {
    /// The most tokens of a prompt that the decoder runs in one pass.
    pub const MAX_TOKENS_PER_PASS: usize = 512;

    /// Refuses a sequence of so many tokens that a layer's window would hide one.
    ///
    /// Up to that length, attention in a window is the same as the full attention of the decoder.
    pub fn check_length(&self, tokens: usize) -> Result<(), Error> {
        match self.window {
            Some((field, most)) if tokens as u64 > most => Err(Error::unsupported(format_args!(
                "sliding-window attention is not supported, so this model runs only up to its {field} of {most} tokens, and not {tokens}"
            ))),
            _ => Ok(()),
        }
    }
}
