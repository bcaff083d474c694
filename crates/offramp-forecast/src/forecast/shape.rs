//! A model's description, with a size for each of its parts.

use std::path::Path;

use offramp_model::{Description, Part, Role};

use crate::{Error, ErrorKind};

/// Sizes stay exact as floats, and no sum of them overflows.
pub(super) const MAX_BYTES: u64 = 1 << 50;

/// What a language model weighs, part by part, and what its KV cache takes.
#[derive(Clone, Debug)]
pub struct Shape {
    pub(super) model: Description,
    weight_bytes: u64,
    /// The bits a weight, if they were given in place of the files'.
    pub(super) bits: Option<f64>,
}

impl Shape {
    /// Reads a `config.json` of up to 1 MiB, a folder that has one, or a GGUF file.
    ///
    /// If the weights are there, their headers give the size as stored. Else `bits_per_weight` is
    /// needed for a quantized model. If given, it always wins.
    pub fn open(path: impl AsRef<Path>, bits_per_weight: Option<f64>) -> Result<Self, Error> {
        let path = path.as_ref();
        let model = match Description::open(path) {
            // The weights may be Git LFS pointers.
            Err(_) if bits_per_weight.is_some() && path.is_dir() => {
                Description::without_weights(path)
            }
            model => model,
        };
        Self::new(model?, bits_per_weight)
    }

    /// Parses the text of a `config.json`. `bits_per_weight` replaces its `dtype`.
    pub fn from_json(text: &str, bits_per_weight: Option<f64>) -> Result<Self, Error> {
        Self::new(Description::from_json(text)?, bits_per_weight)
    }

    /// Sizes a model that has been read. `bits_per_weight` replaces the size that it states.
    pub fn new(model: Description, bits_per_weight: Option<f64>) -> Result<Self, Error> {
        let bad = |message: &str| Err(Error::new(ErrorKind::InvalidData, message));
        let weight_bytes = match bits_per_weight {
            None => model.weight_bytes()?,
            Some(bits @ 1.0..=64.0) => (model.parameters() as f64 * bits / 8.0).ceil() as u64,
            Some(bits) => return bad(&format!("{bits} bits a weight is not from 1 to 64")),
        };
        let shape = Self { model, weight_bytes, bits: bits_per_weight };
        let is_read = |part: &Part| part.role != Role::Lookup && part.parameters() > 0;
        if weight_bytes == 0 || !shape.model.parts().iter().any(is_read) {
            return bad("the checkpoint has no weights to compute with");
        }
        if weight_bytes.max(shape.parameters()).max(shape.kv_bytes_per_token()) > MAX_BYTES {
            return bad("the model's sizes overflow: the limit is 1 PiB");
        }
        Ok(shape)
    }

    /// All that the model's files say.
    pub fn description(&self) -> &Description {
        &self.model
    }

    /// Its `model_type`, or GGUF's name for that.
    pub fn architecture(&self) -> &str {
        self.model.architecture()
    }

    /// Its decoder layers.
    pub fn layers(&self) -> u32 {
        self.model.layers()
    }

    /// Its weights. Tied ones count once.
    pub fn parameters(&self) -> u64 {
        self.model.parameters()
    }

    /// Its weights, less the experts that one token does not use.
    pub fn active_parameters(&self) -> u64 {
        let active = self.model.parts().iter().map(|part| match part.role {
            Role::Experts { count, active } => part.parameters() / count * active,
            _ => part.parameters(),
        });
        active.sum()
    }

    /// The bytes of its weights.
    pub fn weight_bytes(&self) -> u64 {
        self.weight_bytes
    }

    /// What each token of context adds to a 16-bit KV cache.
    pub fn kv_bytes_per_token(&self) -> u64 {
        let layers = self.model.parts().iter().map(|part| match part.role {
            Role::Attention { kv_values, .. } => kv_values.saturating_mul(2),
            _ => 0,
        });
        layers.fold(0, u64::saturating_add)
    }

    /// Each part with its bytes, which add up to [`weight_bytes`](Self::weight_bytes) exactly.
    pub(super) fn sized_parts(&self) -> impl Iterator<Item = (&Part, u64)> {
        let stored = |part: &Part| part.stored_bytes.filter(|_| self.bits.is_none());
        let share = move |part: &Part| u128::from(stored(part).unwrap_or(part.parameters()));
        let all: u128 = self.model.parts().iter().map(share).sum();
        let bytes_of = move |shares: u128| (shares * u128::from(self.weight_bytes) / all) as u64;
        self.model.parts().iter().scan(0, move |before, part| {
            let start = bytes_of(*before);
            *before += share(part);
            Some((part, bytes_of(*before) - start))
        })
    }
}
