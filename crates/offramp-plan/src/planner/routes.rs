use crate::error::require;
use crate::{Error, Machine, Trace};

/// The path with the fewest links from each tier to the first. Together they form a tree.
pub(super) struct Routes {
    inward: Vec<Option<usize>>,
    inside_out: Vec<usize>,
    homes: Vec<usize>,
}

impl Routes {
    pub(super) fn new(trace: &Trace, machine: &Machine) -> Result<Self, Error> {
        let (mut inward, mut inside_out) = (vec![None; machine.tiers.len()], vec![0]);
        let mut visited = 0;
        while let Some(&tier) = inside_out.get(visited) {
            for link in machine.links.iter().filter(|link| link.to == tier) {
                if !inside_out.contains(&link.from) {
                    inward[link.from] = Some(tier);
                    inside_out.push(link.from);
                }
            }
            visited += 1;
        }
        let homes: Vec<_> =
            trace.tensors.iter().map(|tensor| tensor.home.unwrap_or(inward.len() - 1)).collect();
        for &home in &homes {
            let (from, to) = (&machine.tiers[home].name, &machine.tiers[0].name);
            require!(inside_out.contains(&home), NoRoute, "no links lead from {from} to {to}");
        }
        Ok(Self { inward, inside_out, homes })
    }

    /// The tiers that can be reached, each after the one that it feeds.
    pub(super) fn inside_out(&self) -> &[usize] {
        &self.inside_out
    }

    pub(super) fn home(&self, tensor: usize) -> usize {
        self.homes[tensor]
    }

    /// The tier after `tier` on the way to the tensor's home.
    pub(super) fn outward(&self, tensor: usize, tier: usize) -> Option<usize> {
        let mut route = std::iter::successors(Some(self.homes[tensor]), |&at| self.inward[at]);
        route.find(|&at| self.inward[at] == Some(tier))
    }
}
