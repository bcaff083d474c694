//! A decoder for the Llama family, on the offloaded layers.

mod attention;
mod config;
mod model;
mod rope;
mod sampler;
mod synthetic;

use std::iter::zip;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use attention::HeadCache;
pub use config::Config;
use model::{Layer, Model, Projection};
use offramp_sched::Runtime;
use rayon::prelude::*;
pub use sampler::Sampler;
pub use synthetic::write_synthetic;

use crate::matrix::Matrix;
use crate::{Embedding, Error, ErrorKind, Linear, Weights, kernel};

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";
/// A longer prompt takes several passes, which bounds the activations.
const MOST_TOKENS_PER_PASS: usize = 512;
/// Fewer elements than this are not worth handing to another thread.
const TASK_ELEMENTS: usize = 1 << 14;

/// A causal language model whose weights stream through a runtime. It computes on the current rayon pool.
#[derive(Debug)]
pub struct Decoder {
    config: Config,
    model: Model<Arc<Matrix>>,
    runtime: Option<Runtime>,
    path: PathBuf,
}

/// One sequence's keys and values so far, for one [`Decoder`]. They are outside the budget.
#[derive(Clone, Debug, Default)]
pub struct Context {
    tokens: usize,
    /// The layers and heads, and the size of a head, once it has been used.
    shape: Option<[usize; 3]>,
    heads: Vec<HeadCache>,
}

impl Decoder {
    /// Checks `weights` against `config`, and gives their runtime the order in which a pass uses them.
    pub fn new(config: &Config, weights: &Weights) -> Result<Self, Error> {
        let mut order = Vec::new();
        let model = Model::build(config, |name, shape| {
            // Some tied checkpoints keep only the head.
            let only_head = name == EMBEDDING
                && config.tied
                && !weights.contains(EMBEDDING)
                && weights.contains(HEAD);
            let matrix = weights.shaped(if only_head { HEAD } else { name }, shape)?;
            order.push(matrix.clone());
            Ok::<_, Error>(matrix)
        })?;
        let surplus = format!("model.layers.{}.input_layernorm.weight", config.layers);
        if weights.contains(&surplus) {
            let cause = format!(
                "it has {surplus:?}, and the configuration says that there are only {} layers",
                config.layers
            );
            return Err(Error::in_file(ErrorKind::BadModel, weights.path(), cause));
        }
        // Lookups are not steps, so the embedding is one only as a tied head.
        let embedding = order.remove(0);
        order.extend(config.tied.then_some(embedding));
        if let Some(runtime) = weights.runtime() {
            runtime.set_trace(
                order
                    .iter()
                    .flat_map(|matrix| matrix.block_ids())
                    .map(|id| (Duration::ZERO, [id.read()])),
            )?;
        }
        Ok(Self {
            config: config.clone(),
            model,
            runtime: weights.runtime().cloned(),
            path: weights.path().into(),
        })
    }

    /// Appends `tokens` to `context`, and returns the logits for the token after them.
    ///
    /// After a failure the context is as it was.
    pub fn forward(&self, tokens: &[u32], context: &mut Context) -> Result<Vec<f32>, Error> {
        let invalid = |message| Err(Error::new(ErrorKind::InvalidInput, message));
        let Config { layers, kv_heads, head_size, .. } = self.config;
        if tokens.is_empty() {
            return invalid("there are no tokens to run");
        }
        if *context.shape.get_or_insert([layers, kv_heads, head_size])
            != [layers, kv_heads, head_size]
        {
            return invalid("the context belongs to another model");
        }
        context.heads.resize_with(layers * kv_heads, HeadCache::default);
        let before = context.tokens;
        // On a pool thread, no parallel loop has to put the caller to sleep.
        let logits = rayon::scope(|_| {
            tokens
                .chunks(MOST_TOKENS_PER_PASS)
                .try_fold(Vec::new(), |_, tokens| self.pass(tokens, context))
        });
        if logits.is_err() {
            context.tokens = before;
            context.heads.iter_mut().for_each(|head| head.truncate(before * head_size));
        }
        logits
    }

    fn pass(&self, tokens: &[u32], context: &mut Context) -> Result<Vec<f32>, Error> {
        let _pass = self.runtime.as_ref().map(Runtime::pass);
        let Model { embedding, layers, norm, head } = &self.model;
        let turns = self
            .config
            .rope
            .turns(self.config.head_size, context.tokens..context.tokens + tokens.len());
        let mut hidden = Embedding { table: embedding.clone() }.lookup(tokens)?;
        for (layer, cache) in zip(layers, context.heads.chunks_mut(self.config.kv_heads)) {
            let attended = self.attention(layer, &hidden, &turns, cache)?;
            add(&mut hidden, &attended);
            let mixed = self.mlp(layer, &hidden)?;
            add(&mut hidden, &mixed);
        }
        context.tokens += tokens.len();
        let last = self.normalize(norm, &hidden[hidden.len() - self.config.hidden..])?;
        let logits = Linear { weight: head.as_ref().unwrap_or(embedding).clone(), bias: None }
            .apply(&last)?;
        if logits.iter().any(|logit| !logit.is_finite()) {
            return Err(Error::in_file(
                ErrorKind::BadModel,
                &self.path,
                "the logits are not finite, so the weights are damaged",
            ));
        }
        Ok(logits)
    }

    fn attention(
        &self,
        layer: &Layer<Arc<Matrix>>,
        hidden: &[f32],
        turns: &[(f32, f32)],
        cache: &mut [HeadCache],
    ) -> Result<Vec<f32>, Error> {
        let input = self.normalize(&layer.attention_norm, hidden)?;
        let (mut queries, mut keys) = (layer.query.apply(&input)?, layer.key.apply(&input)?);
        let values = layer.value.apply(&input)?;
        if let Some([query_norm, key_norm]) = &layer.head_norms {
            (queries, keys) =
                (self.normalize(query_norm, &queries)?, self.normalize(key_norm, &keys)?);
        }
        rope::rotate(&mut queries, self.config.head_size, turns);
        rope::rotate(&mut keys, self.config.head_size, turns);
        layer.output.apply(&attention::attend(&self.config, cache, &queries, &keys, &values))
    }

    fn mlp(&self, layer: &Layer<Arc<Matrix>>, hidden: &[f32]) -> Result<Vec<f32>, Error> {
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

impl Projection<Arc<Matrix>> {
    fn apply(&self, inputs: &[f32]) -> Result<Vec<f32>, Error> {
        Linear { weight: self.weight.clone(), bias: self.bias.clone() }.apply(inputs)
    }
}

fn add(sums: &mut [f32], values: &[f32]) {
    zip(sums, values).for_each(|(sum, value)| *sum += value);
}
