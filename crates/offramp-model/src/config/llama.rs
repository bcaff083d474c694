//! Llama, and the architectures that differ from it in a few fields.

use super::Parts;
use crate::fields::Fields;
use crate::part::layer_count;
use crate::{Error, Role};

/// An architecture, with transformers' values for fields that its file leaves out.
pub(super) struct Family {
    pub(super) name: &'static str,
    kv_heads: Option<u64>,
    longest_context: u64,
    window: Option<u64>,
}

pub(super) const FAMILIES: [Family; 8] = [
    Family { name: "llama", kv_heads: None, longest_context: 2048, window: None },
    Family { name: "mistral", kv_heads: Some(8), longest_context: 131_072, window: Some(4096) },
    Family { name: "mixtral", kv_heads: Some(8), longest_context: 131_072, window: None },
    Family { name: "phi3", kv_heads: None, longest_context: 4096, window: None },
    Family { name: "qwen2", kv_heads: Some(32), longest_context: 32_768, window: Some(4096) },
    Family { name: "qwen2_moe", kv_heads: Some(16), longest_context: 32_768, window: Some(4096) },
    Family { name: "qwen3", kv_heads: Some(32), longest_context: 32_768, window: Some(4096) },
    Family { name: "qwen3_moe", kv_heads: Some(4), longest_context: 32_768, window: Some(4096) },
];
const DEFAULT_MAX_WINDOW_LAYERS: u64 = 28;

impl Family {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.name == name)
    }
}

/// A layer's limit on how far back it looks, and the field that sets it.
pub(super) type Window = (&'static str, u64);

pub(super) struct Llama {
    pub(super) name: &'static str,
    pub(super) layers: u64,
    pub(super) vocabulary: u64,
    pub(super) hidden: u64,
    pub(super) heads: u64,
    pub(super) kv_heads: u64,
    pub(super) head_size: u64,
    pub(super) longest_context: u64,
    pub(super) qkv_bias: bool,
    pub(super) output_bias: bool,
    pub(super) mlp_bias: bool,
    pub(super) head_norms: bool,
    /// For each layer.
    pub(super) windows: Vec<Option<Window>>,
}

impl Llama {
    pub(super) fn read(family: &Family, fields: &Fields) -> Result<Self, Error> {
        let name = family.name;
        let (vocabulary, hidden) = (fields.size("vocab_size")?, fields.size("hidden_size")?);
        let layers = layer_count("num_hidden_layers", fields.size("num_hidden_layers")?)?;
        let heads = fields.size("num_attention_heads")?;
        let kv_heads = match fields.0.contains_key("num_key_value_heads") {
            true => fields.optional_size("num_key_value_heads")?,
            false => family.kv_heads.filter(|&usual| heads.is_multiple_of(usual)),
        };
        let usual_size = if name == "qwen3" { 128 } else { (hidden / heads).max(1) };
        let output_bias = matches!(name, "llama" | "qwen3" | "qwen3_moe")
            && fields.flag("attention_bias", false)?;
        Ok(Self {
            name,
            layers,
            vocabulary,
            hidden,
            heads,
            kv_heads: kv_heads.unwrap_or(heads),
            head_size: fields.optional_size("head_dim")?.unwrap_or(usual_size),
            longest_context: (fields.optional_size("max_position_embeddings")?)
                .unwrap_or(family.longest_context),
            qkv_bias: match name {
                "qwen2" => true,
                "qwen2_moe" => fields.flag("qkv_bias", true)?,
                _ => output_bias,
            },
            output_bias,
            mlp_bias: name == "llama" && fields.flag("mlp_bias", false)?,
            head_norms: name.starts_with("qwen3"),
            windows: windows(family, fields, layers)?,
        })
    }

    pub(super) fn list(&self, fields: &Fields, tied: bool, parts: &mut Parts) -> Result<(), Error> {
        let &Self { hidden, head_size, qkv_bias, .. } = self;
        let (queries, keys) = (self.heads * head_size, self.kv_heads * head_size);
        for (layer, window) in (0..).zip(&self.windows) {
            parts.prefix = format!("model.layers.{layer}.");
            parts.layer("input_layernorm", &[hidden], false);
            parts.layer("self_attn.q_proj", &[queries, hidden], qkv_bias);
            parts.layer("self_attn.k_proj", &[keys, hidden], qkv_bias);
            parts.layer("self_attn.v_proj", &[keys, hidden], qkv_bias);
            if self.head_norms {
                parts.layer("self_attn.q_norm", &[head_size], false);
                parts.layer("self_attn.k_norm", &[head_size], false);
            }
            let attention = Role::Attention {
                kv_values: keys.saturating_mul(2),
                queries_per_key: self.heads.div_ceil(self.kv_heads),
                window: window.map(|(_, tokens)| tokens),
            };
            parts.add("self_attn", &[0], attention);
            parts.layer("self_attn.o_proj", &[hidden, queries], self.output_bias);
            parts.layer("post_attention_layernorm", &[hidden], false);
            match self.has_experts(fields, layer)? {
                true => self.list_experts(fields, parts)?,
                false => self.list_mlp("mlp", fields.size("intermediate_size")?, parts),
            }
        }
        parts.prefix.clear();
        parts.layer("model.norm", &[hidden], false);
        parts.tables([self.vocabulary, hidden], tied);
        Ok(())
    }

    fn list_mlp(&self, name: &str, inner: u64, parts: &mut Parts) {
        parts.layer(&format!("{name}.gate_proj"), &[inner, self.hidden], self.mlp_bias);
        parts.layer(&format!("{name}.up_proj"), &[inner, self.hidden], self.mlp_bias);
        parts.layer(&format!("{name}.down_proj"), &[self.hidden, inner], self.mlp_bias);
    }

    fn has_experts(&self, fields: &Fields, layer: u64) -> Result<bool, Error> {
        Ok(self.name == "mixtral"
            || self.name.ends_with("_moe")
                && (layer + 1)
                    .is_multiple_of(fields.optional_size("decoder_sparse_step")?.unwrap_or(1))
                && !fields.list("mlp_only_layers")?.is_some_and(|all| all.contains(&layer.into())))
    }

    fn list_experts(&self, fields: &Fields, parts: &mut Parts) -> Result<(), Error> {
        let count = fields.optional_size("num_local_experts")?;
        let count = count.map_or_else(|| fields.size("num_experts"), Ok)?;
        let role = Role::experts(count, fields.size("num_experts_per_tok")?)?;
        let inner = match self.name {
            "mixtral" => fields.size("intermediate_size")?,
            _ => fields.size("moe_intermediate_size")?,
        };
        parts.layer("mlp.gate", &[count, self.hidden], false);
        parts.add("mlp.experts", &[count, 3, inner, self.hidden], role);
        if self.name == "qwen2_moe" {
            let inner = fields.size("shared_expert_intermediate_size")?;
            self.list_mlp("mlp.shared_expert", inner, parts);
            parts.layer("mlp.shared_expert_gate", &[1, self.hidden], false);
        }
        Ok(())
    }
}

/// transformers' cache keeps to a window even where the architecture has no such field, as Llama's has not.
fn windows(family: &Family, fields: &Fields, layers: u64) -> Result<Vec<Option<Window>>, Error> {
    let is_qwen = family.name.starts_with("qwen");
    let sliding = match fields.0.contains_key("sliding_window") {
        _ if is_qwen && !fields.flag("use_sliding_window", false)? => None,
        true => fields.optional_size("sliding_window")?,
        false => family.window,
    };
    let sliding = sliding.map(|tokens| ("sliding_window", tokens));
    let chunked = fields.optional_size("attention_chunk_size")?;
    let chunked = chunked.map(|tokens| ("attention_chunk_size", tokens));

    let Some(types) = fields.list("layer_types")? else {
        let split = fields.count("max_window_layers")?.unwrap_or(DEFAULT_MAX_WINDOW_LAYERS);
        let window = |layer: u64| match family.name {
            "qwen2" | "qwen3" => sliding.filter(|_| layer >= split),
            "qwen2_moe" => sliding.filter(|_| layer.is_multiple_of(2) && layer < split),
            _ => sliding.or(chunked),
        };
        return Ok((0..layers).map(window).collect());
    };
    if types.len() as u64 != layers {
        let listed = types.len();
        return Err(Error::invalid(format!(
            "layer_types has {listed} entries for {layers} layers"
        )));
    }
    let window = |kind: &serde_json::Value| {
        let window = match kind.as_str() {
            Some("full_attention" | "attention") => return Ok(None),
            Some("sliding_attention") => sliding,
            Some("chunked_attention") => chunked,
            _ => return Err(Error::unsupported(format!("{kind} in layer_types is not supported"))),
        };
        let refusal = || Error::invalid(format!("layer_types has {kind}, and no window is in use"));
        window.map(Some).ok_or_else(refusal)
    };
    types.iter().map(window).collect()
}
