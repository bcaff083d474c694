use crate::error::require;
use crate::{Error, Machine};

/// The tensors of a workload, and the steps that use them. Steps run in order and the list repeats.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) steps: Vec<Step>,
}

/// A run of bytes that moves as a whole.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Tensor {
    /// Its size, with any padding. A plan's offsets are as aligned as the sizes and tiers are.
    pub bytes: u64,
    /// Whether its contents outlive a pass.
    pub persistent: bool,
    /// The tier that holds it when no nearer one does. `None` is the last.
    pub home: Option<usize>,
}

/// One unit of compute, with the tensors that it needs in the first tier.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// How long it computes.
    pub seconds: f64,
    /// Each tensor's index, once, and how it is used.
    pub accesses: Vec<(usize, Access)>,
}

/// What a step does with a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// It reads, so the tensor is never written back on its account.
    Read,
    /// It reads and writes.
    Update,
    /// It writes every byte and reads none, so the old contents are never loaded.
    Overwrite,
}

impl Access {
    /// Whether the old contents are needed.
    pub fn reads(self) -> bool {
        self != Self::Overwrite
    }

    /// Whether every other copy goes stale.
    pub fn writes(self) -> bool {
        self != Self::Read
    }
}

impl Tensor {
    /// A tensor that starts in its home tier and must survive, such as a weight.
    pub fn persistent(bytes: u64) -> Self {
        Self { bytes, persistent: true, home: None }
    }

    /// A tensor that lives from its first use in a pass, an overwrite, to its last.
    pub fn transient(bytes: u64) -> Self {
        Self { bytes, persistent: false, home: None }
    }

    /// Sets the home tier, by index.
    pub fn homed_in(self, tier: usize) -> Self {
        Self { home: Some(tier), ..self }
    }
}

impl Trace {
    /// Adds a tensor and returns its index.
    pub fn add_tensor(&mut self, tensor: Tensor) -> usize {
        self.tensors.push(tensor);
        self.tensors.len() - 1
    }

    /// Appends a step.
    pub fn add_step(&mut self, seconds: f64, accesses: impl IntoIterator<Item = (usize, Access)>) {
        self.steps.push(Step { seconds, accesses: accesses.into_iter().collect() });
    }

    /// The tensors, by index.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The steps, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The steps, for putting measured times in.
    pub fn steps_mut(&mut self) -> &mut [Step] {
        &mut self.steps
    }

    pub(crate) fn validate(&self, machine: &Machine) -> Result<(), Error> {
        machine.validate()?;
        let mut total = 0u64;
        for (index, tensor) in self.tensors.iter().enumerate() {
            total = total.saturating_add(tensor.bytes);
            require!(tensor.bytes > 0, InvalidInput, "tensor {index} is empty");
            require!(total < 1 << 62, InvalidInput, "the sizes overflow at tensor {index}");
            let housed = tensor.home.is_none_or(|home| home < machine.tiers.len());
            require!(housed, InvalidInput, "the home of tensor {index} is not a tier");
        }
        let mut last_use = vec![None; self.tensors.len()];
        for (index, step) in self.steps.iter().enumerate() {
            let timed = (0.0..f64::INFINITY).contains(&step.seconds);
            require!(timed, InvalidInput, "step {index} takes {} seconds", step.seconds);
            for &(tensor, access) in &step.accesses {
                require!(
                    tensor < last_use.len(),
                    InvalidInput,
                    "step {index} uses unknown tensor {tensor}"
                );
                let before = last_use[tensor].replace(index);
                require!(
                    before != Some(index),
                    InvalidInput,
                    "step {index} lists tensor {tensor} twice"
                );
                let filled = before.is_some() || self.tensors[tensor].persistent || !access.reads();
                require!(
                    filled,
                    InvalidInput,
                    "step {index} reads transient tensor {tensor} before any write"
                );
            }
        }
        Ok(())
    }
}
