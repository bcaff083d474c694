use crate::{DType, Error, Rule, Values};

/// Starts the names of a checkpoint's own tensors.
pub(crate) const RESERVED_PREFIX: &str = "offramp.";

/// Describes one tensor that is trained. Its values stay with the caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub(crate) name: String,
    pub(crate) shape: Vec<usize>,
    pub(crate) dtype: DType,
}

/// A parameter, and what an optimizer knows of it.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) parameter: Parameter,
    pub(crate) len: usize,
    pub(crate) group: usize,
    /// The float32 arrays of its state, in their order in memory.
    pub(crate) arrays: Vec<&'static str>,
    pub(crate) progress: Progress,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// The steps that had a gradient for it. Its master copy is zeros until the first.
    pub(crate) steps: u64,
    /// Whether gradients have been accumulated for its next step.
    pub(crate) has_sum: bool,
}

impl Parameter {
    /// A tensor with a name of its own, by which checkpoints know it.
    pub fn new(name: impl Into<String>, shape: impl Into<Vec<usize>>, dtype: DType) -> Self {
        Self { name: name.into(), shape: shape.into(), dtype }
    }
}

impl Entry {
    pub(crate) fn new(parameter: Parameter, group: usize, rule: &Rule) -> Result<Self, Error> {
        /// Far above any real tensor, and low enough that its chunks can be listed.
        const MAX_VALUES: usize = 1 << 40;

        let Parameter { name, shape, dtype } = &parameter;
        if name.starts_with(RESERVED_PREFIX) || name == "__metadata__" {
            return Err(Error::invalid(format_args!("checkpoints reserve the name {name:?}")));
        }
        let len = shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size));
        let len = len.filter(|&len| len <= MAX_VALUES).ok_or_else(|| {
            Error::invalid(format_args!("{name:?} of shape {shape:?} has more than 2^40 values"))
        })?;
        let master = (*dtype != DType::F32).then_some("master");
        let arrays = rule.moments().iter().copied().chain(master).collect();
        Ok(Self { parameter, len, group, arrays, progress: Progress::default() })
    }

    /// The bytes of state for each value.
    pub(crate) fn state_bytes(&self) -> usize {
        self.arrays.len() * size_of::<f32>()
    }

    /// Whether a step with this gradient has anything to apply.
    pub(crate) fn is_due(&self, gradient: &Values) -> bool {
        gradient.is_given() || self.progress.has_sum
    }

    pub(crate) fn check_gradient(&self, gradient: &Values) -> Result<(), Error> {
        if gradient.is_given() { self.check_len("gradient", gradient.len) } else { Ok(()) }
    }

    /// Refuses values of another length than this parameter's.
    fn check_len(&self, role: &str, len: usize) -> Result<(), Error> {
        let Parameter { name, shape, .. } = &self.parameter;
        if len == self.len {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "{name:?} has the shape {shape:?}, but its {role} has {len} values"
        )))
    }

    /// Refuses values that cannot be this parameter's own.
    pub(crate) fn check_values(&self, dtype: DType, len: usize) -> Result<(), Error> {
        let Parameter { name, dtype: declared, .. } = &self.parameter;
        if dtype != *declared {
            return Err(Error::invalid(format_args!(
                "{name:?} is {declared:?}, but its array is {dtype:?}"
            )));
        }
        self.check_len("array", len)
    }
}
