//! A pass's operations with our own kernel, on plain slices.

use std::iter::zip;
use std::sync::Arc;

use offramp_compute::kernel;
use offramp_model::Hyperparameters;
use rayon::prelude::*;

use super::activations::{Activations, Buffers, widest};
use super::forward::Operations;
use super::{Context, Decoder, LayerDone, attention, paged_attention, rope};
use crate::matrix::Matrix;
use crate::{Error, Linear};

/// Fewer elements than this are not worth handing to another thread.
const TASK_ELEMENTS: usize = 1 << 14;

struct OnCpu<'a> {
    config: &'a Hyperparameters,
    context: &'a mut Context,
    turns: Vec<(f32, f32)>,
    buffers: &'a Buffers,
    /// For a product before it is transposed, and for attention's scores.
    scratch: Vec<f32>,
    /// How far those scores may make it grow.
    max_scores: usize,
}

impl Decoder {
    /// `rows` are the tokens' embeddings.
    pub(super) fn pass_on_cpu(
        &self,
        rows: Vec<f32>,
        context: &mut Context,
        layer_done: LayerDone,
    ) -> Result<Vec<f32>, Error> {
        let (config, inner) = (&self.config, self.model.inner());
        let (tokens, widest) = (rows.len() / config.hidden, widest(config, inner));
        let buffers = &Buffers::new(config, inner, tokens);
        let on = &mut OnCpu {
            config,
            turns: rope::turns(config, context.tokens..context.tokens + tokens),
            context,
            buffers,
            scratch: vec![0.0; tokens * widest],
            max_scores: self.tokens_per_pass * widest,
        };
        Ok(self.model.forward(on, buffers.adopt(rows), layer_done)?.to_vec())
    }
}

impl<'a> Operations for OnCpu<'a> {
    type Values = Activations<'a>;

    fn copy(&mut self, values: &Self::Values) -> Self::Values {
        let mut copy = self.buffers.take(values.len());
        copy.copy_from_slice(values);
        copy
    }

    fn last_token(&mut self, values: Self::Values) -> Result<Self::Values, Error> {
        let mut last = self.buffers.take(self.config.hidden);
        last.copy_from_slice(&values[values.len() - self.config.hidden..]);
        Ok(last)
    }

    fn add(&mut self, mut sums: Self::Values, terms: Self::Values) -> Result<Self::Values, Error> {
        zip(&mut *sums, &*terms).for_each(|(sum, term)| *sum += term);
        Ok(sums)
    }

    fn normalize(
        &mut self,
        weight: &Arc<Matrix>,
        mut values: Self::Values,
    ) -> Result<Self::Values, Error> {
        weight.for_each_block(|_, weight| {
            for run in values.chunks_mut(weight.columns) {
                let mean_square =
                    run.iter().map(|value| value * value).sum::<f32>() / run.len() as f32;
                let scale = (mean_square + self.config.norm_epsilon).sqrt().recip();
                zip(run, weight.element.widen(weight.bytes))
                    .for_each(|(value, weight)| *value = *value * scale * weight);
            }
        })?;
        Ok(values)
    }

    fn project(&mut self, linear: &Linear, values: &Self::Values) -> Result<Self::Values, Error> {
        let tokens = values.len() / linear.weight.columns();
        let mut outputs = self.buffers.take(tokens * linear.weight.layout.rows);
        linear.apply_into(values, &mut self.scratch, &mut outputs)?;
        Ok(outputs)
    }

    fn rotate(&mut self, mut heads: Self::Values) -> Result<Self::Values, Error> {
        rope::rotate(&mut heads, self.config.head_size, &self.turns);
        Ok(heads)
    }

    fn attend(&mut self, layer: usize, new: [Self::Values; 3]) -> Result<Self::Values, Error> {
        let (config, new) = (self.config, new.each_ref().map(|values| &**values));
        let mut attended = self.buffers.take(new[0].len());
        attended.fill(0.0);
        match &mut self.context.pages {
            Some(pages) => {
                let (place, scores) =
                    ((layer, self.context.tokens), (&mut self.scratch, self.max_scores));
                paged_attention::attend(config, pages, place, scores, new, &mut attended)?;
            }
            None => {
                let cache = &mut self.context.heads[layer * config.kv_heads..][..config.kv_heads];
                attention::attend(config, cache, new, &mut attended);
            }
        }
        Ok(attended)
    }

    fn gate(
        &mut self,
        mut gates: Self::Values,
        values: Self::Values,
    ) -> Result<Self::Values, Error> {
        let tasks = gates.par_chunks_mut(TASK_ELEMENTS).zip(values.par_chunks(TASK_ELEMENTS));
        tasks.for_each(|(gates, values)| kernel::swiglu(gates, values));
        Ok(gates)
    }
}
