//! `config.json`, in the spellings of transformers 4 and 5.

use std::num::NonZeroU32;
use std::path::Path;

use offramp_transfer::{Checkpoint, read_text};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::rope::{Rope, RopeOptions};
use super::{EMBEDDING, HEAD};
use crate::{Error, ErrorKind, Footprint};

const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// The shape of a Llama (2, 3.x, SmolLM), Qwen2 or Qwen3 model.
#[derive(Clone, Debug)]
pub struct Config {
    pub(super) vocabulary: usize,
    pub(super) hidden: usize,
    pub(super) intermediate: usize,
    pub(super) layers: usize,
    pub(super) heads: usize,
    pub(super) kv_heads: usize,
    pub(super) head_size: usize,
    pub(super) norm_epsilon: f32,
    pub(super) rope: Rope,
    pub(super) tied: bool,
    pub(super) qkv_bias: bool,
    pub(super) output_bias: bool,
    pub(super) mlp_bias: bool,
    pub(super) head_norms: bool,
    stop_ids: Vec<u32>,
}

#[derive(Deserialize)]
struct Kind {
    model_type: String,
}

#[derive(Deserialize)]
struct Fields {
    vocab_size: NonZeroU32,
    hidden_size: NonZeroU32,
    intermediate_size: NonZeroU32,
    num_hidden_layers: NonZeroU32,
    num_attention_heads: NonZeroU32,
    num_key_value_heads: Option<NonZeroU32>,
    head_dim: Option<NonZeroU32>,
    hidden_act: Option<String>,
    rms_norm_eps: Option<f32>,
    rope_theta: Option<f32>,
    partial_rotary_factor: Option<f32>,
    rope_scaling: Option<RopeOptions>,
    rope_parameters: Option<RopeOptions>,
    tie_word_embeddings: Option<bool>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    use_sliding_window: Option<bool>,
    quantization_config: Option<IgnoredAny>,
    eos_token_id: Option<TokenIds>,
}

#[derive(Deserialize)]
struct Generation {
    eos_token_id: Option<TokenIds>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "eos_token_id must be a token id or a list of them")]
enum TokenIds {
    One(u32),
    Many(Vec<u32>),
}

impl TokenIds {
    fn into_vec(self) -> Vec<u32> {
        match self {
            Self::One(id) => vec![id],
            Self::Many(ids) => ids,
        }
    }
}

impl Config {
    /// Reads `config.json` in `folder`, and the stop tokens of `generation_config.json` if it is
    /// there. Each may have up to 1 MiB.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let mut config = read(&folder.as_ref().join("config.json"), Self::from_json)?;
        let generation = folder.as_ref().join("generation_config.json");
        if generation.exists() {
            let ids = read(&generation, parse::<Generation>)?.eos_token_id;
            config.stop_ids.extend(ids.into_iter().flat_map(TokenIds::into_vec));
        }
        Ok(config)
    }

    /// Parses the text of a `config.json`.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        let unsupported = |what: String| Err(Error::new(ErrorKind::Unsupported, what));
        let family = parse::<Kind>(text)?.model_type;
        if !["llama", "qwen2", "qwen3"].contains(&family.as_str()) {
            return unsupported(format!(
                "the architecture {family:?} is not supported, only llama, qwen2 and qwen3"
            ));
        }
        let fields: Fields = parse(text)?;
        if let Some(activation) =
            fields.hidden_act.filter(|name| !["silu", "swish"].contains(&name.as_str()))
        {
            return unsupported(format!(
                "the activation {activation:?} is not supported, only silu"
            ));
        }
        if fields.use_sliding_window == Some(true) {
            return unsupported("sliding-window attention is not supported".into());
        }
        if fields.quantization_config.is_some() {
            return unsupported(
                "quantized weights are not supported, only F32, F16 and BF16".into(),
            );
        }
        let rope = fields.rope_scaling.or(fields.rope_parameters).unwrap_or_default();
        if fields
            .partial_rotary_factor
            .or(rope.partial_rotary_factor)
            .is_some_and(|share| share != 1.0)
        {
            return unsupported("a partial_rotary_factor other than 1 is not supported".into());
        }
        if fields.rms_norm_eps.is_some_and(|epsilon| epsilon < 0.0) {
            return Err(Error::new(ErrorKind::InvalidData, "rms_norm_eps is negative"));
        }
        let size = |size: NonZeroU32| size.get() as usize;
        let (hidden, heads) = (size(fields.hidden_size), size(fields.num_attention_heads));
        let kv_heads = fields.num_key_value_heads.map_or(heads, size);
        let head_size =
            fields.head_dim.map_or(if family == "qwen3" { 128 } else { hidden / heads }, size);
        if !heads.is_multiple_of(kv_heads) || head_size == 0 || !head_size.is_multiple_of(2) {
            let shape = format!("{heads} heads of size {head_size} on {kv_heads} key-value heads");
            return Err(Error::new(
                ErrorKind::InvalidData,
                format!("{shape}: the size must be even, and the heads must divide"),
            ));
        }
        let attention_bias = fields.attention_bias == Some(true) && family != "qwen2";
        Ok(Self {
            vocabulary: size(fields.vocab_size),
            hidden,
            intermediate: size(fields.intermediate_size),
            layers: size(fields.num_hidden_layers),
            heads,
            kv_heads,
            head_size,
            norm_epsilon: fields.rms_norm_eps.unwrap_or(1e-6),
            rope: Rope::new(fields.rope_theta, rope)?,
            tied: fields.tie_word_embeddings == Some(true),
            qkv_bias: attention_bias || family == "qwen2",
            output_bias: attention_bias,
            mlp_bias: fields.mlp_bias == Some(true) && family == "llama",
            head_norms: family == "qwen3",
            stop_ids: fields.eos_token_id.map(TokenIds::into_vec).unwrap_or_default(),
        })
    }

    /// The tokens that end a generation.
    pub fn stop_ids(&self) -> &[u32] {
        &self.stop_ids
    }

    /// What this model needs of a budget. Tied weights count once, even if they are stored twice.
    pub fn footprint(&self, checkpoint: &Checkpoint) -> Footprint {
        let stored_twice = self.tied && checkpoint.tensors().contains_key(EMBEDDING);
        Footprint::without(checkpoint, stored_twice.then_some(HEAD))
    }
}

fn parse<T: for<'a> Deserialize<'a>>(text: &str) -> Result<T, Error> {
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|cause| Error::new(ErrorKind::InvalidData, cause))
}

fn read<T>(path: &Path, parse: impl Fn(&str) -> Result<T, Error>) -> Result<T, Error> {
    let text = read_text(path, MAX_CONFIG_BYTES)
        .map_err(|cause| Error::in_file(ErrorKind::InvalidData, path, cause))?;
    parse(&text).map_err(|cause| Error::in_file(cause.kind(), path, cause))
}
