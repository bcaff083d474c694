//! Calls that take only some of the parameters.

use crate::step::Scope;
use crate::{Error, Optimizer, Step, StepOptions, Values, ValuesMut};

impl Optimizer {
    /// Steps some parameters, such as one layer's during a backward pass. Each comes as its index in
    /// the order of [`build`](crate::Builder::build), its array and its gradient, in any order.
    ///
    /// They change exactly as in a whole [step](Self::step_with), and use up their accumulated
    /// gradients. The others keep their state, their counts of steps and their accumulated gradients.
    ///
    /// A subset does not show the norm of all gradients. So an optimizer that
    /// [clips](crate::Builder::clip_norm) or [skips](crate::Builder::skip_non_finite) refuses this call
    /// unless `options` has [that norm](StepOptions::norm).
    ///
    /// It opens no [pass](offramp_sched::Runtime::pass). To run on a plan, open one around all the calls.
    pub fn step_subset<'p, 'g>(
        &mut self,
        subset: impl IntoIterator<Item = (usize, impl Into<ValuesMut<'p>>, impl Into<Values<'g>>)>,
        options: StepOptions,
    ) -> Result<Step, Error> {
        let subset = subset
            .into_iter()
            .map(|(index, array, gradient)| (index, (array.into(), gradient.into())));
        let (parameters, (outputs, inputs)) = self.sorted(subset.collect())?.into_iter().unzip();
        self.take_step(parameters, outputs, inputs, options, Scope::Subset)
    }

    /// As [`accumulate`](Self::accumulate), for the parameters with these indices.
    pub fn accumulate_subset<'g>(
        &mut self,
        gradients: impl IntoIterator<Item = (usize, impl Into<Values<'g>>)>,
    ) -> Result<(), Error> {
        let gradients = gradients.into_iter().map(|(index, gradient)| (index, gradient.into()));
        self.add_to_sums(self.sorted(gradients.collect())?, Scope::Subset)
    }

    /// The norm of every accumulated gradient, of any parameter, with `gradients` added to them.
    ///
    /// Times the step's [scale](StepOptions::scale), it is the [norm](StepOptions::norm) that a whole
    /// step would measure. It changes nothing.
    pub fn gradient_norm<'g>(
        &self,
        gradients: impl IntoIterator<Item = (usize, Values<'g>)>,
    ) -> Result<f64, Error> {
        self.require_whole()?;
        let mut all = vec![Values::NONE; self.entries.len()];
        for (index, gradient) in self.sorted(Vec::from_iter(gradients))? {
            self.entries[index].check_gradient(&gradient)?;
            all[index] = gradient;
        }
        let due = all.into_iter().enumerate();
        let due = due.filter(|(index, gradient)| self.entries[*index].is_due(gradient));
        let (parameters, inputs): (Vec<_>, Vec<_>) = due.unzip();
        self.norm(&parameters, &inputs)
    }

    /// Sorts by index, and refuses one that is unknown or repeated.
    fn sorted<T>(&self, mut subset: Vec<(usize, T)>) -> Result<Vec<(usize, T)>, Error> {
        subset.sort_unstable_by_key(|&(index, _)| index);
        subset.last().map(|&(index, _)| self.entry(index)).transpose()?;
        match subset.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => {
                let name = &self.entries[pair[0].0].parameter.name;
                Err(Error::invalid(format_args!("{name:?} is given twice in one call")))
            }
            None => Ok(subset),
        }
    }
}
