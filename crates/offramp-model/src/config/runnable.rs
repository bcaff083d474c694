//! Whether the decoder can run a configuration, and with what.

use super::llama::Llama;
use crate::fields::Fields;
use crate::{Error, Hyperparameters, Rope};

pub(super) const RUNNABLE: [&str; 3] = ["llama", "qwen2", "qwen3"];

pub(super) fn other_architecture(name: &str) -> Error {
    let known = RUNNABLE.join(", ");
    Error::unsupported(format_args!("the architecture {name:?} is not supported, only {known}"))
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
}
