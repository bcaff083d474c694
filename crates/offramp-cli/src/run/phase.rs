//! What set the pace of the prompt, and of the tokens after it.

use std::iter::zip;

use offramp::report::plain_name;
use offramp::sched::Stats;

use super::generate::KV;

/// Waiting for less than this share of the time is not what limits a phase.
const NOTICEABLE: f64 = 0.1;

pub(super) struct Verdict {
    pub(super) stall_seconds: f64,
    /// The tier whose reading set the pace, unless compute did.
    slowest_source: Option<String>,
    moved_kv: bool,
}

impl Verdict {
    /// On what happened between two readings that were `seconds` apart.
    pub(super) fn new([before, after]: [&Stats; 2], seconds: f64, on_gpu: bool) -> Self {
        let stall_seconds = after.stall_seconds - before.stall_seconds;
        let busy = zip(&before.links, &after.links);
        let busy = busy.map(|(before, link)| (link.busy_seconds - before.busy_seconds, link.from));
        let busiest = busy.max_by(|a, b| a.0.total_cmp(&b.0));
        // A GPU waits for an upload in its own queue, where the host does not see it.
        let limit = busiest.filter(|&(busy, _)| {
            stall_seconds > NOTICEABLE * seconds || on_gpu && busy > (1.0 - NOTICEABLE) * seconds
        });
        let is_kv = |tier: usize| after.tiers[tier].name.starts_with(KV);
        let mut links = zip(&before.links, &after.links);
        Self {
            moved_kv: links.any(|(before, link)| link.bytes > before.bytes && is_kv(link.from)),
            stall_seconds,
            slowest_source: limit.map(|(_, tier)| after.tiers[tier].name.clone()),
        }
    }

    pub(super) fn limited_by(&self) -> String {
        self.slowest_source.as_ref().map_or("compute".into(), |tier| format!("reading the {tier}"))
    }

    pub(super) fn in_words(&self) -> String {
        format!(
            "{}; waited {:.2} s for weights{}",
            plain_name(&self.limited_by()),
            self.stall_seconds,
            if self.moved_kv { ", keys and values" } else { "" }
        )
    }
}
