//! Which tensors each architecture has. Defaults are those of transformers.

use serde_json::{Map, Value};

use super::{Part, Role, Shape, bad};
use crate::Error;

const LLAMA_LIKE: [&str; 8] =
    ["llama", "mistral", "mixtral", "phi3", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe"];
const MAX_LAYERS: u64 = 1024;

pub(super) struct Config {
    architecture: String,
    fields: Map<String, Value>,
}

/// The parts so far, and the prefix of the next ones' names.
#[derive(Default)]
struct Parts {
    list: Vec<Part>,
    prefix: String,
}

impl Parts {
    fn add(&mut self, name: &str, dimensions: &[u64], role: Role) {
        let parameters = dimensions.iter().copied().fold(1, u64::saturating_mul);
        self.list.push(Part { name: format!("{}{name}", self.prefix), parameters, role });
    }

    fn dense(&mut self, name: &str, dimensions: &[u64]) {
        self.add(name, dimensions, Role::Dense);
    }

    fn linear(&mut self, name: &str, outputs: u64, inputs: u64, has_bias: bool) {
        self.dense(name, &[outputs, inputs.saturating_add(has_bias.into())]);
    }

    fn attention(&mut self) {
        self.add("attention", &[0], Role::Attention);
    }

    fn gated_mlp(&mut self, hidden: u64, inner: u64, has_bias: bool) {
        self.linear("gate_proj", inner, hidden, has_bias);
        self.linear("up_proj", inner, hidden, has_bias);
        self.linear("down_proj", hidden, inner, has_bias);
    }

    fn start_layer(&mut self, index: u64) {
        self.prefix = format!("layers.{index}.");
    }

    /// A tied table is read whole, as the head.
    fn tables(&mut self, dimensions: [u64; 2], tied: bool) {
        self.dense("lm_head", &dimensions);
        if !tied {
            self.add("embed_tokens", &dimensions, Role::Lookup);
        }
    }
}

impl Config {
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        let fields: Map<_, _> =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(bad)?;
        let architecture = fields.get("model_type").and_then(Value::as_str);
        let architecture = architecture.ok_or_else(|| bad("it names no model_type"))?.to_owned();
        Ok(Self { architecture, fields })
    }

    pub(super) fn is_tied(&self) -> bool {
        let by_default = ["gpt2", "opt"].contains(&self.architecture.as_str());
        self.flag("tie_word_embeddings").unwrap_or(by_default)
    }

    pub(super) fn bits_per_weight(&self) -> Result<f64, Error> {
        if self.get("quantization_config").is_some() {
            return Err(bad("it is quantized, so its size needs the weights or the bits a weight"));
        }
        match self.get("dtype").or(self.get("torch_dtype")).map(|name| (name, name.as_str())) {
            None | Some((_, Some("float32"))) => Ok(32.0),
            Some((_, Some("bfloat16" | "float16"))) => Ok(16.0),
            Some((name, _)) => Err(bad(format!("the dtype {name} needs the bits a weight"))),
        }
    }

    /// Everything but the weights' bytes.
    pub(super) fn shape(&self) -> Result<Shape, Error> {
        let mut parts = Parts::default();
        let (layers, kv_values) = match self.architecture.as_str() {
            "gpt2" => self.gpt2(&mut parts)?,
            "opt" => self.opt(&mut parts)?,
            name if LLAMA_LIKE.contains(&name) => self.llama(&mut parts)?,
            name => {
                let known = LLAMA_LIKE.join(", ");
                return Err(bad(format!(
                    "the architecture {name:?} is not supported, only {known}, gpt2 and opt"
                )));
            }
        };
        let heads =
            self.optional("num_attention_heads")?.zip(self.optional("num_key_value_heads")?);
        let slides = ["mistral", "mixtral", "phi3"].contains(&self.architecture.as_str());
        Ok(Shape {
            architecture: self.architecture.clone(),
            layers: layers as u32,
            parts: parts.list,
            kv_values,
            queries_per_key: heads.map_or(1.0, |(all, keys)| all as f64 / keys as f64),
            window: if slides { self.optional("sliding_window")? } else { None },
            longest_context: self
                .optional("max_position_embeddings")?
                .or(self.optional("n_positions")?),
            weight_bytes: 0,
        })
    }

    /// Returns the layers, and the keys and values of one token in one of them.
    fn llama(&self, parts: &mut Parts) -> Result<(u64, u64), Error> {
        let kind = self.architecture.as_str();
        let (layers, hidden) = (self.layers("num_hidden_layers")?, self.size("hidden_size")?);
        let heads = self.size("num_attention_heads")?;
        let head = if kind == "qwen3" { 128 } else { (hidden / heads).max(1) };
        let head = self.optional("head_dim")?.unwrap_or(head);
        let (queries, keys) =
            (heads * head, self.optional("num_key_value_heads")?.unwrap_or(heads) * head);
        let is_qwen2 = kind.starts_with("qwen2");
        let output_bias = self.flag("attention_bias") == Some(true) && !is_qwen2;
        let input_bias = output_bias || is_qwen2 && self.flag("qkv_bias") != Some(false);
        for layer in 0..layers {
            parts.start_layer(layer);
            parts.dense("input_layernorm", &[hidden]);
            parts.linear("q_proj", queries, hidden, input_bias);
            parts.linear("k_proj", keys, hidden, input_bias);
            parts.linear("v_proj", keys, hidden, input_bias);
            if kind.starts_with("qwen3") {
                parts.dense("qk_norm", &[2, head]);
            }
            parts.attention();
            parts.linear("o_proj", hidden, queries, output_bias);
            parts.dense("post_attention_layernorm", &[hidden]);
            if self.has_experts(layer)? {
                self.experts(parts, hidden)?;
            } else {
                let has_bias = self.flag("mlp_bias") == Some(true) && kind == "llama";
                parts.gated_mlp(hidden, self.size("intermediate_size")?, has_bias);
            }
        }
        parts.prefix.clear();
        parts.dense("norm", &[hidden]);
        parts.tables([self.size("vocab_size")?, hidden], self.is_tied());
        Ok((layers, keys.saturating_mul(2)))
    }

    fn has_experts(&self, layer: u64) -> Result<bool, Error> {
        let dense_layers = self.get("mlp_only_layers").and_then(Value::as_array);
        Ok(self.architecture == "mixtral"
            || self.architecture.ends_with("_moe")
                && (layer + 1).is_multiple_of(self.optional("decoder_sparse_step")?.unwrap_or(1))
                && !dense_layers.is_some_and(|layers| layers.contains(&layer.into())))
    }

    fn experts(&self, parts: &mut Parts, hidden: u64) -> Result<(), Error> {
        let is_mixtral = self.architecture == "mixtral";
        let count =
            self.optional("num_local_experts")?.map_or_else(|| self.size("num_experts"), Ok)?;
        let active = self.size("num_experts_per_tok")?;
        if active > count {
            return Err(bad(format!("num_experts_per_tok is {active}, of only {count} experts")));
        }
        let inner =
            self.size(if is_mixtral { "intermediate_size" } else { "moe_intermediate_size" })?;
        parts.dense("router", &[count, hidden]);
        parts.add("experts", &[count, 3, inner, hidden], Role::Experts { count, active });
        if self.architecture == "qwen2_moe" {
            parts.gated_mlp(hidden, self.size("shared_expert_intermediate_size")?, false);
            parts.dense("shared_expert_gate", &[hidden]);
        }
        Ok(())
    }

    fn gpt2(&self, parts: &mut Parts) -> Result<(u64, u64), Error> {
        let (layers, hidden) = (self.layers("n_layer")?, self.size("n_embd")?);
        let inner = self.optional("n_inner")?.unwrap_or(4 * hidden);
        classic_layers(parts, layers, [hidden, inner], true);
        parts.dense("norm", &[2, hidden]);
        parts.add("embed_positions", &[self.size("n_positions")?, hidden], Role::Lookup);
        parts.tables([self.size("vocab_size")?, hidden], self.is_tied());
        Ok((layers, 2 * hidden))
    }

    fn opt(&self, parts: &mut Parts) -> Result<(u64, u64), Error> {
        let (layers, hidden) = (self.layers("num_hidden_layers")?, self.size("hidden_size")?);
        let has_bias = self.flag("enable_bias") != Some(false);
        classic_layers(parts, layers, [hidden, self.size("ffn_dim")?], has_bias);
        if self.flag("do_layer_norm_before") != Some(false)
            && self.flag("_remove_final_layer_norm") != Some(true)
        {
            parts.dense("norm", &[2, hidden]);
        }
        let word = self.optional("word_embed_proj_dim")?.unwrap_or(hidden);
        if word != hidden {
            parts.dense("project_in_and_out", &[2, word, hidden]);
        }
        // OPT's positions start at 2.
        let positions = self.size("max_position_embeddings")? + 2;
        parts.add("embed_positions", &[positions, hidden], Role::Lookup);
        parts.tables([self.size("vocab_size")?, word], self.is_tied());
        Ok((layers, 2 * hidden))
    }

    fn get(&self, field: &str) -> Option<&Value> {
        self.fields.get(field).filter(|value| !value.is_null())
    }

    fn flag(&self, field: &str) -> Option<bool> {
        self.get(field)?.as_bool()
    }

    /// Any two of these multiply without overflow.
    fn optional(&self, field: &str) -> Result<Option<u64>, Error> {
        let size = self.get(field).map(|value| {
            value.as_u64().filter(|size| (1..1 << 32).contains(size)).ok_or_else(|| {
                bad(format!("{field} must be a whole number from 1 to {}", u32::MAX))
            })
        });
        size.transpose()
    }

    fn size(&self, field: &str) -> Result<u64, Error> {
        self.optional(field)?.ok_or_else(|| bad(format!("{field} is missing")))
    }

    fn layers(&self, field: &str) -> Result<u64, Error> {
        Some(self.size(field)?)
            .filter(|&layers| layers <= MAX_LAYERS)
            .ok_or_else(|| bad(format!("{field} is above the limit of {MAX_LAYERS}")))
    }
}

/// Layers with LayerNorm, as many key heads as query heads, and an MLP of two matrices.
fn classic_layers(parts: &mut Parts, layers: u64, [hidden, inner]: [u64; 2], has_bias: bool) {
    for layer in 0..layers {
        parts.start_layer(layer);
        parts.dense("attention_norm", &[2, hidden]);
        parts.linear("qkv_proj", 3 * hidden, hidden, has_bias);
        parts.attention();
        parts.linear("o_proj", hidden, hidden, has_bias);
        parts.dense("mlp_norm", &[2, hidden]);
        parts.linear("up_proj", inner, hidden, has_bias);
        parts.linear("down_proj", hidden, inner, has_bias);
    }
    parts.prefix.clear();
}
