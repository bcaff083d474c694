//! How often a mixture's experts are at hand, by replaying the scheduler's policy on a routing.

use std::borrow::Cow;
use std::collections::HashSet;

use offramp_model::{Part, Role};
use offramp_plan::{ExpertTrace, Machine};
use serde::Serialize;

use super::Question;
use crate::{Error, ErrorKind};

/// A made-up routing stands for a larger model with so many layers and experts, and runs until it
/// has made about so many choices, within these passes.
const MOST_LAYERS: u64 = 16;
const MOST_EXPERTS: u64 = 1024;
const CHOICES: u64 = 1 << 16;
const LEAST_PASSES: u64 = 16;
const MOST_PASSES: u64 = 1024;
/// A larger batch uses nearly every expert, so that it matters little which are kept.
const MOST_SEQUENCES: u64 = 256;
/// The factor by which a real router's misses may differ from a made-up routing's.
const MISS_ERROR: f64 = 1.3;

/// The experts of a mixture in a [`Forecast`](super::Forecast).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ExpertUse {
    /// Those of all layers.
    pub count: u64,
    /// How many the compute tier has room for, beside the dense weights.
    pub cached: u64,
    /// The share of those that a pass uses which are in the compute tier already.
    pub hit_rate: f64,
    /// What a pass uses.
    pub used_bytes: u64,
    /// What it loads into the compute tier.
    pub missed_bytes: u64,
    /// The part of that which it reads from the drive.
    pub disk_bytes: u64,
    /// Whether the routing was the caller's, and not made up.
    pub from_trace: bool,
}

impl ExpertUse {
    /// How long its loads take on the slowest link. Link `i` feeds tier `i`, and the last is the drive's.
    pub(super) fn seconds_to_load(&self, machine: &Machine) -> f64 {
        let links = machine.links().iter().rev().zip([self.disk_bytes, self.missed_bytes]);
        links.map(|(link, bytes)| bytes as f64 / link.bytes_per_second).fold(0.0, f64::max)
    }

    /// The factor by which the bytes that it loads may be more or fewer.
    pub(super) fn error(&self) -> f64 {
        if self.from_trace { 1.0 } else { MISS_ERROR.min((1.0 - self.hit_rate).recip()) }
    }
}

/// How a model's routers choose.
pub(super) struct Routing<'a> {
    /// The experts of all layers.
    pub(super) count: u64,
    /// How many tokens' worth of different experts a pass uses.
    spread: f64,
    /// A routing, and the experts that it chooses among. Without one, each is equally likely.
    trace: Option<(Cow<'a, ExpertTrace>, usize)>,
}

impl<'a> Question<'a> {
    /// `None` for a model without experts.
    pub(super) fn routing(&self) -> Result<Option<Routing<'a>>, Error> {
        let parts = self.shape.model.parts().iter();
        let parts = Vec::from_iter(parts.filter(|part| matches!(part.role, Role::Experts { .. })));
        let Some(&&Part { role: Role::Experts { count, active }, .. }) = parts.first() else {
            return match self.expert_trace {
                Some(_) => {
                    Err(invalid("a trace of experts was given, but the model has none".into()))
                }
                None => Ok(None),
            };
        };
        let layers = parts.iter().map(|part| layer_of(part)).collect::<HashSet<_>>().len() as u64;
        let (batch, all) = (self.batch, layers.saturating_mul(count));
        // The trace's layers, the experts in each, and how many of them are one token's worth.
        let (trace, layers, count, active) = match self.expert_trace {
            Some(trace) => {
                check(trace, [layers, count, active], batch)?;
                (Cow::Borrowed(trace), layers, count, active)
            }
            None if batch > MOST_SEQUENCES => {
                let used = share_of_experts(count, active, batch as f64);
                let spread = used * count as f64 / active as f64;
                return Ok(Some(Routing { count: all, spread, trace: None }));
            }
            None => {
                let scale = count.div_ceil(MOST_EXPERTS);
                let (count, active) = (count.div_ceil(scale), active.div_ceil(scale));
                let layers = layers.min((MOST_LAYERS * 8 / batch).clamp(4, MOST_LAYERS));
                let passes = (CHOICES / (layers * active * batch)).clamp(LEAST_PASSES, MOST_PASSES);
                let [a, b, c, tokens] = [layers, count, active, passes * batch].map(|n| n as usize);
                (Cow::Owned(ExpertTrace::synthetic(a, b, c, tokens, 0)?), layers, count, active)
            }
        };
        let trace = if batch > 1 { Cow::Owned(trace.batched(batch as usize)?) } else { trace };
        let uses = trace.uses_by_token().iter().sum::<usize>() as f64;
        let spread = uses / (trace.tokens() as f64 * layers as f64 * active as f64);
        Ok(Some(Routing { count: all, spread, trace: Some((trace, (layers * count) as usize)) }))
    }
}

impl Routing<'_> {
    /// How many of a part's bytes a pass uses.
    pub(super) fn used_bytes(&self, role: Role, stored: u64) -> u64 {
        let Role::Experts { count, active } = role else { return 0 };
        ((stored as f64 * self.spread * active as f64 / count as f64).round() as u64).min(stored)
    }

    /// The hit rate of a warm cache that has room for this share of the experts.
    pub(super) fn hit_rate(&self, share: f64) -> Result<f64, Error> {
        let Some((trace, all)) = self.trace.as_ref().filter(|_| share > 0.0 && share < 1.0) else {
            return Ok(share);
        };
        let room = share * *all as f64;
        let capacity = (room as usize).max(trace.least_capacity());
        let (hits, uses) = (trace.replay(capacity)?, trace.uses_by_token());
        let (mut filled, mut found, mut used) = (0, 0.0, 0);
        for (pass, (&hits, &wanted)) in hits.iter().zip(&uses).enumerate() {
            let (free, unseen) = (capacity - filled, all - filled);
            let fills = free.min(wanted - hits);
            // The first quarter warms it. In a long run, room that is still free after that would
            // hold some of the experts that the trace has yet to name.
            if pass >= uses.len() / 4 {
                found += hits as f64 + fills as f64 * free as f64 / unseen.max(1) as f64;
                used += wanted;
            }
            filled += fills;
        }
        Ok(found / used.max(1) as f64 * (room / capacity as f64).min(1.0))
    }
}

/// The share of a layer's experts that so many tokens use, if each is equally likely.
pub(super) fn share_of_experts(count: u64, active: u64, tokens: f64) -> f64 {
    1.0 - (1.0 - active as f64 / count as f64).powf(tokens)
}

/// A layer's experts may be in several parts, whose names have its number.
fn layer_of(part: &Part) -> Option<u64> {
    part.name.split('.').find_map(|word| word.parse().ok())
}

fn check(trace: &ExpertTrace, [layers, count, active]: [u64; 3], batch: u64) -> Result<(), Error> {
    let sizes = trace.experts_by_layer().iter().map(|&size| size as u64);
    let (routed, most) = (sizes.clone().filter(|&size| size > 0).count() as u64, sizes.max());
    let (tokens, least) = (trace.tokens() as u64, LEAST_PASSES.saturating_mul(batch));
    Err(invalid(match most {
        _ if routed != layers => {
            format!("the trace has experts in {routed} layers, and the model in {layers}")
        }
        Some(most) if most > count => {
            format!("the trace has {most} experts in one layer, and the model only {count}")
        }
        _ if trace.least_capacity() as u64 != active => {
            let chosen = trace.least_capacity();
            format!("the trace chooses up to {chosen} experts in a layer, and the model {active}")
        }
        _ if tokens < least => {
            format!("the trace has {tokens} tokens, and a batch of {batch} needs at least {least}")
        }
        _ => return Ok(()),
    }))
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidRequest, message)
}
