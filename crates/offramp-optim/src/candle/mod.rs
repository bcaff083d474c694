//! An optimizer for candle's variables.
//!
//! ```
//! use candle_core::{Device, Var};
//! use candle_nn::{Optimizer, ParamsAdamW};
//! use offramp_optim::candle::{Config, Offloaded};
//! # let host = offramp_transfer::HostStore::new(1 << 20)?;
//! # let runtime = offramp_sched::Runtime::builder(host).build();
//!
//! let weight = Var::new(&[1f32, -2.0], &Device::Cpu)?;
//! let params = ParamsAdamW { lr: 0.1, ..ParamsAdamW::default() };
//! // In place of `candle_nn::AdamW::new(vars, params)`.
//! let mut optimizer = Offloaded::new(vec![weight.clone()], Config::new(&runtime, params))?;
//! optimizer.backward_step(&weight.sqr()?.sum_all()?)?;
//! assert!(weight.to_vec1::<f32>()?[0] < 0.91);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "candle-cuda")]
mod cuda;
mod storage;

use std::collections::HashMap;
use std::iter::zip;
use std::ops::Range;
use std::path::Path;

use candle_core::backprop::GradStore;
use candle_core::{Layout, TensorId, Var};
use candle_nn::{ParamsAdamW, VarMap};
use offramp_sched::Runtime;
use storage::{dtype_of, reading, writable};

use crate::parameter::Entry;
use crate::{AdamW, Builder, Error, Optimizer, Parameter, Rule, Step, StepOptions};

/// What [`candle_nn::Optimizer::new`] needs beside the variables.
#[derive(Clone, Debug)]
pub struct Config {
    builder: Builder,
    rule: Rule,
}

impl Config {
    /// One rule for every variable, with the state in `runtime`. [`ParamsAdamW`] is a rule too.
    pub fn new(runtime: &Runtime, rule: impl Into<Rule>) -> Self {
        Self { builder: Optimizer::builder(runtime), rule: rule.into() }
    }
}

/// An [`Optimizer`] that holds its variables, and updates them in place.
#[derive(Debug)]
pub struct Offloaded {
    optimizer: Optimizer,
    vars: Vec<Var>,
    indices: HashMap<TensorId, usize>,
    has_names: bool,
    /// Why the latest learning rate was refused. The trait gives no way to say so at once.
    refusal: Option<Error>,
    last_step: Option<Step>,
}

/// A map's variables with their names, sorted by name.
pub fn named_vars(map: &VarMap) -> Vec<(String, Var)> {
    let map = map.data().lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let mut vars = Vec::from_iter(map.clone());
    vars.sort_by(|(one, _), (other, _)| one.cmp(other));
    vars
}

impl Offloaded {
    /// An optimizer with options, groups and the names that checkpoints need.
    ///
    /// Variables that are not floating-point are left out, and one that is listed again counts once.
    pub fn with_groups<R, V>(
        builder: Builder,
        groups: impl IntoIterator<Item = (R, V)>,
    ) -> Result<Self, Error>
    where
        R: Into<Rule>,
        V: IntoIterator<Item = (String, Var)>,
    {
        let (mut described, mut vars, mut indices) = (Vec::new(), Vec::new(), HashMap::new());
        for (rule, members) in groups {
            let mut parameters = Vec::new();
            for (name, var) in members {
                if var.dtype().is_float() && !indices.contains_key(&var.id()) {
                    indices.insert(var.id(), vars.len());
                    parameters.push(Parameter::new(&name, var.dims(), dtype_of(&name, &var)?));
                    vars.push(var);
                }
            }
            described.push((rule, parameters));
        }
        #[cfg(feature = "candle-cuda")]
        let builder = cuda::on_gpu_of(builder, &vars)?;
        let optimizer = builder.build(described)?;
        Ok(Self { optimizer, vars, indices, has_names: true, refusal: None, last_step: None })
    }

    /// The optimizer beneath, for its rules, its count of steps and its statistics.
    pub fn inner(&self) -> &Optimizer {
        &self.optimizer
    }

    /// As [`Optimizer::set_rule`].
    pub fn set_rule(&mut self, group: usize, rule: impl Into<Rule>) -> Result<(), Error> {
        self.optimizer.set_rule(group, rule)
    }

    /// What the latest step did, which the trait's `step` cannot return.
    pub fn last_step(&self) -> Option<Step> {
        self.last_step
    }

    /// As [`Optimizer::step_with`].
    pub fn step_with(&mut self, grads: &GradStore, options: StepOptions) -> Result<Step, Error> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        let members = members(&self.optimizer, &self.vars, 0..self.vars.len());
        let (gradients, parameters) = (storage::gradients(&members, grads)?, writable(&members)?);
        let step = reading(&gradients, |gradients| {
            self.optimizer.step_with(parameters, gradients, options)
        })?;
        Ok(*self.last_step.insert(step))
    }

    /// As [`Optimizer::step_subset`], for `vars`. Other variables' gradients in `grads` are ignored.
    ///
    /// Variables that are not floating-point are left out, and one that is listed again counts once.
    pub fn step_subset<'v>(
        &mut self,
        vars: impl IntoIterator<Item = &'v Var>,
        grads: &GradStore,
        options: StepOptions,
    ) -> Result<Step, Error> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        let indices = self.indices_of(vars)?;
        let members = members(&self.optimizer, &self.vars, indices.iter().copied());
        let (gradients, parameters) = (storage::gradients(&members, grads)?, writable(&members)?);
        let step = reading(&gradients, |gradients| {
            let subset = zip(indices, zip(parameters, gradients));
            let subset = subset.map(|(index, (array, gradient))| (index, array, gradient));
            self.optimizer.step_subset(subset, options)
        })?;
        Ok(*self.last_step.insert(step))
    }

    /// As [`Optimizer::accumulate`].
    pub fn accumulate(&mut self, grads: &GradStore) -> Result<(), Error> {
        let members = members(&self.optimizer, &self.vars, 0..self.vars.len());
        let gradients = storage::gradients(&members, grads)?;
        reading(&gradients, |gradients| self.optimizer.accumulate(gradients))
    }

    /// As [`Optimizer::accumulate_subset`], for `vars` as in [`step_subset`](Self::step_subset).
    pub fn accumulate_subset<'v>(
        &mut self,
        vars: impl IntoIterator<Item = &'v Var>,
        grads: &GradStore,
    ) -> Result<(), Error> {
        let indices = self.indices_of(vars)?;
        let members = members(&self.optimizer, &self.vars, indices.iter().copied());
        let gradients = storage::gradients(&members, grads)?;
        reading(&gradients, |gradients| self.optimizer.accumulate_subset(zip(indices, gradients)))
    }

    /// As [`Optimizer::gradient_norm`].
    pub fn gradient_norm(&self, grads: &GradStore) -> Result<f64, Error> {
        let members = members(&self.optimizer, &self.vars, 0..self.vars.len());
        let gradients = storage::gradients(&members, grads)?;
        reading(&gradients, |gradients| self.optimizer.gradient_norm(zip(0.., gradients)))
    }

    /// As [`Optimizer::save`]. `VarMap::load` can read the variables from the file too.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.require_names()?;
        let tensors = Vec::from_iter(self.vars.iter().map(|var| Some(var.as_tensor().clone())));
        reading(&tensors, |parameters| self.optimizer.save(path, parameters))
    }

    /// As [`Optimizer::restore`]. It sets the variables too.
    pub fn restore(&mut self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.require_names()?;
        let parameters = writable(&members(&self.optimizer, &self.vars, 0..self.vars.len()))?;
        self.optimizer.restore(path, parameters)?;
        self.refusal = None;
        Ok(())
    }

    fn indices_of<'v>(&self, vars: impl IntoIterator<Item = &'v Var>) -> Result<Vec<usize>, Error> {
        let indices = vars.into_iter().filter(|var| var.dtype().is_float()).map(|var| {
            self.indices.get(&var.id()).copied().ok_or_else(|| {
                let shape = var.dims();
                Error::invalid(format_args!("a variable of shape {shape:?} is not the optimizer's"))
            })
        });
        let mut indices = indices.collect::<Result<Vec<_>, _>>()?;
        indices.sort_unstable();
        indices.dedup();
        Ok(indices)
    }

    /// `VarMap::all_vars` has another order in every process, so a position is no name.
    fn require_names(&self) -> Result<(), Error> {
        let message = "a checkpoint needs the variables' names: use `Offloaded::with_groups`";
        self.has_names.then_some(()).ok_or_else(|| Error::invalid(message))
    }
}

fn members<'e, 'v>(
    optimizer: &'e Optimizer,
    vars: &'v [Var],
    indices: impl Iterator<Item = usize>,
) -> Vec<(&'e Entry, &'v Var)> {
    indices.map(|index| (&optimizer.entries[index], &vars[index])).collect()
}

impl candle_nn::Optimizer for Offloaded {
    type Config = Config;

    fn new(vars: Vec<Var>, Config { builder, rule }: Config) -> candle_core::Result<Self> {
        let vars = zip((0..).map(|index: usize| format!("variable {index}")), vars);
        Ok(Self { has_names: false, ..Self::with_groups(builder, [(rule, vars)])? })
    }

    fn step(&mut self, grads: &GradStore) -> candle_core::Result<()> {
        Ok(self.step_with(grads, StepOptions::default()).map(drop)?)
    }

    /// The first group's.
    fn learning_rate(&self) -> f64 {
        self.optimizer.rules().first().map_or(0.0, Rule::learning_rate)
    }

    /// Sets every group's. If it is not valid, steps fail until a valid one is set.
    fn set_learning_rate(&mut self, rate: f64) {
        let mut groups = 0..self.optimizer.rules().len();
        self.refusal = groups.find_map(|group| self.optimizer.set_learning_rate(group, rate).err());
    }
}

impl From<ParamsAdamW> for Rule {
    fn from(ParamsAdamW { lr, beta1, beta2, eps, weight_decay }: ParamsAdamW) -> Self {
        AdamW { learning_rate: lr, beta1, beta2, epsilon: eps, weight_decay }.into()
    }
}

impl From<Error> for candle_core::Error {
    fn from(cause: Error) -> Self {
        Self::wrap(cause)
    }
}

fn range_of(layout: &Layout) -> Result<Range<usize>, Error> {
    layout.contiguous_offsets().map(|(start, end)| start..end).ok_or_else(unsupported)
}

fn unsupported() -> Error {
    Error::invalid("a tensor is not contiguous, or not of a supported type and device")
}
