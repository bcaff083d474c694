use super::style::Style;
use super::{Event, Routes};
use crate::{Machine, Trace};

/// One tier's part of the problem.
pub(super) struct TierProblem<'a> {
    pub(super) trace: &'a Trace,
    pub(super) machine: &'a Machine,
    pub(super) routes: &'a Routes,
    pub(super) tier: usize,
    pub(super) style: Style,
    pub(super) lookahead_bytes: u64,
    pub(super) events: Vec<Event>,
    /// The way out, by a tensor's home tier.
    pub(super) exits: Vec<Option<Exit>>,
}

/// The next tier on the way to a home, and the links from and to it.
#[derive(Clone, Copy)]
pub(super) struct Exit {
    pub(super) tier: usize,
    pub(super) load: usize,
    pub(super) store: Option<usize>,
}

impl Exit {
    pub(super) fn by_home(tier: usize, machine: &Machine, routes: &Routes) -> Vec<Option<Self>> {
        let exits = (0..machine.tiers.len()).map(|home| {
            let outer = routes.outward(home, tier)?;
            let (load, store) = (routes.inward_link(outer)?, machine.link_between(tier, outer));
            Some(Self { tier: outer, load, store })
        });
        exits.collect()
    }
}

impl TierProblem<'_> {
    pub(super) fn bytes(&self, tensor: usize) -> u64 {
        self.trace.tensors[tensor].bytes
    }

    pub(super) fn is_home(&self, tensor: usize) -> bool {
        self.routes.home(self.trace, tensor) == self.tier
    }

    /// `None` for a tensor that has nowhere further to go.
    pub(super) fn exit(&self, tensor: usize) -> Option<Exit> {
        self.exits[self.routes.home(self.trace, tensor)]
    }

    /// How long one load takes, and stands for a write-back too.
    pub(super) fn transfer_seconds(&self, tensor: usize) -> f64 {
        self.exit(tensor)
            .map_or(0.0, |exit| self.machine.links[exit.load].seconds_for(self.bytes(tensor)))
    }

    /// How many times longer a load takes than it would with no latency.
    pub(super) fn latency_factor(&self, tensor: usize) -> f64 {
        let link = self.exit(tensor).map(|exit| self.machine.links[exit.load]);
        let setup_bytes = link.map_or(0.0, |link| link.latency_seconds * link.bytes_per_second);
        // No latency on an infinitely fast link is not a number, which `max` drops.
        1.0 + setup_bytes.max(0.0) / self.bytes(tensor) as f64
    }

    /// When the last event would end.
    pub(super) fn pass_seconds(&self) -> f64 {
        self.events.iter().map(|event| event.span.end).fold(0.0, f64::max)
    }
}
