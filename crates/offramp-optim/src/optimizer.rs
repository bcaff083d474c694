use std::iter::zip;

use offramp_sched::CPUOffloadStats;

use crate::chunks::Chunks;
use crate::history::History;
use crate::kernel::Kernel;
use crate::parameter::Entry;
use crate::{Error, Rule, ValuesMut};

/// Updates parameters, with its state in a [`Runtime`](offramp_sched::Runtime). Dropping it frees that state.
///
/// Calls take one array for each parameter, in the order that it was [built](crate::Builder::build) with.
/// [`step_subset`](Self::step_subset) and its like take only some, by their indices in that order.
#[derive(Debug)]
pub struct Optimizer {
    pub(crate) rules: Vec<Rule>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) chunks: Chunks,
    pub(crate) history: History,
    pub(crate) helpers: offramp_compute::Helpers,
    pub(crate) kernel: Kernel,
    pub(crate) clip_norm: Option<f64>,
    pub(crate) needs_norm: bool,
    /// Why the state is half updated, if it is.
    pub(crate) failure: Option<Error>,
    #[cfg(feature = "cuda")]
    pub(crate) gpu: Option<crate::gpu::Gpu>,
}

impl Optimizer {
    /// Each group's rule.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// Changes one group's learning rate from the next step on.
    pub fn set_learning_rate(&mut self, group: usize, learning_rate: f64) -> Result<(), Error> {
        self.set_rule(group, self.rule(group)?.with_learning_rate(learning_rate))
    }

    /// Changes any of one group's hyperparameters. The new rule must keep the same state.
    pub fn set_rule(&mut self, group: usize, rule: impl Into<Rule>) -> Result<(), Error> {
        self.rules[group] = self.successor(group, rule.into())?;
        Ok(())
    }

    /// The most steps that any parameter has taken. Skipped ones do not count.
    pub fn steps(&self) -> u64 {
        self.entries.iter().map(|entry| entry.progress.steps).max().unwrap_or(0)
    }

    /// The steps that the parameter with this index has taken, on which AdamW's correction depends.
    pub fn steps_of(&self, parameter: usize) -> Result<u64, Error> {
        Ok(self.entry(parameter)?.progress.steps)
    }

    /// The bytes of moments and master copies, wherever they are.
    pub fn state_bytes(&self) -> u64 {
        self.entries.iter().map(|entry| (entry.len * entry.state_bytes()) as u64).sum()
    }

    /// The instructions that the kernel uses here: `avx512`, `avx2`, `neon` or `portable`.
    pub fn kernel(&self) -> &'static str {
        self.kernel.name()
    }

    /// What its runtime holds and has moved, for every tenant, and its own copies to and from a GPU.
    ///
    /// Those count once for each chunk and direction, with the time that was spent waiting for them.
    pub fn stats(&self) -> CPUOffloadStats {
        let stats = CPUOffloadStats::from(&self.chunks.runtime.stats());
        #[cfg(feature = "cuda")]
        let stats = self.gpu.iter().fold(stats, |stats, gpu| gpu.added_to(stats));
        stats
    }

    fn rule(&self, group: usize) -> Result<Rule, Error> {
        let count = self.rules.len();
        self.rules.get(group).copied().ok_or_else(|| {
            Error::invalid(format_args!("there is no group {group}: the optimizer has {count}"))
        })
    }

    pub(crate) fn entry(&self, index: usize) -> Result<&Entry, Error> {
        let count = self.entries.len();
        self.entries.get(index).ok_or_else(|| {
            Error::invalid(format_args!("there is no parameter {index}: the optimizer has {count}"))
        })
    }

    /// Checks that `rule` can take over a group's state.
    pub(crate) fn successor(&self, group: usize, rule: Rule) -> Result<Rule, Error> {
        let (kept, wanted) = (self.rule(group)?.moments(), rule.checked()?.moments());
        if kept != wanted {
            return Err(Error::invalid(format_args!(
                "group {group} keeps the state {kept:?}, but the other rule keeps {wanted:?}"
            )));
        }
        Ok(rule)
    }

    pub(crate) fn require_whole(&self) -> Result<(), Error> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn check_count(&self, what: &str, count: usize) -> Result<(), Error> {
        let wanted = self.entries.len();
        if count != wanted {
            return Err(Error::invalid(format_args!(
                "the optimizer has {wanted} parameters, but was given {count} {what}"
            )));
        }
        Ok(())
    }

    pub(crate) fn check_parameters(&self, parameters: &[ValuesMut]) -> Result<(), Error> {
        self.check_count("arrays", parameters.len())?;
        zip(&self.entries, parameters)
            .try_for_each(|(entry, values)| entry.check_values(values.dtype, values.len))
    }
}
