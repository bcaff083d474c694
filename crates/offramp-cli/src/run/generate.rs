use std::time::Instant;

use anyhow::Result;
use offramp::Runtime;
use offramp::candle::{Context, Decoder, Sampler};
use offramp::prefix_cache::PrefixCache;
use offramp::sched::Prediction;

/// The prediction is fixed after this many tokens, so that the rest put it to the test.
const TOKENS_BEFORE_PREDICTING: usize = 3;

pub(super) struct Request<'a> {
    pub(super) prompt: Vec<u32>,
    pub(super) max_tokens: usize,
    pub(super) stop_ids: &'a [u32],
    pub(super) sampler: Sampler,
}

#[derive(Default)]
pub(super) struct Generation {
    pub(super) prompt_tokens: usize,
    pub(super) cached_prompt_tokens: usize,
    pub(super) tokens: Vec<u32>,
    /// What each token took. The first includes the prompt.
    pub(super) seconds: Vec<f64>,
    pub(super) prediction: Option<Prediction>,
}

impl Request<'_> {
    pub(super) fn run(
        &self,
        runtime: &Runtime,
        decoder: &Decoder,
        mut kv_cache: Option<&PrefixCache>,
        mut emit: impl FnMut(u32) -> Result<()> + Send,
    ) -> Result<Generation> {
        let (mut context, mut sampler, mut input) =
            (Context::default(), self.sampler.clone(), self.prompt.clone());
        let mut generation = Generation { prompt_tokens: input.len(), ..Generation::default() };
        // Staying on a pool thread saves two wake-ups a token.
        rayon::scope(|_| {
            loop {
                let start = Instant::now();
                let logits = match kv_cache.take() {
                    Some(cache) => {
                        let prefill = cache.prefill(&input, None)?;
                        (context, generation.cached_prompt_tokens) =
                            (prefill.context, prefill.restored_tokens);
                        prefill.logits
                    }
                    None => decoder.forward(&input, &mut context)?,
                };
                let id = sampler.sample(&logits);
                generation.seconds.push(start.elapsed().as_secs_f64());
                generation.tokens.push(id);
                if generation.tokens.len() <= TOKENS_BEFORE_PREDICTING {
                    generation.prediction = runtime.stats().prediction;
                }
                emit(id)?;
                if generation.tokens.len() == self.max_tokens || self.stop_ids.contains(&id) {
                    return Ok(generation);
                }
                input = vec![id];
            }
        })
    }
}
