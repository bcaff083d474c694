//! A decoder for the Llama family, on the offloaded layers.

mod attention;
mod config;
mod context;
mod model;
mod on_cpu;
mod on_device;
mod rope;
mod sampler;
mod synthetic;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use config::Config;
pub use context::Context;
use model::Model;
use offramp_sched::Runtime;
pub use sampler::Sampler;
pub use synthetic::write_synthetic;

use crate::matrix::Matrix;
use crate::{Embedding, Error, ErrorKind, Weights};

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

/// A causal language model whose weights stream through a runtime. It computes where its
/// weights do: on the current rayon pool, or [on a device](Weights::on_device).
#[derive(Debug)]
pub struct Decoder {
    config: Config,
    model: Model<Arc<Matrix>>,
    runtime: Option<Runtime>,
    path: PathBuf,
}

impl Decoder {
    /// A longer prompt takes several passes, which bounds the activations.
    pub const MAX_TOKENS_PER_PASS: usize = 512;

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
            return Err(Error::in_file(ErrorKind::InvalidData, weights.path(), cause));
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
        if tokens.is_empty() {
            return Err(Error::new(ErrorKind::InvalidRequest, "there are no tokens to run"));
        }
        self.adopt(context)?;
        let before = context.tokens;
        let mut run = || {
            let mut passes = tokens.chunks(Self::MAX_TOKENS_PER_PASS);
            passes.try_fold(Vec::new(), |_, tokens| self.pass(tokens, context))
        };
        // On a pool thread, no parallel loop has to put the caller to sleep. A GPU's stream may be this thread's own.
        let logits =
            if self.model.embedding.device().is_some() { run() } else { rayon::scope(|_| run()) };
        logits.inspect_err(|_| self.truncate(context, before))
    }

    fn pass(&self, tokens: &[u32], context: &mut Context) -> Result<Vec<f32>, Error> {
        let _pass = self.runtime.as_ref().map(Runtime::pass);
        let rows = Embedding { table: self.model.embedding.clone() }.lookup(tokens)?;
        let logits = match self.model.embedding.device() {
            Some(device) => {
                self.pass_on_device(device, rows, context.tokens, &mut context.on_device)?
            }
            None => self.pass_on_cpu(rows, context)?,
        };
        self.append(context, tokens);
        if logits.iter().any(|logit| !logit.is_finite()) {
            let cause = "the logits are not finite, so the weights are damaged";
            return Err(Error::in_file(ErrorKind::InvalidData, &self.path, cause));
        }
        Ok(logits)
    }
}
