//! GPT-2 and OPT: LayerNorm, learned positions, a key for each query, and an MLP of two matrices.

use super::Parts;
use crate::fields::Fields;
use crate::part::layer_count;
use crate::{Error, Role};

pub(super) const FAMILIES: [&str; 2] = ["gpt2", "opt"];

/// Returns the layers and the positions.
pub(super) fn list(
    architecture: &str,
    fields: &Fields,
    tied: bool,
    parts: &mut Parts,
) -> Result<(u64, u64), Error> {
    let is_opt = architecture == "opt";
    let [layers, hidden, positions] = match is_opt {
        true => ["num_hidden_layers", "hidden_size", "max_position_embeddings"],
        false => ["n_layer", "n_embd", "n_positions"],
    };
    let layers = layer_count(layers, fields.size(layers)?)?;
    let (hidden, positions) = (fields.size(hidden)?, fields.size(positions)?);
    let inner = match is_opt {
        true => fields.size("ffn_dim")?,
        false => fields.optional_size("n_inner")?.unwrap_or(4 * hidden),
    };
    let opt_flag = |field, default| {
        Ok::<_, Error>(if is_opt { fields.flag(field, default)? } else { default })
    };
    let has_bias = opt_flag("enable_bias", true)?;
    let has_norms = opt_flag("layer_norm_elementwise_affine", true)?;
    let norm = |parts: &mut Parts, name: &str| {
        if has_norms {
            parts.layer(name, &[hidden], true);
        }
    };
    for layer in 0..layers {
        parts.prefix = format!("layers.{layer}.");
        norm(parts, "attention_norm");
        parts.layer("qkv_proj", &[3 * hidden, hidden], has_bias);
        let attention = Role::Attention { kv_values: 2 * hidden, queries_per_key: 1, window: None };
        parts.add("attention", &[0], attention);
        parts.layer("o_proj", &[hidden, hidden], has_bias);
        norm(parts, "mlp_norm");
        parts.layer("up_proj", &[inner, hidden], has_bias);
        parts.layer("down_proj", &[hidden, inner], has_bias);
    }
    parts.prefix.clear();
    if opt_flag("do_layer_norm_before", true)? && !opt_flag("_remove_final_layer_norm", false)? {
        norm(parts, "norm");
    }
    let word = fields.optional_size("word_embed_proj_dim")?.filter(|_| is_opt).unwrap_or(hidden);
    if word != hidden {
        parts.add("project_in_and_out", &[2, word, hidden], Role::Dense);
    }
    // OPT's positions start at 2.
    parts.add("embed_positions", &[positions + 2 * u64::from(is_opt), hidden], Role::Lookup);
    parts.tables([fields.size("vocab_size")?, word], tied);
    Ok((layers, positions))
}
