//! One pass with our own kernel, on plain slices.

use std::iter::zip;

use rayon::prelude::*;

use super::model::{Layer, Model};
use super::{Context, Decoder, LayerDone, attention, paged_attention, rope};
use crate::matrix::Matrix;
use crate::{Error, kernel};

/// Fewer elements than this are not worth handing to another thread.
const TASK_ELEMENTS: usize = 1 << 14;

impl Decoder {
    /// `hidden` starts as the tokens' embeddings.
    pub(super) fn pass_on_cpu(
        &self,
        mut hidden: Vec<f32>,
        context: &mut Context,
        layer_done: LayerDone,
    ) -> Result<Vec<f32>, Error> {
        let Model { layers, norm, head, .. } = &self.model;
        let turns = rope::turns(
            &self.config,
            context.tokens..context.tokens + hidden.len() / self.config.hidden,
        );

        for (index, layer) in layers.iter().enumerate() {
            let attended = self.attention(index, &hidden, &turns, context)?;
            add(&mut hidden, &attended);
            let mixed = self.mlp(layer, &hidden)?;
            add(&mut hidden, &mixed);
            layer_done();
        }
        let last = self.normalize(norm, &hidden[hidden.len() - self.config.hidden..])?;
        head.apply(&last)
    }

    fn attention(
        &self,
        index: usize,
        hidden: &[f32],
        turns: &[(f32, f32)],
        context: &mut Context,
    ) -> Result<Vec<f32>, Error> {
        let (layer, config) = (&self.model.layers[index], &self.config);
        let input = self.normalize(&layer.attention_norm, hidden)?;
        let (mut queries, mut keys) = (layer.query.apply(&input)?, layer.key.apply(&input)?);
        let values = layer.value.apply(&input)?;
        if let Some((query_norm, key_norm)) = &layer.head_norms {
            (queries, keys) =
                (self.normalize(query_norm, &queries)?, self.normalize(key_norm, &keys)?);
        }
        rope::rotate(&mut queries, self.config.head_size, turns);
        rope::rotate(&mut keys, self.config.head_size, turns);
        let attended = match &mut context.pages {
            Some(pages) => {
                // The gates are not there yet, so their room is free.
                let max_scores = self.tokens_per_pass * layer.gate.weight.layout.rows;
                let (place, new) = ((index, context.tokens), [&queries[..], &keys, &values]);
                paged_attention::attend(config, pages, place, max_scores, new)?
            }
            None => {
                let cache = &mut context.heads[index * config.kv_heads..][..config.kv_heads];
                attention::attend(config, cache, &queries, &keys, &values)
            }
        };
        layer.output.apply(&attended)
    }

    fn mlp(&self, layer: &Layer, hidden: &[f32]) -> Result<Vec<f32>, Error> {
        let input = self.normalize(&layer.mlp_norm, hidden)?;
        let (mut gates, values) = (layer.gate.apply(&input)?, layer.up.apply(&input)?);
        let tasks = gates.par_chunks_mut(TASK_ELEMENTS).zip(values.par_chunks(TASK_ELEMENTS));
        tasks.for_each(|(gates, values)| kernel::swiglu(gates, values));
        layer.down.apply(&gates)
    }

    /// RMS-normalises each run of `input` that is as long as `weight`.
    fn normalize(&self, weight: &Matrix, input: &[f32]) -> Result<Vec<f32>, Error> {
        let mut output = Vec::with_capacity(input.len());
        weight.for_each_block(|_, weight| {
            for run in input.chunks(weight.columns) {
                let mean_square =
                    run.iter().map(|value| value * value).sum::<f32>() / run.len() as f32;
                let scale = (mean_square + self.config.norm_epsilon).sqrt().recip();
                output.extend(
                    zip(run, weight.element.widen(weight.bytes))
                        .map(|(value, weight)| value * scale * weight),
                );
            }
        })?;
        Ok(output)
    }
}

fn add(sums: &mut [f32], values: &[f32]) {
    zip(sums, values).for_each(|(sum, value)| *sum += value);
}
