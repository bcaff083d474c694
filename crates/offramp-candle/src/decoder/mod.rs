//! A decoder for the Llama family, on the offloaded layers.

mod activations;
mod attention;
mod config;
mod context;
mod device_attention;
mod forward;
mod model;
mod on_cpu;
mod on_device;
mod paged_attention;
mod pages;
mod rope;
mod sampler;
mod sequence;
mod synthetic;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use config::Config;
pub use context::Context;
use model::{Listed, Model};
use offramp_model::{Hyperparameters, Role};
use offramp_sched::Runtime;
use pages::Room;
pub use sampler::Sampler;
pub use sequence::SequenceFootprint;
pub use synthetic::write_synthetic;

use crate::pool::{lead, require_pool};
use crate::{Embedding, Error, ErrorKind, Weights};

/// Hears of each layer that has been run.
type LayerDone<'a> = &'a mut (dyn FnMut() + Send);

/// A causal language model whose weights stream through a runtime. It computes where its
/// weights do: on the current rayon pool, or [on a device](Weights::on_device).
#[derive(Debug)]
pub struct Decoder {
    config: Hyperparameters,
    model: Model,
    runtime: Option<Runtime>,
    path: PathBuf,
    tokens_per_pass: usize,
    kv_room: Option<Arc<Room>>,
}

impl Decoder {
    /// A longer prompt takes several passes, which bounds the activations.
    pub const MAX_TOKENS_PER_PASS: usize = Hyperparameters::MAX_TOKENS_PER_PASS;

    /// Checks `weights` against `config`, and gives their runtime the order in which a pass uses them.
    pub fn new(config: &Config, weights: &Weights) -> Result<Self, Error> {
        let Config { description, hyperparameters } = config;
        description.check_tensors(weights.path(), weights.tensors())?;
        let [embedding, head] = description.tables(weights.tensors(), &weights.files);
        let tables = [weights.matrix(embedding)?, weights.matrix(head)?];
        let parts = description.parts().iter().filter(|part| part.role == Role::Dense);
        let listed = parts.map(|part| Ok((part.name.as_str(), weights.matrix(&part.name)?)));
        let listed = listed.collect::<Result<Listed, Error>>()?;
        let model = Model::new(&listed, hyperparameters.layers, tables);
        if let Some(runtime) = weights.runtime() {
            let order = model.order_of_use();
            let steps = order.iter().flat_map(|matrix| matrix.steps());
            runtime.set_trace(steps.map(|id| (Duration::ZERO, [id.read()])))?;
        }
        Ok(Self {
            config: *hyperparameters,
            model,
            runtime: weights.runtime().cloned(),
            path: weights.path().into(),
            tokens_per_pass: Self::MAX_TOKENS_PER_PASS,
            kv_room: None,
        })
    }

    /// Loads what stays resident, and waits for that. On a GPU that includes the embedding, if
    /// host memory has room for it.
    ///
    /// It only saves the first pass some waiting, so a failure is left for that to report.
    pub fn preload(&self) {
        self.runtime.iter().for_each(Runtime::preload);
        let order = self.model.order_of_use();
        let _ = order.iter().filter(|it| it.is_copied()).try_for_each(|it| it.vector().map(drop));
        let _ = self.model.embedding.load_in_host();
    }

    /// Keeps the keys and values of new contexts in `bytes` of `runtime`'s budget, which they all
    /// share. What does not fit spills to its other tiers, and no bit of the logits changes.
    ///
    /// It may be the weights' runtime, whose plans then leave that much free. It is for the CPU only.
    pub fn with_kv_in(self, runtime: &Runtime, bytes: u64) -> Result<Self, Error> {
        if self.model.embedding.device().is_some() || runtime.is_on_device() {
            let message = "keys and values spill only when they are computed with on the CPU";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let room = Room::new(runtime, bytes, self.config.head_size)?;
        Ok(Self { kv_room: Some(room.into()), ..self })
    }

    /// Runs a prompt `tokens` at a time, from 1 to [the default](Self::MAX_TOKENS_PER_PASS). Fewer
    /// take less memory and more passes. On the CPU no bit of the logits changes.
    #[must_use]
    pub fn with_tokens_per_pass(self, tokens: usize) -> Self {
        Self { tokens_per_pass: tokens.clamp(1, Self::MAX_TOKENS_PER_PASS), ..self }
    }

    /// How many tokens of a prompt one pass takes.
    pub fn tokens_per_pass(&self) -> usize {
        self.tokens_per_pass
    }

    /// Appends `tokens` to `context`, and returns the logits for the token after them.
    ///
    /// After a failure the context is as it was.
    pub fn forward(&self, tokens: &[u32], context: &mut Context) -> Result<Vec<f32>, Error> {
        self.forward_with_progress(tokens, context, |_| ())
    }

    /// As [`forward`](Self::forward). After each layer, `progress` hears the share of the work that is done.
    pub fn forward_with_progress(
        &self,
        tokens: &[u32],
        context: &mut Context,
        mut progress: impl FnMut(f64) + Send,
    ) -> Result<Vec<f32>, Error> {
        if tokens.is_empty() {
            return Err(Error::new(ErrorKind::InvalidRequest, "there are no tokens to run"));
        }
        self.config.check_length(context.tokens + tokens.len())?;
        require_pool()?;
        self.adopt(context)?;
        if self.model.embedding.device().is_none() {
            self.reserve(context, tokens.len())?;
        }
        let (before, all, mut done) = (context.tokens, tokens.len() * self.config.layers, 0);
        let mut run = || {
            tokens.chunks(self.tokens_per_pass).try_fold(Vec::new(), |_, tokens| {
                self.pass(tokens, context, &mut || {
                    done += tokens.len();
                    progress(done as f64 / all as f64);
                })
            })
        };
        // A GPU's stream may be this thread's own.
        let logits = if self.model.embedding.device().is_some() { run() } else { lead(run) };
        logits.inspect_err(|_| self.truncate(context, before))
    }

    fn pass(
        &self,
        tokens: &[u32],
        context: &mut Context,
        layer_done: LayerDone,
    ) -> Result<Vec<f32>, Error> {
        let _pass = self.runtime.as_ref().map(Runtime::pass);
        let rows = Embedding { table: self.model.embedding.clone() }.lookup(tokens)?;
        let logits = match self.model.embedding.device() {
            Some(device) => self.pass_on_device(device, rows, context, layer_done)?,
            None => self.pass_on_cpu(rows, context, layer_done)?,
        };
        self.append(context, tokens);
        if logits.iter().any(|logit| !logit.is_finite()) {
            let cause = "the logits are not finite, so the weights are damaged";
            return Err(Error::in_file(ErrorKind::InvalidData, &self.path, cause));
        }
        Ok(logits)
    }
}
