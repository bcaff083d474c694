use std::cmp::Reverse;
use std::sync::OnceLock;

use crate::P2PLinkType::{P2PLinkCrossCPU, P2PLinkUnknown};
use crate::choice::{Choice, Shares};
use crate::{NumaNode, P2PLinkType, Part, Topology};

/// A NIC or a drive that could be chosen.
struct Candidate {
    index: usize,
    part: Part,
    bytes_per_second: Option<u64>,
}

impl Topology {
    /// The id of the NUMA node for buffers that a part reads and writes: its own, or the nearest whose
    /// memory this process may use. `None` if the part's node is unknown and there are several.
    pub fn best_node(&self, part: Part) -> Option<Choice<u32>> {
        let allowed = |id| self.allowed_nodes.as_ref().is_none_or(|nodes| nodes.contains(id));
        let has_room = |node: &&NumaNode| node.memory_bytes != Some(0) && allowed(node.id);
        let usable: Vec<_> = self.cpu_nodes().filter(has_room).map(|node| node.id).collect();
        let Some(own) = self.node_of(part) else {
            let only = usable.first().filter(|_| usable.len() == 1 && self.has(part));
            return only.map(|&id| Choice::new(id, "it is the only node to choose from"));
        };
        if usable.contains(&own) {
            return Some(Choice::new(own, format!("{part} is attached to it")));
        }
        let home = self.numa_node(own)?;
        let nearest =
            usable.into_iter().min_by_key(|id| *home.distances.get(id).unwrap_or(&u32::MAX))?;
        let flaw = if allowed(own) { "lacks CPUs or memory" } else { "is outside the cpuset" };
        Some(Choice::new(nearest, format!("it is the nearest to {part}, whose node {own} {flaw}")))
    }

    /// The index of the NIC for a GPU or a NUMA node.
    ///
    /// NICs that are down, or under half as fast as the fastest, are passed over. The rest are shared
    /// out among all the GPUs, hidden ones too, so that processes with a GPU each choose apart. With
    /// enough NICs each GPU gets its own, unless that means leaving its NUMA node. With fewer, each gets
    /// the least used of its nearest.
    pub fn best_nic(&self, part: Part) -> Option<Choice<usize>> {
        self.best_of(Self::usable_nics, &self.memo.nics, part)
    }

    /// The index of the drive for a GPU or a NUMA node. Drives are shared out as [NICs](Self::best_nic) are.
    pub fn best_drive(&self, part: Part) -> Option<Choice<usize>> {
        self.best_of(Self::usable_drives, &self.memo.drives, part)
    }

    fn usable_nics(&self) -> Vec<Candidate> {
        let up = self.nics.iter().enumerate().filter(|(_, nic)| !nic.is_down());
        let mut candidates: Vec<_> = up
            .map(|(index, nic)| {
                let (part, wire) = (Part::Nic(index), nic.bits_per_second().map(|bits| bits / 8));
                let slot = self.host_bytes_per_second(part);
                let bytes_per_second = wire.map(|wire| wire.min(slot.unwrap_or(wire)));
                Candidate { index, part, bytes_per_second }
            })
            .collect();
        let fastest = candidates.iter().filter_map(|nic| nic.bytes_per_second).max().unwrap_or(0);
        candidates.retain(|nic| nic.bytes_per_second.is_none_or(|rate| rate >= fastest / 2));
        candidates
    }

    fn usable_drives(&self) -> Vec<Candidate> {
        let drives = (0..self.drives.len()).map(|index| {
            let part = Part::Drive(index);
            Candidate { index, part, bytes_per_second: self.host_bytes_per_second(part) }
        });
        drives.collect()
    }

    /// A GPU's choice depends on every other GPU's, so all of `shares` are worked out at once.
    fn best_of(
        &self,
        candidates: fn(&Self) -> Vec<Candidate>,
        shares: &OnceLock<Shares>,
        part: Part,
    ) -> Option<Choice<usize>> {
        match part {
            _ if !self.has(part) => None,
            Part::Gpu(index) => {
                let gpus = || Vec::from_iter((0..self.gpus.len()).map(Part::Gpu));
                shares.get_or_init(|| self.share_out(&candidates(self), &gpus()))[index].clone()
            }
            _ => self.share_out(&candidates(self), &[part]).pop()?,
        }
    }

    /// Takes the best pair that is left until every user is served. Distances in a tree nest, so no
    /// earlier pair has to be undone.
    fn share_out(&self, candidates: &[Candidate], users: &[Part]) -> Shares {
        let enough = candidates.len() >= users.len();
        let mut nearest = vec![P2PLinkUnknown; users.len()];
        // A candidate's load does not change which user is nearest to it. That user comes last.
        let queue_of = |candidate: &Candidate| {
            let entry = |(user, &part): (usize, &Part)| {
                let class = self.link_type(part, candidate.part);
                nearest[user] = nearest[user].max(class);
                (self.is_far(part, candidate.part, class), Reverse(class), user)
            };
            let mut queue: Vec<_> = users.iter().enumerate().map(entry).collect();
            queue.sort_unstable_by(|a, b| b.cmp(a));
            queue
        };
        let mut queues: Vec<_> = candidates.iter().map(queue_of).collect();
        let (mut shares, mut loads) = (vec![None; users.len()], vec![0; candidates.len()]);
        loop {
            let offers = queues.iter_mut().enumerate().filter_map(|(at, queue)| {
                while queue.pop_if(|(.., user)| shares[*user].is_some()).is_some() {}
                let (&(far, class, user), load) = (queue.last()?, loads[at]);
                let rate = Reverse(candidates[at].bytes_per_second);
                Some((far, if enough { load } else { 0 }, class, load, rate, user, at))
            });
            let Some((_, _, Reverse(class), .., user, at)) = offers.min() else { return shares };
            loads[at] += 1;
            let (part, chosen) = (users[user], &candidates[at]);
            let mut reason = match class {
                P2PLinkUnknown => format!("nothing says where {} is from {part}", chosen.part),
                _ => format!("{part} and {} are {} ({class})", chosen.part, class.meaning()),
            };
            if nearest[user] > class {
                reason += ", and the nearer ones serve other GPUs";
            }
            shares[user] = Some(Choice::new(chosen.index, reason));
        }
    }

    fn is_far(&self, a: Part, b: Part, class: P2PLinkType) -> bool {
        // Some machines print NODE between NUMA nodes.
        let nodes = self.node_of(a).zip(self.node_of(b));
        class <= P2PLinkCrossCPU || nodes.is_some_and(|(a, b)| a != b)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Drive, Gpu, Location, Nic, Port};

    /// Looks through every pair that is left, for each GPU in turn.
    fn by_definition(topology: &Topology, candidates: &[Candidate]) -> Vec<Option<(usize, bool)>> {
        let mut waiting = Vec::from_iter(0..topology.gpus.len());
        let (mut loads, mut shares) = (vec![0; candidates.len()], vec![None; waiting.len()]);
        let enough = candidates.len() >= waiting.len();
        let class = |gpu, at: usize| topology.link_type(Part::Gpu(gpu), candidates[at].part);
        loop {
            let pairs = waiting.iter().flat_map(|&gpu| (0..loads.len()).map(move |at| (gpu, at)));
            let best = pairs.min_by_key(|&(gpu, at)| {
                let (class, load, it) = (class(gpu, at), loads[at], &candidates[at]);
                let far = topology.is_far(Part::Gpu(gpu), it.part, class);
                let first = if enough { load } else { 0 };
                (far, first, Reverse(class), load, Reverse(it.bytes_per_second))
            });
            let Some((gpu, at)) = best else { return shares };
            waiting.retain(|&other| other != gpu);
            loads[at] += 1;
            let has_nearer = (0..loads.len()).any(|other| class(gpu, other) > class(gpu, at));
            shares[gpu] = Some((candidates[at].index, has_nearer));
        }
    }

    #[test]
    fn the_shares_are_those_of_taking_the_best_pair_again_and_again() {
        let mut random = fastrand::Rng::with_seed(3);
        let classes = [P2PLinkUnknown, P2PLinkCrossCPU, P2PLinkType::P2PLinkSameCPU];
        let classes = [&classes[..], &[P2PLinkType::P2PLinkSingleSwitch]].concat();
        for _ in 0..500 {
            let mut topology = Topology::default();
            for _ in 0..random.usize(..20) {
                let numa_node = Some(random.u32(..3)).filter(|&node| node < 2);
                let location = Location { numa_node, ..Location::default() };
                let bits_per_second = Some(random.u64(..4) * 800).filter(|&bits| bits > 0);
                let ports = vec![Port { bits_per_second, ..Port::default() }];
                match random.u8(..3) {
                    0 => topology.gpus.push(Gpu { location, ..Gpu::default() }),
                    1 => topology.nics.push(Nic { location, ports, ..Nic::default() }),
                    _ => topology.drives.push(Drive { location, ..Drive::default() }),
                }
            }
            let gpus = Vec::from_iter((0..topology.gpus.len()).map(Part::Gpu));
            for other in topology.devices().skip(gpus.len()) {
                for &gpu in &gpus {
                    topology.reported.insert((gpu, other), *random.choice(&classes).unwrap());
                }
            }
            let chosen = |best: fn(&Topology, Part) -> Option<Choice<usize>>| {
                let told = |choice: Choice<_>| (choice.value, choice.reason.contains("nearer"));
                Vec::from_iter(gpus.iter().map(|&gpu| best(&topology, gpu).map(told)))
            };
            let [nics, drives] = [topology.usable_nics(), topology.usable_drives()];
            assert_eq!(chosen(Topology::best_nic), by_definition(&topology, &nics));
            assert_eq!(chosen(Topology::best_drive), by_definition(&topology, &drives));
        }
    }
}
