use std::fmt;

use bytesize::ByteSize;
use offramp::report::plain_name;
use offramp::sched::{CPUOffloadStats, Stats};
use offramp::{Model, Runtime};
use offramp_util::{duration, median, printable};
use serde::Serialize;

use super::generate::{self, Generation, StopReason};
use super::phase::Verdict;
use crate::speed::pace;

/// The JSON document, and the table that shows it.
#[derive(Serialize)]
pub(super) struct Report {
    pub(super) tokens: Vec<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) seed: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) equals_resident_run: Option<bool>,
    stop_reason: StopReason,
    pub(super) past_context: bool,
    device: String,
    calibrated: bool,
    weight_bytes: u64,
    budget_bytes: u64,
    peak_bytes: u64,
    kv_bytes: u64,
    kv_budget_bytes: Option<u64>,
    pub(super) memory_bytes: Option<u64>,
    pub(super) peak_resident_bytes: Option<u64>,
    pub(super) tokens_per_pass: usize,
    pub(super) prompt_tokens: usize,
    pub(super) cached_prompt_tokens: usize,
    prompt_seconds: f64,
    prompt_stall_seconds: f64,
    prompt_limited_by: String,
    seconds_per_token: f64,
    median_seconds_per_token: f64,
    predicted_seconds_per_token: f64,
    stall_seconds: f64,
    limited_by: String,
    stats: CPUOffloadStats,
    runtime: Stats,
    /// Of the prompt, and of the tokens after the first if there were any.
    #[serde(skip)]
    verdicts: (Verdict, Option<Verdict>),
}

impl Report {
    pub(super) fn new(generation: Generation, runtime: &Runtime, model: &Model) -> Self {
        let stats = generate::stats(runtime);
        let decoding = &generation.seconds[usize::from(generation.seconds.len() > 1)..];
        let ([start, middle, end], on_gpu) = (&generation.stats, runtime.gpu().is_some());
        let prompt = Verdict::new([start, middle], generation.seconds[0], on_gpu);
        let rest = (generation.seconds.len() > 1)
            .then(|| Verdict::new([middle, end], decoding.iter().sum(), on_gpu));
        let length = (generation.prompt_tokens + generation.tokens.len() - 1) as u64;
        Self {
            stop_reason: generation.stop_reason,
            past_context: model
                .config()
                .description()
                .longest_context()
                .is_some_and(|most| length > most),
            tokens: generation.tokens,
            text: None,
            seed: None,
            equals_resident_run: None,
            device: runtime
                .gpu()
                .map_or("cpu".into(), |gpu| format!("cuda:{} ({})", gpu.index(), gpu.name())),
            calibrated: runtime.profile().is_some(),
            weight_bytes: model.footprint().weight_bytes,
            budget_bytes: stats.tiers[0].capacity_bytes,
            peak_bytes: stats.tiers[0].peak_bytes,
            kv_bytes: generation.kv_bytes,
            kv_budget_bytes: runtime.kv_scheduler().map(|scheduler| scheduler.budget_bytes()),
            memory_bytes: None,
            peak_resident_bytes: None,
            tokens_per_pass: generation.tokens_per_pass,
            prompt_tokens: generation.prompt_tokens,
            cached_prompt_tokens: generation.cached_prompt_tokens,
            prompt_seconds: generation.seconds[0],
            prompt_stall_seconds: prompt.stall_seconds,
            prompt_limited_by: prompt.limited_by(),
            seconds_per_token: decoding.iter().sum::<f64>() / decoding.len() as f64,
            median_seconds_per_token: median(decoding.to_vec()),
            predicted_seconds_per_token: generation
                .prediction
                .map_or(f64::NAN, |prediction| prediction.pass_seconds),
            stall_seconds: stats.stall_seconds,
            limited_by: rest.as_ref().unwrap_or(&prompt).limited_by(),
            verdicts: (prompt, rest),
            stats: CPUOffloadStats::from(&stats),
            runtime: stats,
        }
    }

    pub(super) fn headlines(&self) -> [(&'static str, String); 4] {
        [
            ("Device", self.device.clone()),
            (
                "Budget",
                format!("{} for {}", ByteSize(self.budget_bytes), ByteSize(self.weight_bytes)),
            ),
            ("Speed", pace(self.seconds_per_token.recip())),
            ("Limited by", plain_name(&self.limited_by)),
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |name: &str, value: String| writeln!(f, "{name:<12}{}", printable(value));
        let share = 100.0 * self.budget_bytes as f64 / self.weight_bytes as f64;
        let (budget, weights, peak) =
            (ByteSize(self.budget_bytes), ByteSize(self.weight_bytes), ByteSize(self.peak_bytes));
        row("device", self.device.clone())?;
        if let Some(peak) = self.peak_resident_bytes.map(ByteSize) {
            let limit = self.memory_bytes.map(|bytes| format!(" of {}", ByteSize(bytes)));
            row(
                "memory",
                format!("peak {peak}{} for the whole process", limit.unwrap_or_default()),
            )?;
        }
        row("budget", format!("{budget}, {share:.0}% of {weights} of weights; {peak} of it used"))?;
        let place = match self.kv_budget_bytes {
            Some(room) if room < self.kv_bytes => {
                format!("in {} of RAM and on disk", ByteSize(room))
            }
            Some(room) => format!("in {} of their own", ByteSize(room)),
            None => "on top of the budget".into(),
        };
        row("context", format!("{} of keys and values, {place}", ByteSize(self.kv_bytes)))?;
        let (count, time) = (self.prompt_tokens, duration(self.prompt_seconds));
        row(
            "prompt",
            format!("{count} tokens in {time}, limited by {}", self.verdicts.0.in_words()),
        )?;
        if self.cached_prompt_tokens > 0 {
            row(
                "kv cache",
                format!("{} of those tokens were restored", self.cached_prompt_tokens),
            )?;
        }
        if let Some(verdict) = &self.verdicts.1 {
            row("speed", pace(self.seconds_per_token.recip()))?;
            let [predicted, measured] = [self.predicted_seconds_per_token, self.seconds_per_token]
                .map(|seconds| 1e3 * seconds);
            row("per token", format!("{predicted:.1} ms predicted, {measured:.1} ms measured"))?;
            row("limited by", verdict.in_words())?;
        }
        for link in self.runtime.links.iter().filter(|link| link.bytes > 0) {
            let [from, to] =
                [link.from, link.to].map(|tier| plain_name(&self.runtime.tiers[tier].name));
            let rate = ByteSize((link.bytes as f64 / link.busy_seconds) as u64).display().si();
            row(
                "moved",
                format!("{} from {from} to {to} at {rate}/s; {}", ByteSize(link.bytes), link.mode),
            )?;
        }
        let reason = match self.stop_reason {
            StopReason::EndOfSequence => "the model ended its reply",
            StopReason::TokenLimit => "the limit was reached, which --tokens raises",
        };
        row("stopped", format!("at token {}: {reason}", self.tokens.len()))?;
        for cause in self.runtime.tiers.iter().filter_map(|tier| tier.lost.as_ref()) {
            row("warning", format!("{cause}; the checkpoint was read instead"))?;
        }
        if let Some(seed) = self.seed {
            row("seed", seed.to_string())?;
        }
        if self.equals_resident_run == Some(true) {
            row("checked", format!("all {} tokens equal a resident run's", self.tokens.len()))?;
        }
        Ok(())
    }
}
