use crate::Error;

pub(crate) const MAX_LAYERS: u64 = 1024;

/// A tensor of a model, or a layer's attention, which has no weights.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Part {
    /// For a model that the decoder runs, and for GGUF, a tensor's name in the checkpoint.
    pub name: String,
    /// The dimensions, outermost first.
    pub shape: Vec<u64>,
    /// How a token uses it.
    pub role: Role,
    /// Its size, if a header gave that.
    pub stored_bytes: Option<u64>,
}

/// How a token uses a [`Part`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Every token reads all of it.
    Dense,
    /// As `Dense`, but of a prompt only the last token is multiplied by it.
    Head,
    /// A token reads one row.
    Lookup,
    /// A token reads some of its equal shares.
    Experts {
        /// The shares.
        count: u64,
        /// Those that one token reads.
        active: u64,
    },
    /// The layer's keys and values are read here.
    Attention {
        /// The keys and values that one token adds.
        kv_values: u64,
        /// How many queries read each of them.
        queries_per_key: u64,
        /// How many tokens it looks at, if not at all of them.
        window: Option<u64>,
    },
}

impl Part {
    pub(crate) fn new(name: String, shape: &[u64], role: Role) -> Self {
        Self { name, shape: shape.to_vec(), role, stored_bytes: None }
    }

    /// Its weights, or `u64::MAX` if there are more.
    pub fn parameters(&self) -> u64 {
        self.shape.iter().copied().fold(1, u64::saturating_mul)
    }
}

impl Role {
    pub(crate) fn experts(count: u64, active: u64) -> Result<Self, Error> {
        match (1..=count).contains(&active) {
            true => Ok(Self::Experts { count, active }),
            false => Err(Error::invalid(format!("a token uses {active} of only {count} experts"))),
        }
    }
}

/// Refuses a number of layers that would take long to list.
pub(crate) fn layer_count(field: &str, layers: u64) -> Result<u64, Error> {
    let refusal = || Error::invalid(format_args!("{field} is above the limit of {MAX_LAYERS}"));
    Some(layers).filter(|&layers| layers <= MAX_LAYERS).ok_or_else(refusal)
}

pub(crate) const EMBEDDING: &str = "model.embed_tokens.weight";

pub(crate) const HEAD: &str = "lm_head.weight";
