use std::cmp::Reverse;

use crate::error::require;
use crate::{Error, Machine, Trace};

/// A path from each tier to the first. Together they form a tree.
pub(crate) struct Routes {
    /// For each tier, the next one inward and the link to it.
    inward: Vec<Option<(usize, usize)>>,
    inside_out: Vec<usize>,
}

impl Routes {
    /// The trees worth trying. A link that skips a tier saves a hop, but forgoes that tier's room.
    pub(crate) fn choices(machine: &Machine) -> Vec<Self> {
        let through_max_tiers =
            Self::grow(machine, |link, hops| (machine.links[link].from, Reverse(hops)));
        let mut choices = vec![through_max_tiers, Self::grow(machine, |_, hops| hops)];
        choices.dedup_by(|a, b| a.inward == b.inward);
        choices
    }

    /// Adds, again and again, the link into the tree whose `key` is lowest. That takes the link's
    /// index and the hops from its end to the first tier.
    fn grow<Key: Ord>(machine: &Machine, key: impl Fn(usize, usize) -> Key) -> Self {
        let mut routes = Self { inward: vec![None; machine.tiers.len()], inside_out: vec![0] };
        let mut hops = vec![None; machine.tiers.len()];
        hops[0] = Some(0);
        loop {
            let joining =
                machine.links.iter().enumerate().filter(|(_, link)| hops[link.from].is_none());
            let joining = joining.filter_map(|(index, link)| Some((index, link, hops[link.to]?)));
            let Some((index, link, to_go)) =
                joining.min_by_key(|&(index, _, hops)| key(index, hops))
            else {
                return routes;
            };
            hops[link.from] = Some(to_go + 1);
            routes.inward[link.from] = Some((link.to, index));
            routes.inside_out.push(link.from);
        }
    }

    pub(super) fn require_reach(&self, trace: &Trace, machine: &Machine) -> Result<(), Error> {
        for tensor in 0..trace.tensors.len() {
            let home = self.home(trace, tensor);
            let (from, to) = (&machine.tiers[home].name, &machine.tiers[0].name);
            require!(
                home == 0 || self.inward[home].is_some(),
                NoRoute,
                "no route leads from {from:?}, the home of {}, to {to:?}",
                trace.tensor_label(tensor)
            );
        }
        Ok(())
    }

    /// The tiers that can be reached, each after the one that it feeds.
    pub(crate) fn inside_out(&self) -> &[usize] {
        &self.inside_out
    }

    pub(crate) fn inward_link(&self, tier: usize) -> Option<usize> {
        self.inward[tier].map(|(_, link)| link)
    }

    pub(super) fn home(&self, trace: &Trace, tensor: usize) -> usize {
        trace.tensors[tensor].home.unwrap_or(self.inward.len() - 1)
    }

    /// The tier after `tier` on the way to `home`.
    pub(super) fn outward(&self, home: usize, tier: usize) -> Option<usize> {
        let next = |at: usize| self.inward[at].map(|(next, _)| next);
        std::iter::successors(Some(home), |&at| next(at)).find(|&at| next(at) == Some(tier))
    }
}
