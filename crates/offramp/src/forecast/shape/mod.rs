//! A model's sizes, from its `config.json`.

mod architectures;

use std::fs;
use std::path::Path;

use offramp_transfer::{Checkpoint, IoMode};

use crate::{Error, ErrorKind};

const MAX_CONFIG_BYTES: u64 = 1 << 20;
/// Sizes stay exact as floats, and no sum of them overflows.
pub(super) const MAX_BYTES: u64 = 1 << 50;

/// What a language model weighs, part by part, and what its KV cache takes.
#[derive(Clone, Debug)]
pub struct Shape {
    architecture: String,
    layers: u32,
    /// In the order of use.
    pub(super) parts: Vec<Part>,
    /// The keys and values that one token adds to one layer.
    pub(super) kv_values: u64,
    /// How many queries read each of them.
    pub(super) queries_per_key: f64,
    /// How far back attention looks, if not all the way.
    pub(super) window: Option<u64>,
    pub(super) longest_context: Option<u64>,
    weight_bytes: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Part {
    pub(super) name: String,
    pub(super) parameters: u64,
    pub(super) role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Every token reads all of it.
    Dense,
    /// A token reads one row.
    Lookup,
    /// A token reads `active` of `count` equal shares.
    Experts { count: u64, active: u64 },
    /// No weights: the layer's KV cache is read here.
    Attention,
}

impl Shape {
    /// Reads a `config.json` of up to 1 MiB, or a folder that has one.
    ///
    /// If the folder has safetensors weights, their headers give the size as stored. Else
    /// `bits_per_weight` is needed for a quantized model. If given, it always wins.
    pub fn open(path: impl AsRef<Path>, bits_per_weight: Option<f64>) -> Result<Self, Error> {
        let path = path.as_ref();
        let file = if path.is_dir() { path.join("config.json") } else { path.to_owned() };
        let text = offramp_transfer::read_text(&file, MAX_CONFIG_BYTES)
            .map_err(|cause| bad(format!("{}: {cause}", file.display())))?;
        let is_weights = |entry: fs::DirEntry| {
            entry.path().extension().is_some_and(|extension| extension == "safetensors")
        };
        let has_weights = fs::read_dir(path).is_ok_and(|entries| entries.flatten().any(is_weights));
        let checkpoint = (has_weights && bits_per_weight.is_none())
            .then(|| Checkpoint::open(path, IoMode::default()))
            .transpose()?;
        Self::new(&text, bits_per_weight, checkpoint.as_ref())
            .map_err(|cause| Error::new(cause.kind(), format!("{}: {cause}", file.display())))
    }

    /// Parses the text of a `config.json`. `bits_per_weight` replaces its `dtype`.
    pub fn from_json(text: &str, bits_per_weight: Option<f64>) -> Result<Self, Error> {
        Self::new(text, bits_per_weight, None)
    }

    fn new(text: &str, bits: Option<f64>, checkpoint: Option<&Checkpoint>) -> Result<Self, Error> {
        let config = architectures::Config::parse(text)?;
        let mut shape = config.shape()?;
        shape.weight_bytes = match (bits, checkpoint) {
            (None, Some(checkpoint)) => stored_bytes(checkpoint, config.is_tied()),
            _ => {
                let bits = bits.map_or_else(|| config.bits_per_weight(), Ok)?;
                if !(1.0..=64.0).contains(&bits) {
                    return Err(bad(format!("{bits} bits a weight is not from 1 to 64")));
                }
                (shape.parameters() as f64 * bits / 8.0).ceil() as u64
            }
        };
        if shape.weight_bytes == 0 {
            return Err(bad("the checkpoint has no weights"));
        }
        if shape.weight_bytes.max(shape.parameters()).max(shape.kv_bytes_per_token()) > MAX_BYTES {
            return Err(bad("the sizes overflow: the limit is 1 PiB"));
        }
        Ok(shape)
    }

    /// Its `model_type`.
    pub fn architecture(&self) -> &str {
        &self.architecture
    }

    /// Its decoder layers.
    pub fn layers(&self) -> u32 {
        self.layers
    }

    /// Its weights. Tied ones count once.
    pub fn parameters(&self) -> u64 {
        self.parts.iter().map(|part| part.parameters).fold(0, u64::saturating_add)
    }

    /// Its weights, less the experts that one token does not use.
    pub fn active_parameters(&self) -> u64 {
        let active = self.parts.iter().map(|part| match part.role {
            Role::Experts { count, active } => part.parameters / count * active,
            _ => part.parameters,
        });
        active.sum()
    }

    /// The bytes of its weights.
    pub fn weight_bytes(&self) -> u64 {
        self.weight_bytes
    }

    /// What each token of context adds to a 16-bit KV cache.
    pub fn kv_bytes_per_token(&self) -> u64 {
        self.kv_values.saturating_mul(2 * u64::from(self.layers))
    }

    /// Each part with its bytes, which add up to [`weight_bytes`](Self::weight_bytes) exactly.
    pub(super) fn sized_parts(&self) -> impl Iterator<Item = (&Part, u64)> {
        let (bytes, all) = (u128::from(self.weight_bytes), u128::from(self.parameters()));
        let bytes_of = move |parameters: u64| (u128::from(parameters) * bytes / all) as u64;
        self.parts.iter().scan(0, move |before, part| {
            let start = bytes_of(*before);
            *before += part.parameters;
            Some((part, bytes_of(*before) - start))
        })
    }
}

fn stored_bytes(checkpoint: &Checkpoint, tied: bool) -> u64 {
    let tensors = checkpoint.tensors();
    let is_embedding = |name: &String| name.contains("embed_tokens") || name.contains("wte");
    let stored_twice = tied && tensors.keys().any(is_embedding);
    let counted = tensors.iter().filter(|(name, _)| !stored_twice || *name != "lm_head.weight");
    counted.map(|(_, tensor)| tensor.file_range.end - tensor.file_range.start).sum()
}

fn bad(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidData, message)
}
