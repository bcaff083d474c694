use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use offramp::Runtime;
use offramp::candle::{Context, Decoder, Sampler};
use offramp::prefix_cache::PrefixCache;
use offramp::sched::{Prediction, Stats};
use serde::Serialize;

use crate::progress::Progress;

/// The prediction is fixed after this many tokens, so that the rest put it to the test.
const TOKENS_BEFORE_PREDICTING: usize = 3;
/// Enough to show the prompt and then the steady state.
pub(super) const RECORDED_TOKENS: usize = 4;
/// Starts the name of a tier that holds keys and values.
pub(super) const KV: &str = "KV ";

pub(super) struct Request<'a> {
    pub(super) prompt: Vec<u32>,
    pub(super) max_tokens: usize,
    pub(super) stop_ids: &'a [u32],
    pub(super) sampler: Sampler,
    /// How many of the prompt's last passes are recorded, with the first tokens. Zero records nothing.
    pub(super) recorded_parts: usize,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StopReason {
    EndOfSequence,
    TokenLimit,
}

pub(super) struct Generation {
    pub(super) prompt_tokens: usize,
    pub(super) cached_prompt_tokens: usize,
    pub(super) tokens_per_pass: usize,
    pub(super) kv_bytes: u64,
    pub(super) tokens: Vec<u32>,
    pub(super) stop_reason: StopReason,
    /// What each token took. The first includes the prompt.
    pub(super) seconds: Vec<f64>,
    pub(super) prediction: Option<Prediction>,
    /// Before the prompt, after it, and after the last token.
    pub(super) stats: [Stats; 3],
}

impl Request<'_> {
    pub(super) fn run(
        &self,
        runtime: &Runtime,
        decoder: &Decoder,
        kv_cache: Option<&PrefixCache>,
        emit: impl FnMut(u32) -> Result<()> + Send,
    ) -> Result<Generation> {
        // Staying on a pool thread saves two wake-ups a token.
        rayon::scope(|_| self.generate(runtime, decoder, kv_cache, emit))
    }

    fn generate(
        &self,
        runtime: &Runtime,
        decoder: &Decoder,
        kv_cache: Option<&PrefixCache>,
        mut emit: impl FnMut(u32) -> Result<()>,
    ) -> Result<Generation> {
        let (before, mut start) = (stats(runtime), Instant::now());
        let restored = kv_cache.map(|cache| cache.restore(&self.prompt, None)).transpose()?;
        let mut context = restored.unwrap_or_default();
        let cached_prompt_tokens = context.tokens();
        let mut logits = self.prefill(runtime, decoder, &mut context)?;
        // Now too, so that a run that is interrupted keeps its prompt.
        kv_cache.iter().try_for_each(|cache| cache.store(&self.prompt, &context, None))?;
        let after_prompt = stats(runtime);

        let (mut sampler, mut sequence) = (self.sampler.clone(), self.prompt.clone());
        let (mut seconds, mut prediction) = (Vec::new(), None);
        let stop_reason = loop {
            let id = sampler.sample(&logits);
            seconds.push(start.elapsed().as_secs_f64());
            sequence.push(id);
            if seconds.len() <= TOKENS_BEFORE_PREDICTING {
                prediction = runtime.stats().prediction;
            }
            emit(id)?;
            if self.stop_ids.contains(&id) {
                break StopReason::EndOfSequence;
            } else if seconds.len() == self.max_tokens {
                break StopReason::TokenLimit;
            }
            start = Instant::now();
            logits = decoder.forward(&[id], &mut context)?;
        };
        let stats = [before, after_prompt, stats(runtime)];
        // The next turn's prompt starts with this reply.
        let run = &sequence[..context.tokens()];
        kv_cache.iter().try_for_each(|cache| cache.store(run, &context, None))?;
        let (prompt_tokens, tokens) = (self.prompt.len(), sequence.split_off(self.prompt.len()));
        Ok(Generation {
            prompt_tokens,
            cached_prompt_tokens,
            tokens_per_pass: decoder.tokens_per_pass(),
            kv_bytes: (context.tokens() * decoder.kv_bytes_per_token()) as u64,
            tokens,
            stop_reason,
            seconds,
            prediction,
            stats,
        })
    }

    /// Runs the part of the prompt that `context` lacks.
    fn prefill(
        &self,
        runtime: &Runtime,
        decoder: &Decoder,
        context: &mut Context,
    ) -> Result<Vec<f32>> {
        let (tokens, each) = (&self.prompt[context.tokens()..], decoder.tokens_per_pass());
        let (all, parts) = (tokens.len() as u64, tokens.len().div_ceil(each));
        let recorded = self.recorded_parts.min(parts);
        let unrecorded = if recorded > 0 { (parts - recorded) * each } else { 0 };
        let mut progress = Progress::of_tokens(format!("Running the prompt of {all} tokens"));
        let mut run = |part: Range<usize>| {
            let done = |share: f64| part.start as u64 + (share * part.len() as f64) as u64;
            decoder.forward_with_progress(&tokens[part.clone()], context, |share| {
                progress.set(done(share), all)
            })
        };
        if unrecorded > 0 {
            run(0..unrecorded)?;
        }
        if recorded > 0 {
            runtime.record(recorded - 1 + RECORDED_TOKENS);
        }
        Ok(run(unrecorded..tokens.len())?)
    }
}

/// The weights' statistics, with the tiers and links of the keys and values after theirs.
pub(super) fn stats(runtime: &Runtime) -> Stats {
    let mut all = runtime.stats();
    if let Some(mut kv) = runtime.kv_scheduler().map(|scheduler| scheduler.stats()) {
        let first = all.tiers.len();
        kv.tiers.iter_mut().for_each(|tier| tier.name.insert_str(0, KV));
        kv.links
            .iter_mut()
            .for_each(|link| (link.from, link.to) = (link.from + first, link.to + first));
        all.tiers.append(&mut kv.tiers);
        all.links.append(&mut kv.links);
        all.stall_seconds += kv.stall_seconds;
    }
    all
}
