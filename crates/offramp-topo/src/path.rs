use serde::Serialize;

use crate::{BridgeKind, GpuLink, Medium, P2PLinkType, Part, Topology};

/// One link of a [`Path`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Hop {
    /// The end nearer to the path's start. `None` is a CPU whose node is unknown.
    pub from: Option<Part>,
    /// The other end.
    pub to: Option<Part>,
    /// What it is made of.
    pub medium: Medium,
    /// What it carries one way.
    pub bytes_per_second: Option<u64>,
}

/// The links that data crosses from one part to another. What is inside a switch or a CPU is left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Path {
    /// The links, in order.
    pub hops: Vec<Hop>,
}

impl Path {
    /// The slowest of the links whose rate is known. Of equals it is a switch's uplink, which is shared.
    pub fn narrowest(&self) -> Option<&Hop> {
        let rated = self.hops.iter().filter(|hop| hop.bytes_per_second.is_some());
        rated.min_by_key(|hop| {
            // A bridge has a higher index than those above it.
            let depth = |end| match end {
                Some(Part::Bridge(index)) => index,
                Some(Part::Numa(_)) | None => 0,
                Some(_) => usize::MAX,
            };
            (hop.bytes_per_second, depth(hop.from).max(depth(hop.to)))
        })
    }
}

impl Hop {
    fn over(link: &GpuLink, from: Part, to: Option<Part>) -> Self {
        Self { from: Some(from), to, medium: link.medium, bytes_per_second: link.bytes_per_second }
    }

    fn unrated(from: Option<Part>, to: Option<Part>, medium: Medium) -> Self {
        Self { from, to, medium, bytes_per_second: None }
    }

    fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }
}

impl Topology {
    /// The way from a device or a NUMA node to another. `None` if either is not one of this machine's.
    pub fn path(&self, from: Part, to: Part) -> Option<Path> {
        let is_end = |part| self.has(part) && !matches!(part, Part::Bridge(_) | Part::Fabric);
        (is_end(from) && is_end(to)).then(|| Path {
            hops: if from == to {
                Vec::new()
            } else {
                self.hops_between_gpus(from, to).unwrap_or_else(|| self.hops_by_pcie(from, to))
            },
        })
    }

    /// The devices whose traffic crosses `hop`: for PCIe all those below it, and between NUMA nodes
    /// all those on either node.
    pub fn sharing(&self, hop: &Hop) -> Vec<Part> {
        let ends = [hop.from, hop.to];
        let shares = |&device: &Part| match hop.medium {
            Medium::CpuInterconnect => {
                self.node_of(device).is_some_and(|node| ends.contains(&Some(Part::Numa(node))))
            }
            _ if ends.contains(&Some(device)) => true,
            Medium::Pcie => {
                self.ascent(device, None).any(|own| own == *hop || own.reversed() == *hop)
            }
            _ => false,
        };
        self.devices().filter(shares).collect()
    }

    /// The rate of the narrowest link between a device and its own NUMA node's memory.
    pub fn host_bytes_per_second(&self, device: Part) -> Option<u64> {
        self.hops_to_cpu(device).iter().filter_map(|hop| hop.bytes_per_second).min()
    }

    fn gpu_link(&self, from: Part, to: Option<Part>) -> Option<&GpuLink> {
        let Part::Gpu(index) = from else { return None };
        self.gpus.get(index)?.link_to(to)
    }

    fn hops_between_gpus(&self, from: Part, to: Part) -> Option<Vec<Hop>> {
        if let Some(link) = self.gpu_link(from, Some(to)) {
            return Some(vec![Hop::over(link, from, Some(to))]);
        }
        let fabric = Some(Part::Fabric);
        let up = |gpu| Some(Hop::over(self.gpu_link(gpu, fabric)?, gpu, fabric));
        Some(vec![up(from)?, up(to)?.reversed()])
    }

    fn hops_by_pcie(&self, from: Part, to: Part) -> Vec<Hop> {
        let class = self.link_type(from, to);
        let top = self.common_bridge(from, to).map(|(top, _)| top);
        let top = top.filter(|&top| self.bridges[top].kind != BridgeKind::Host);
        if top.is_none() && class > P2PLinkType::P2PLinkHostBridge {
            // A matrix says that there are switches, but not which.
            return vec![Hop::unrated(Some(from), Some(to), Medium::Pcie)];
        }
        let side = |end| match top {
            Some(_) => self.ascent(end, top).collect(),
            None => self.hops_to_cpu(end),
        };
        let mut hops = side(from);
        if class == P2PLinkType::P2PLinkCrossCPU {
            let [from, to] = [from, to].map(|end| self.node_of(end).map(Part::Numa));
            hops.push(Hop::unrated(from, to, Medium::CpuInterconnect));
        }
        hops.extend(side(to).into_iter().rev().map(Hop::reversed));
        hops
    }

    fn hops_to_cpu(&self, part: Part) -> Vec<Hop> {
        match self.gpu_link(part, None) {
            Some(link) => vec![Hop::over(link, part, self.node_of(part).map(Part::Numa))],
            None => self.ascent(part, None).collect(),
        }
    }

    /// The PCIe links from a device up to the bridge `top`, or to the CPU. Each joins a device or a
    /// switch to the next switch or host bridge.
    fn ascent(&self, device: Part, top: Option<usize>) -> impl Iterator<Item = Hop> + '_ {
        let is_port = |&index: &usize| {
            matches!(self.bridges[index].kind, BridgeKind::RootPort | BridgeKind::SwitchPort)
        };
        let below_top = self.bridges_above(device).take_while(move |&index| Some(index) != top);
        let switches = below_top.filter(|&index| self.bridges[index].kind == BridgeKind::Switch);
        std::iter::once(device).chain(switches.map(Part::Bridge)).filter_map(move |lower| {
            let location = self.location(lower)?;
            let upper = self.bridges_above(lower).find(|index| !is_port(index)).map(Part::Bridge);
            Some(Hop {
                from: Some(lower),
                to: upper.or(location.numa_node.map(Part::Numa)),
                medium: Medium::Pcie,
                bytes_per_second: location.pci.as_ref().and_then(|pci| pci.link.bytes_per_second),
            })
        })
    }
}
