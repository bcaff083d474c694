//! Says whether a model fits a machine and how fast it will decode, with neither at hand.

mod advice;
mod description;
mod experts;
mod found_gpu;
mod prompt;
mod runner;
mod setup;
mod shape;
mod topology;
mod workload;

pub use advice::Improvement;
pub use description::Description;
pub use experts::ExpertUse;
use offramp_plan::{Budget, CyclicPlanner, ExpertTrace, Machine, Plan, Planner, Trace, simulate};
use serde::Serialize;
pub use setup::{Priced, Setup};
pub use shape::Shape;
use workload::Workload;

use crate::Error;

const DEFAULT_CONTEXT_TOKENS: u64 = 2048;
/// Up to this batch, reading a weight is taken to outlast multiplying by it on any hardware.
const MEMORY_BOUND_BATCH: f64 = 4.0;

/// How fast will this model decode on this machine?
#[derive(Clone, Debug)]
#[must_use]
pub struct Question<'a> {
    shape: &'a Shape,
    setup: Setup,
    context_tokens: u64,
    batch: u64,
    kv_bits: u8,
    budget: Option<Budget>,
    expert_trace: Option<&'a ExpertTrace>,
}

/// The answer to a [`Question`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Forecast {
    /// The tokens that each sequence already has.
    pub context_tokens: u64,
    /// The sequences that decode together.
    pub batch: u64,
    /// The KV cache of all of them.
    pub kv_bytes: u64,
    /// The bits of each key and value in it.
    pub kv_bits: u8,
    /// Why Offramp's own decoder cannot run this. The figures are then those of an engine that could.
    pub obstacle: Option<String>,
    /// The time to run prompts that fill the context.
    pub prompt_seconds: f64,
    /// Whether that is only a floor, since the speed of arithmetic is not known.
    pub prompt_is_floor: bool,
    /// The memory for weights in the compute tier.
    pub budget_bytes: u64,
    /// Whether nothing has to move.
    pub resident: bool,
    /// Where the weights and the KV cache are, from the compute tier outward.
    pub tiers: Vec<TierUse>,
    /// What moves for each token.
    pub links: Vec<LinkUse>,
    /// For a mixture of experts, how often they are at hand.
    pub experts: Option<ExpertUse>,
    /// One pass, which gives each sequence a token.
    pub seconds_per_token: f64,
    /// The part of that in which it computes.
    pub compute_seconds: f64,
    /// The likeliest speed, of all the sequences together.
    pub tokens_per_second: f64,
    /// Whether that is only a ceiling: arithmetic may limit this batch, and its speed is not known.
    pub is_ceiling: bool,
    /// The low end of the error band.
    pub low_tokens_per_second: f64,
    /// The high end.
    pub high_tokens_per_second: f64,
    /// The name of the link that sets the pace, or `compute`.
    pub limited_by: String,
    /// What was assumed, or could mislead.
    pub notes: Vec<String>,
    /// One pass. Its first tier leaves out a KV cache that is outside the budget.
    #[serde(skip)]
    pub trace: Trace,
    /// The machine that it was planned on.
    #[serde(skip)]
    pub machine: Machine,
    /// The plan.
    #[serde(skip)]
    pub plan: Plan,
}

/// One tier in a [`Forecast`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TierUse {
    /// `gpu`, `host` or `disk`.
    pub name: String,
    /// Its size. A drive is taken to be large enough.
    pub capacity_bytes: Option<u64>,
    /// What no nearer tier keeps from token to token.
    pub kept_bytes: u64,
    /// The most that it holds, with what passes through. The drive holds the whole checkpoint.
    pub peak_bytes: u64,
}

/// One link in a [`Forecast`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LinkUse {
    /// Such as `disk to host`.
    pub name: String,
    /// What it carries in a pass.
    pub bytes: u64,
    /// How long that takes.
    pub seconds: f64,
}

impl<'a> Question<'a> {
    /// Asks about one sequence of 2,048 tokens, or of as many as the model allows.
    pub fn new(shape: &'a Shape, setup: &Setup) -> Self {
        let longest = shape.model.longest_context().unwrap_or(u64::MAX);
        let (context_tokens, kv_bits) =
            (DEFAULT_CONTEXT_TOKENS.min(longest), runner::kv_bits(shape, setup));
        Self {
            shape,
            setup: setup.clone(),
            context_tokens,
            batch: 1,
            kv_bits,
            budget: None,
            expert_trace: None,
        }
    }

    /// Sets the tokens that each sequence already has.
    pub fn context_tokens(self, context_tokens: u64) -> Self {
        Self { context_tokens, ..self }
    }

    /// Sets how many sequences decode together.
    pub fn batch(self, batch: u64) -> Self {
        Self { batch, ..self }
    }

    /// Sets the bits of each cached key and value. The default is what Offramp's decoder keeps, which
    /// is 32 on the CPU, or 16 for a model that it cannot run.
    pub fn kv_bits(self, kv_bits: u8) -> Self {
        Self { kv_bits, ..self }
    }

    /// Limits the weights in the compute tier, as a runtime's budget does.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// Takes a mixture's choices from a trace of that model, in place of a made-up routing.
    pub fn expert_trace(self, trace: &'a ExpertTrace) -> Self {
        Self { expert_trace: Some(trace), ..self }
    }

    /// Plans one pass and times it.
    pub fn answer(&self) -> Result<Forecast, Error> {
        let work = Workload::new(self)?;
        let (trace, machine) = (&work.trace, &work.machine);
        let plan = CyclicPlanner::default().plan(trace, machine)?;
        let timing = simulate(&plan, trace, machine)?;
        let peaks = offramp_plan::timeline(&plan, trace, machine, 2)?.peak_bytes(trace, machine);

        // Link `i` feeds tier `i`.
        let links = (0..timing.link_bytes.len()).map(|link| LinkUse {
            name: format!("{} to {}", work.names[link + 1], work.names[link]),
            bytes: timing.link_bytes[link],
            seconds: timing.link_seconds[link],
        });
        let links = Vec::from_iter(links.filter(|link| link.bytes > 0));
        let busiest = links.iter().max_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let limit = busiest.filter(|link| link.seconds > timing.compute_seconds);
        let tiers = work.names.iter().enumerate().map(|(tier, &name)| {
            let arriving = timing.link_bytes.get(tier).copied().unwrap_or(0);
            let leaving = tier.checked_sub(1).map_or(work.read_bytes, |on| timing.link_bytes[on]);
            let beside = if tier == 0 { work.kv_bytes_beside } else { 0 };
            let capacity_bytes = self.setup.tier_bytes().get(tier).copied();
            TierUse {
                name: name.into(),
                capacity_bytes,
                kept_bytes: leaving.saturating_sub(arriving) + work.idle_bytes[tier] + beside,
                peak_bytes: match capacity_bytes {
                    Some(_) => peaks[tier] + beside + work.shares[tier].copies,
                    None => peaks[tier].max(self.shape.weight_bytes()),
                },
            }
        });

        let streaming = work.experts.as_ref().filter(|experts| experts.missed_bytes > 0);
        // A router chooses late, so its loads hide only behind the compute on other experts.
        let loading = streaming.map_or(0.0, |experts| experts.seconds_to_load(machine));
        let seconds =
            timing.pass_seconds.max(timing.compute_seconds - work.expert_seconds + loading);
        let exposed = if streaming.is_some() { timing.compute_seconds } else { 0.0 };
        let miss_error = streaming.map_or(1.0, ExpertUse::error);
        let slowest = seconds.max(busiest.map_or(0.0, |link| link.seconds) * miss_error + exposed);
        let fastest = (timing.pass_seconds / miss_error).max(timing.compute_seconds).min(seconds);
        let (tokens, error) = (self.batch as f64, self.setup.error(limit.is_some()));
        let arithmetic = timing.compute_seconds * tokens / MEMORY_BOUND_BATCH;
        let is_ceiling = self.setup.speed.products.is_none() && arithmetic > seconds;
        let slowest = if is_ceiling { slowest.max(arithmetic) } else { slowest };
        Ok(Forecast {
            context_tokens: self.context_tokens,
            batch: self.batch,
            kv_bytes: work.kv_bytes,
            kv_bits: self.kv_bits,
            obstacle: self.obstacle(&work),
            prompt_seconds: self.prompt_seconds(&work),
            prompt_is_floor: self.setup.speed.products.is_none(),
            budget_bytes: work.budget_bytes,
            resident: links.is_empty(),
            tiers: tiers.collect(),
            seconds_per_token: seconds,
            compute_seconds: timing.compute_seconds,
            tokens_per_second: tokens / seconds,
            is_ceiling,
            low_tokens_per_second: tokens / slowest / (1.0 + error),
            high_tokens_per_second: tokens / fastest / (1.0 - error),
            limited_by: limit.map_or("compute".into(), |link| link.name.clone()),
            links,
            notes: self.notes(&work, is_ceiling),
            experts: work.experts,
            trace: work.trace,
            machine: work.machine,
            plan,
        })
    }

    fn notes(&self, work: &Workload, is_ceiling: bool) -> Vec<String> {
        let mut notes = self.setup.notes.clone();
        if let Some(longest) =
            self.shape.model.longest_context().filter(|&most| self.context_tokens > most)
        {
            notes.push(format!("The model is made for contexts of up to {longest} tokens."));
        }
        if work.kv_bytes_beside < work.kv_bytes {
            notes.push(
                "The KV cache is too large to stay whole, so it streams as weights do.".into(),
            );
        }
        if work
            .experts
            .as_ref()
            .is_some_and(|it| !it.from_trace && it.error() > 1.0 && it.missed_bytes > 0)
        {
            notes.push(
                "The hit rate is that of a typical router. A trace of this model's would give its own.".into(),
            );
        }
        if is_ceiling {
            notes
                .push("Only memory is priced, and arithmetic may limit a batch this large.".into());
        }
        notes
    }
}
