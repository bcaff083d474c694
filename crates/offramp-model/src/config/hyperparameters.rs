//! What the embedded decoder needs to know, and what it cannot do.

use super::Rope;
use super::llama::Llama;
use crate::Error;
use crate::fields::Fields;

pub(super) const RUNNABLE: [&str; 3] = ["llama", "qwen2", "qwen3"];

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
    window: Option<(&'static str, u64)>,
}

impl Hyperparameters {
    pub(super) fn new(model: &Llama, fields: &Fields, tied: bool) -> Result<Self, Error> {
        let &Llama { heads, kv_heads, head_size, .. } = model;
        if !RUNNABLE.contains(&model.name) {
            return Err(other_architecture(model.name));
        }
        if let Some(name) =
            fields.text("hidden_act")?.filter(|name| !["silu", "swish"].contains(name))
        {
            let message = format!("the hidden_act {name:?} is not supported, only silu");
            return Err(Error::unsupported(message));
        }
        if fields.0.contains_key("is_causal") && !fields.is_set("is_causal") {
            return Err(Error::unsupported(
                "is_causal is off, and only causal attention is supported",
            ));
        }
        let norm_epsilon = fields.number("rms_norm_eps")?.unwrap_or(1e-6);
        if norm_epsilon < 0.0 {
            return Err(Error::invalid("rms_norm_eps is negative"));
        }
        if !heads.is_multiple_of(kv_heads) || !head_size.is_multiple_of(2) {
            return Err(Error::invalid(format_args!(
                "{heads} heads of size {head_size} on {kv_heads} key-value heads: the size must be even, and the heads must divide"
            )));
        }
        Ok(Self {
            hidden: model.hidden as usize,
            layers: model.layers as usize,
            heads: heads as usize,
            kv_heads: kv_heads as usize,
            head_size: head_size as usize,
            norm_epsilon,
            rope: Rope::read(fields, model.longest_context)?,
            tied,
            qkv_bias: model.qkv_bias,
            output_bias: model.output_bias,
            mlp_bias: model.mlp_bias,
            head_norms: model.head_norms,
            window: model.windows.iter().flatten().copied().min_by_key(|&(_, tokens)| tokens),
        })
    }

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

pub(super) fn other_architecture(name: &str) -> Error {
    let known = RUNNABLE.join(", ");
    Error::unsupported(format_args!("the architecture {name:?} is not supported, only {known}"))
}
