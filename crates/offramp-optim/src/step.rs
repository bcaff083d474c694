//! Accumulating gradients, taking their norm, and the step itself.

use std::iter::zip;

use bytemuck::cast_slice;
use offramp_plan::Access;

use crate::history::Outlook;
use crate::kernel::{BLOCK, Formula, Slice};
use crate::pipeline::{Leased, Piece, Sweep};
use crate::rule::POSITIVE;
use crate::{DType, Error, Optimizer, Values, ValuesMut};

/// What torch adds to the norm before it divides by it.
const CLIP_EPSILON: f64 = 1e-6;

/// Settings for one step.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct StepOptions {
    scale: Option<f64>,
    norm: Option<f64>,
}

/// What a step did.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// Whether the norm was NaN or [too large](crate::Builder::skip_non_finite), so that no parameter
    /// or state changed. Its parameters' accumulated gradients are dropped either way.
    pub skipped: bool,
    /// The norm of all gradients together, after scaling and before clipping, if it was needed or given.
    pub gradient_norm: Option<f64>,
}

/// Whether a call stands for all the parameters, or others may get calls of their own.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    Whole,
    Subset,
}

impl StepOptions {
    /// Multiplies the gradients by `scale`, to undo loss scaling or to average accumulated ones.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Supplies the norm of the accumulated and the given gradients together, **after**
    /// [scaling](Self::scale). That saves the pass that would take it. If it is not finite, the
    /// step is skipped. For a [subset](Optimizer::step_subset) it is still the norm over all parameters.
    pub fn norm(self, norm: f64) -> Self {
        Self { norm: Some(norm), ..self }
    }
}

impl Optimizer {
    /// Updates each parameter by its gradient, plus any that were [accumulated](Self::accumulate).
    ///
    /// A gradient may be of any [`DType`]. A parameter that has none is left alone.
    pub fn step<'p, 'g>(
        &mut self,
        parameters: impl IntoIterator<Item = impl Into<ValuesMut<'p>>>,
        gradients: impl IntoIterator<Item = impl Into<Values<'g>>>,
    ) -> Result<Step, Error> {
        self.step_with(parameters, gradients, StepOptions::default())
    }

    /// As [`step`](Self::step), with a scale for the gradients or a norm that the caller has.
    pub fn step_with<'p, 'g>(
        &mut self,
        parameters: impl IntoIterator<Item = impl Into<ValuesMut<'p>>>,
        gradients: impl IntoIterator<Item = impl Into<Values<'g>>>,
        options: StepOptions,
    ) -> Result<Step, Error> {
        let parameters = Vec::from_iter(parameters.into_iter().map(Into::into));
        let gradients = Vec::from_iter(gradients.into_iter().map(Into::into));
        self.check_count("arrays", parameters.len())?;
        self.check_count("gradients", gradients.len())?;
        let all = Vec::from_iter(0..parameters.len());
        self.take_step(all, parameters, gradients, options, Scope::Whole)
    }

    /// Adds gradients to float32 sums that the next step uses up. The sums live with the state.
    pub fn accumulate<'g>(
        &mut self,
        gradients: impl IntoIterator<Item = impl Into<Values<'g>>>,
    ) -> Result<(), Error> {
        let gradients = Vec::from_iter(gradients.into_iter().map(Into::into).enumerate());
        self.check_count("gradients", gradients.len())?;
        self.add_to_sums(gradients, Scope::Whole)
    }

    /// `given` is sorted by parameter.
    pub(crate) fn add_to_sums(
        &mut self,
        mut given: Vec<(usize, Values)>,
        scope: Scope,
    ) -> Result<(), Error> {
        self.require_whole()?;
        given.iter().try_for_each(|(index, input)| self.entries[*index].check_gradient(input))?;
        self.chunks.add_sums()?;
        given.retain(|(_, input)| input.is_given());
        let (parameters, inputs): &(Vec<_>, Vec<_>) = &given.into_iter().unzip();
        let (sums, outlook) = (Some(Access::Update), self.outlook(parameters, scope));
        let sweep = Sweep { parameters, sums, inputs, outlook, ..Sweep::default() };
        self.change(sweep, |Self { entries, helpers, kernel, .. }, pieces| {
            helpers.share_out(pieces.into_iter(), |mut piece| match piece.input {
                Some(gradient) if entries[piece.parameter].progress.has_sum => {
                    kernel.add(gradient, piece.sum.get_mut())
                }
                Some(gradient) => kernel.widen(gradient, piece.sum.get_mut()),
                None => {}
            });
            Ok(())
        })?;
        parameters.iter().for_each(|&index| self.entries[index].progress.has_sum = true);
        Ok(())
    }

    /// `parameters` are sorted, and each has an output and an input.
    pub(crate) fn take_step(
        &mut self,
        mut parameters: Vec<usize>,
        mut outputs: Vec<ValuesMut>,
        mut inputs: Vec<Values>,
        options: StepOptions,
        scope: Scope,
    ) -> Result<Step, Error> {
        self.require_whole()?;
        let (mut is_due, mut has_sums) = (Vec::with_capacity(inputs.len()), false);
        for (&index, (output, input)) in zip(&parameters, zip(&outputs, &inputs)) {
            let entry = &self.entries[index];
            entry.check_values(output.dtype, output.len)?;
            entry.check_gradient(input)?;
            is_due.push(entry.is_due(input));
            has_sums |= entry.progress.has_sum;
        }
        let scale = options.scale.unwrap_or(1.0);
        POSITIVE.check("scale", scale)?;
        if let Some(norm) = options.norm.filter(|&norm| norm < 0.0) {
            return Err(Error::invalid(format_args!("a norm cannot be negative, as {norm} is")));
        }
        if scope == Scope::Subset && self.needs_norm && options.norm.is_none() {
            let option = if self.clip_norm.is_some() { "clip_norm" } else { "skip_non_finite" };
            return Err(Error::invalid(format_args!(
                "`{option}` needs the norm of all gradients, which a subset does not show: give \
                 it with `StepOptions::norm`, or accumulate each subset and then take a whole step"
            )));
        }
        if is_due.contains(&false) {
            keep(&mut parameters, &is_due);
            keep(&mut outputs, &is_due);
            keep(&mut inputs, &is_due);
        }
        let (parameters, outputs, inputs) = (&parameters, &mut outputs, &inputs);

        // Accumulating in between would upset a plan for the step alone, and so would other subsets.
        let is_a_pass = scope == Scope::Whole && self.chunks.aside.is_none() && !has_sums;
        let runtime = self.chunks.runtime.clone();
        let _pass = is_a_pass.then(|| runtime.pass());
        let gradient_norm = match options.norm {
            None if self.needs_norm => Some(self.norm(parameters, inputs)? * scale),
            given => given,
        };
        let limits = self.clip_norm.zip(gradient_norm);
        let clip = limits.map_or(1.0, |(most, norm)| (most / (norm + CLIP_EPSILON)).min(1.0));
        // The kernel squares gradients in float32, and an infinite moment stays so for good.
        let skipped = gradient_norm.is_some_and(|norm| !((norm * clip).powi(2) as f32).is_finite());
        if !skipped {
            let (state, sums) = (Some(Access::Update), Some(Access::Read));
            let outlook = self.outlook(parameters, scope);
            let sweep = Sweep { parameters, state, sums, inputs, outputs, outlook };
            self.change(sweep, |optimizer, pieces| {
                optimizer
                    .helpers
                    .share_out(pieces.into_iter(), |piece| optimizer.update(piece, scale * clip));
                Ok(())
            })?;
        }
        for &index in parameters {
            let progress = &mut self.entries[index].progress;
            progress.steps = progress.steps.saturating_add((!skipped).into());
            progress.has_sum = false;
        }
        Ok(Step { skipped, gradient_norm })
    }

    fn outlook(&mut self, parameters: &[usize], scope: Scope) -> Outlook {
        match scope {
            Scope::Whole => Outlook::default(),
            Scope::Subset => self.history.note(parameters, &self.chunks),
        }
    }

    fn update(&self, mut piece: Piece, scale: f64) {
        let entry = &self.entries[piece.parameter];
        let (dtype, steps, state) =
            (entry.parameter.dtype, entry.progress.steps, piece.state.get_mut());
        let formula = Formula::new(&self.rules[entry.group], steps as f64 + 1.0);
        self.with_gradient(piece.parameter, piece.input, &piece.sum, |gradient| {
            self.kernel.update(formula, scale as f32, gradient, dtype, piece.output, state);
        });
    }

    /// Sums the squares block by block, and the blocks in order, so that only the values matter.
    pub(crate) fn norm(&self, parameters: &[usize], inputs: &[Values]) -> Result<f64, Error> {
        let mut total = 0.0;
        let sweep = Sweep { parameters, sums: Some(Access::Read), inputs, ..Sweep::default() };
        self.sweep(sweep, &mut |pieces| {
            let blocks = |piece: &Piece| vec![0.0; piece.range.len().div_ceil(BLOCK)];
            let mut squares = Vec::from_iter(pieces.iter().map(blocks));
            self.helpers.share_out(zip(pieces, &mut squares), |(piece, squares)| {
                self.with_gradient(piece.parameter, piece.input, &piece.sum, |gradient| {
                    self.kernel.sum_squares(gradient, squares);
                });
            });
            total = squares.iter().flatten().fold(total, |total, block| total + block);
            Ok(())
        })?;
        Ok(f64::sqrt(total))
    }

    /// Calls `apply` on the gradient that was given plus the one that was accumulated.
    fn with_gradient(
        &self,
        parameter: usize,
        given: Option<Slice>,
        sum: &Leased,
        apply: impl FnOnce(Slice),
    ) {
        match given {
            Some(given) if !self.entries[parameter].progress.has_sum => apply(given),
            Some(given) => {
                // A piece fits in the cache, so this copy costs no pass over memory.
                let mut total = sum.get().to_vec();
                self.kernel.add(given, &mut total);
                apply(Slice { dtype: DType::F32, bytes: cast_slice(&total) });
            }
            None => apply(Slice { dtype: DType::F32, bytes: cast_slice(sum.get()) }),
        }
    }
}

fn keep<T>(list: &mut Vec<T>, is_kept: &[bool]) {
    let mut is_kept = is_kept.iter();
    list.retain(|_| is_kept.next() == Some(&true));
}
