//! One pass with our own kernel, on plain slices.

use std::iter::zip;

use offramp_model::Hyperparameters;
use rayon::prelude::*;

use super::model::{Layer, Model};
use super::{Context, Decoder, LayerDone, attention, paged_attention, rope};
use crate::matrix::Matrix;
use crate::{Error, kernel};

/// Fewer elements than this are not worth handing to another thread.
const TASK_ELEMENTS: usize = 1 << 14;

/// What a pass computes in. Every layer uses it again, so its size is known and no layer waits for new pages.
struct Activations {
    tokens: usize,
    /// What goes into attention or the MLP, and then what comes out.
    narrow: Vec<f32>,
    /// The queries and what they attend to, and then the gates and their values.
    wide: [Vec<f32>; 2],
    keys_and_values: [Vec<f32>; 2],
    /// For a product before it is transposed, and for attention's scores.
    scratch: Vec<f32>,
}

/// The most that a product has for one token, in a model whose MLP is `inner` wide.
fn widest(config: &Hyperparameters, inner: usize) -> usize {
    inner.max(config.hidden).max(config.heads * config.head_size)
}

/// How many numbers a pass holds for each token: its [`Activations`], its hidden state and its turns.
pub(super) fn elements_per_token(config: &Hyperparameters, inner: usize) -> usize {
    2 * config.hidden + 3 * widest(config, inner) + (2 * config.kv_heads + 1) * config.head_size
}

impl Decoder {
    /// `hidden` starts as the tokens' embeddings.
    pub(super) fn pass_on_cpu(
        &self,
        mut hidden: Vec<f32>,
        context: &mut Context,
        layer_done: LayerDone,
    ) -> Result<Vec<f32>, Error> {
        let (Model { layers, norm, head, .. }, config) = (&self.model, &self.config);
        let tokens = hidden.len() / config.hidden;
        let turns = rope::turns(config, context.tokens..context.tokens + tokens);
        let (zeros, widest) = (|width| vec![0.0; tokens * width], widest(config, self.inner()));
        let room = &mut Activations {
            tokens,
            narrow: zeros(config.hidden),
            wide: [widest; 2].map(zeros),
            keys_and_values: [config.kv_heads * config.head_size; 2].map(zeros),
            scratch: zeros(widest),
        };

        for (index, layer) in layers.iter().enumerate() {
            room.narrow.copy_from_slice(&hidden);
            self.attention(index, &turns, context, room)?;
            add(&mut hidden, &room.narrow);
            room.narrow.copy_from_slice(&hidden);
            self.mlp(layer, room)?;
            add(&mut hidden, &room.narrow);
            layer_done();
        }
        let last = &mut hidden[(tokens - 1) * config.hidden..];
        self.normalize(norm, last)?;
        head.apply(last)
    }

    /// The width of the MLP.
    pub(super) fn inner(&self) -> usize {
        self.model.layers[0].gate.weight.layout.rows
    }

    fn attention(
        &self,
        index: usize,
        turns: &[(f32, f32)],
        context: &mut Context,
        room: &mut Activations,
    ) -> Result<(), Error> {
        let (layer, config) = (&self.model.layers[index], &self.config);
        let Activations { tokens, narrow, wide, keys_and_values: [keys, values], scratch } = room;
        let [queries, attended] =
            wide.each_mut().map(|all| &mut all[..*tokens * config.heads * config.head_size]);
        self.normalize(&layer.attention_norm, narrow)?;
        layer.query.apply_into(narrow, scratch, queries)?;
        layer.key.apply_into(narrow, scratch, keys)?;
        layer.value.apply_into(narrow, scratch, values)?;
        if let Some((query_norm, key_norm)) = &layer.head_norms {
            self.normalize(query_norm, queries)?;
            self.normalize(key_norm, keys)?;
        }
        rope::rotate(queries, config.head_size, turns);
        rope::rotate(keys, config.head_size, turns);
        attended.fill(0.0);
        let new = [&*queries, keys, values];
        match &mut context.pages {
            Some(pages) => {
                let scores = (&mut *scratch, self.tokens_per_pass * widest(config, self.inner()));
                paged_attention::attend(
                    config,
                    pages,
                    (index, context.tokens),
                    scores,
                    new,
                    attended,
                )?;
            }
            None => {
                let cache = &mut context.heads[index * config.kv_heads..][..config.kv_heads];
                attention::attend(config, cache, new, attended);
            }
        }
        layer.output.apply_into(attended, scratch, narrow)
    }

    fn mlp(&self, layer: &Layer, room: &mut Activations) -> Result<(), Error> {
        let Activations { tokens, narrow, wide, scratch, .. } = room;
        let [gates, values] = wide.each_mut().map(|all| &mut all[..*tokens * self.inner()]);
        self.normalize(&layer.mlp_norm, narrow)?;
        layer.gate.apply_into(narrow, scratch, gates)?;
        layer.up.apply_into(narrow, scratch, values)?;
        let tasks = gates.par_chunks_mut(TASK_ELEMENTS).zip(values.par_chunks(TASK_ELEMENTS));
        tasks.for_each(|(gates, values)| kernel::swiglu(gates, values));
        layer.down.apply_into(gates, scratch, narrow)
    }

    /// RMS-normalises each run of `values` that is as long as `weight`.
    fn normalize(&self, weight: &Matrix, values: &mut [f32]) -> Result<(), Error> {
        weight.for_each_block(|_, weight| {
            for run in values.chunks_mut(weight.columns) {
                let mean_square =
                    run.iter().map(|value| value * value).sum::<f32>() / run.len() as f32;
                let scale = (mean_square + self.config.norm_epsilon).sqrt().recip();
                zip(run, weight.element.widen(weight.bytes))
                    .for_each(|(value, weight)| *value = *value * scale * weight);
            }
        })
    }
}

fn add(sums: &mut [f32], values: &[f32]) {
    zip(sums, values).for_each(|(sum, value)| *sum += value);
}
