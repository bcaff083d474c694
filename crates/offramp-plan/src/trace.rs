use std::borrow::Cow;

use crate::error::require;
use crate::machine::MAX_SECONDS;
use crate::{Error, Machine};

/// The tensors of a workload, and the steps that use them. Steps run in order and the list repeats.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) steps: Vec<Step>,
    tensor_names: Vec<String>,
    step_names: Vec<String>,
}

/// Sums of sizes stay below this, so that adding two of them cannot overflow.
const MAX_BYTES: u64 = 1 << 62;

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
        self.add_named_tensor("", tensor)
    }

    /// As [`add_tensor`](Self::add_tensor), with a name for messages, files and reports.
    pub fn add_named_tensor(&mut self, name: impl Into<String>, tensor: Tensor) -> usize {
        self.tensor_names.push(name.into());
        self.tensors.push(tensor);
        self.tensors.len() - 1
    }

    /// Appends a step.
    pub fn add_step(&mut self, seconds: f64, accesses: impl IntoIterator<Item = (usize, Access)>) {
        self.add_named_step("", seconds, accesses);
    }

    /// As [`add_step`](Self::add_step), with a name for messages, files and reports.
    pub fn add_named_step(
        &mut self,
        name: impl Into<String>,
        seconds: f64,
        accesses: impl IntoIterator<Item = (usize, Access)>,
    ) {
        self.step_names.push(name.into());
        self.steps.push(Step { seconds, accesses: accesses.into_iter().collect() });
    }

    /// The name of the tensor with this index, such as `tensor 7` if it was given none.
    pub fn tensor_name(&self, index: usize) -> Cow<'_, str> {
        name_in(&self.tensor_names, "tensor", index)
    }

    /// The name of the step with this index, such as `step 7` if it was given none.
    pub fn step_name(&self, index: usize) -> Cow<'_, str> {
        name_in(&self.step_names, "step", index)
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

    /// The most bytes that one step uses. A smaller first tier has no plan.
    pub fn largest_step_bytes(&self) -> u64 {
        self.steps.iter().map(|step| self.step_bytes(step)).max().unwrap_or(0)
    }

    /// The most bytes that are alive at once, of the tensors that a step uses.
    pub fn peak_bytes(&self) -> u64 {
        let mut lives = vec![None; self.tensors.len()];
        for (index, step) in self.steps.iter().enumerate() {
            for (tensor, _) in
                step.accesses.iter().filter(|(tensor, _)| *tensor < self.tensors.len())
            {
                lives[*tensor].get_or_insert((index, index)).1 = index;
            }
        }
        let mut changes = vec![0i128; self.steps.len() + 1];
        for (tensor, life) in self.tensors.iter().zip(lives) {
            let Some((first, last)) = life else { continue };
            let (first, end) =
                if tensor.persistent { (0, self.steps.len()) } else { (first, last + 1) };
            changes[first] += i128::from(tensor.bytes);
            changes[end] -= i128::from(tensor.bytes);
        }
        let (_, peak) = changes
            .iter()
            .fold((0, 0), |(now, peak), change| (now + change, peak.max(now + change)));
        u64::try_from(peak).unwrap_or(u64::MAX)
    }

    pub(crate) fn step_bytes(&self, step: &Step) -> u64 {
        let tensors = step.accesses.iter().filter_map(|&(tensor, _)| self.tensors.get(tensor));
        tensors.fold(0, |bytes, tensor| bytes.saturating_add(tensor.bytes))
    }

    /// How a message refers to a tensor.
    pub(crate) fn tensor_label(&self, index: usize) -> String {
        match self.tensor_names.get(index).filter(|name| !name.is_empty()) {
            Some(name) => format!("tensor {name:?}"),
            None => format!("tensor {index}"),
        }
    }

    /// How a message refers to a step. Their names often repeat.
    pub(crate) fn step_label(&self, index: usize) -> String {
        step_label(index, &self.step_names[index])
    }

    pub(crate) fn validate(&self, machine: &Machine) -> Result<(), Error> {
        machine.validate()?;
        for (index, tensor) in self.tensors.iter().enumerate() {
            let housed = tensor.home.is_none_or(|home| home < machine.tiers.len());
            require!(housed, InvalidData, "the home of {} is not a tier", self.tensor_label(index));
        }
        self.validate_alone()
    }

    pub(crate) fn validate_alone(&self) -> Result<(), Error> {
        let (tensor_at, step_at) = (|at| self.tensor_label(at), |at| self.step_label(at));
        let mut total = 0u64;
        for (index, tensor) in self.tensors.iter().enumerate() {
            total = total.saturating_add(tensor.bytes);
            require!(tensor.bytes > 0, InvalidData, "{} is empty", tensor_at(index));
            require!(total < MAX_BYTES, InvalidData, "the sizes overflow at {}", tensor_at(index));
        }
        let mut last_use = vec![None; self.tensors.len()];
        for (index, Step { seconds, accesses }) in self.steps.iter().enumerate() {
            let timed = (0.0..=MAX_SECONDS).contains(seconds);
            require!(
                timed,
                InvalidData,
                "{} takes {seconds:?} seconds, which is not from 0 to {MAX_SECONDS:e}",
                step_at(index)
            );
            for &(tensor, access) in accesses {
                let known = tensor < last_use.len();
                require!(known, InvalidData, "{} uses unknown tensor {tensor}", step_at(index));
                let before = last_use[tensor].replace(index);
                let once = before != Some(index);
                require!(once, InvalidData, "{} lists {} twice", step_at(index), tensor_at(tensor));
                let filled = before.is_some() || self.tensors[tensor].persistent || !access.reads();
                require!(
                    filled,
                    InvalidData,
                    "{} reads {} before any write, and it is not persistent",
                    step_at(index),
                    tensor_at(tensor)
                );
            }
        }
        Ok(())
    }
}

pub(crate) fn step_label(index: usize, name: &str) -> String {
    if name.is_empty() { format!("step {index}") } else { format!("step {index} ({name:?})") }
}

fn name_in<'a>(names: &'a [String], kind: &str, index: usize) -> Cow<'a, str> {
    match names.get(index).filter(|name| !name.is_empty()) {
        Some(name) => name.into(),
        None => format!("{kind} {index}").into(),
    }
}
