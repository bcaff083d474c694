use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Debug};
use std::iter::successors;
use std::sync::OnceLock;

use crate::P2PLinkType::{self, *};
use crate::choice::Shares;
use crate::{Bridge, BridgeKind, Drive, Gpu, IdSet, Location, Medium, Nic, NumaNode, Part};

/// A machine. Devices are in a matrix's column order if it came from one, and otherwise by PCI address.
///
/// With serde it is the versioned JSON that [`parse`](Self::parse) reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    pub(crate) numa_nodes: Vec<NumaNode>,
    pub(crate) bridges: Vec<Bridge>,
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) nics: Vec<Nic>,
    pub(crate) drives: Vec<Drive>,
    pub(crate) allowed_cpus: Option<IdSet>,
    pub(crate) allowed_nodes: Option<IdSet>,
    /// PCIe classes that nvidia-smi or NVML gave, lower part first. They overrule the tree.
    pub(crate) reported: BTreeMap<(Part, Part), P2PLinkType>,
    pub(crate) memo: Memo,
}

/// What many queries have in common, worked out by the first. It follows from the rest of the
/// topology, which is finished by then, so it takes no part in comparisons.
#[derive(Clone, Default)]
pub(crate) struct Memo {
    pub(crate) nics: OnceLock<Shares>,
    pub(crate) drives: OnceLock<Shares>,
    has_several_cpu_nodes: OnceLock<bool>,
    /// The parts that have CPUs on every node.
    everywhere: OnceLock<BTreeSet<Part>>,
}

impl PartialEq for Memo {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Memo {}

impl Debug for Memo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Memo").finish_non_exhaustive()
    }
}

impl Topology {
    /// The NUMA nodes, by id.
    pub fn numa_nodes(&self) -> &[NumaNode] {
        &self.numa_nodes
    }

    /// The NUMA node with this id.
    pub fn numa_node(&self, id: u32) -> Option<&NumaNode> {
        let index = self.numa_nodes.binary_search_by_key(&id, |node| node.id).ok()?;
        Some(&self.numa_nodes[index])
    }

    /// The PCIe bridges above the devices.
    pub fn bridges(&self) -> &[Bridge] {
        &self.bridges
    }

    /// The GPUs, those hidden from this process included: they still share its links.
    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    /// The RDMA adapters.
    pub fn nics(&self) -> &[Nic] {
        &self.nics
    }

    /// The NVMe drives.
    pub fn drives(&self) -> &[Drive] {
        &self.drives
    }

    /// The CPUs that the process that looked may run on.
    pub fn allowed_cpus(&self) -> Option<&IdSet> {
        self.allowed_cpus.as_ref()
    }

    /// The NUMA nodes whose memory it may use.
    pub fn allowed_nodes(&self) -> Option<&IdSet> {
        self.allowed_nodes.as_ref()
    }

    /// The GPUs, then the NICs, then the drives.
    pub fn devices(&self) -> impl Iterator<Item = Part> + use<> {
        let gpus = (0..self.gpus.len()).map(Part::Gpu);
        gpus.chain((0..self.nics.len()).map(Part::Nic))
            .chain((0..self.drives.len()).map(Part::Drive))
    }

    /// Where a device or a bridge is attached.
    pub fn location(&self, part: Part) -> Option<&Location> {
        match part {
            Part::Gpu(index) => self.gpus.get(index).map(|gpu| &gpu.location),
            Part::Nic(index) => self.nics.get(index).map(|nic| &nic.location),
            Part::Drive(index) => self.drives.get(index).map(|drive| &drive.location),
            Part::Bridge(index) => self.bridges.get(index).map(|bridge| &bridge.location),
            Part::Numa(_) | Part::Fabric => None,
        }
    }

    /// The part with this PCI address, GPU or MIG UUID, verbs or block device, or name such as `GPU0`.
    pub fn find(&self, name: &str) -> Option<Part> {
        let (name, address) = (name.trim(), name.parse().ok());
        let is = |known: &Option<String>| {
            known.as_ref().is_some_and(|known| known.eq_ignore_ascii_case(name))
        };
        let named = |part: Part| match part {
            Part::Gpu(index) => {
                let gpu = &self.gpus[index];
                is(&gpu.uuid) || gpu.mig_slices.iter().any(|slice| is(&slice.uuid))
            }
            Part::Nic(index) => is(&self.nics[index].name),
            Part::Drive(index) => {
                self.drives[index].block_devices.iter().any(|known| known == name)
            }
            _ => false,
        };
        let mut parts = self.devices().chain((0..self.bridges.len()).map(Part::Bridge));
        let at =
            |part| address.is_some() && self.location(part).and_then(Location::address) == address;
        parts
            .find(|&part| named(part) || at(part))
            .or_else(|| name.parse().ok().filter(|&part| self.has(part)))
    }

    /// How two parts are connected, as nvidia-smi would say. A NUMA node is `NODE` or `SYS` from a device.
    pub fn link_type(&self, a: Part, b: Part) -> P2PLinkType {
        match self.nvlinks_between(a, b) {
            0 => self.pcie_type(a, b),
            count => P2PLinkType::nvlinks(count),
        }
    }

    /// The bridges above a part, nearest first, as indexes.
    pub fn bridges_above(&self, part: Part) -> impl Iterator<Item = usize> + '_ {
        let first = self.location(part).and_then(|location| location.bridge);
        successors(first, |&index| self.bridges[index].location.bridge)
    }

    /// The columns of nvidia-smi's matrix.
    pub(crate) fn gpus_and_nics(&self) -> Vec<Part> {
        self.devices().take(self.gpus.len() + self.nics.len()).collect()
    }

    pub(crate) fn has(&self, part: Part) -> bool {
        match part {
            Part::Numa(id) => self.numa_node(id).is_some(),
            Part::Fabric => self.gpus.iter().any(|gpu| gpu.link_to(Some(part)).is_some()),
            _ => self.location(part).is_some(),
        }
    }

    pub(crate) fn node_of(&self, part: Part) -> Option<u32> {
        if let Part::Numa(id) = part { Some(id) } else { self.location(part)?.numa_node }
    }

    /// The nodes that are not known to be memory alone.
    pub(crate) fn cpu_nodes(&self) -> impl Iterator<Item = &NumaNode> {
        self.numa_nodes.iter().filter(|node| !node.is_cpuless())
    }

    /// The lowest bridge above both, and how many lie below it on each side.
    pub(crate) fn common_bridge(&self, a: Part, b: Part) -> Option<(usize, [usize; 2])> {
        let mut above = [a, b].map(|part| self.location(part).and_then(|location| location.bridge));
        let mut steps = [0; 2];
        // A bridge has a higher index than those above it.
        while above[0]? != above[1]? {
            let lower = usize::from(above[1] > above[0]);
            above[lower] = self.bridges[above[lower]?].location.bridge;
            steps[lower] += 1;
        }
        Some((above[0]?, steps))
    }

    /// Through the fabric, a pair gets the links of the GPU that has fewer.
    fn nvlinks_between(&self, a: Part, b: Part) -> u32 {
        let count = |from: Part, to: Part| {
            let Part::Gpu(index) = from else { return None };
            let link = self.gpus.get(index)?.link_to(Some(to))?;
            link.count.filter(|_| link.medium == Medium::NvLink && a != b)
        };
        let switched =
            count(a, Part::Fabric).and_then(|own| Some(own.min(count(b, Part::Fabric)?)));
        count(a, b).unwrap_or(0).saturating_add(switched.unwrap_or(0))
    }

    fn pcie_type(&self, a: Part, b: Part) -> P2PLinkType {
        if let Some(&reported) = self.reported.get(&(a.min(b), a.max(b))) {
            return reported;
        }
        if [a, b].contains(&Part::Fabric) || !self.has(a) || !self.has(b) {
            return P2PLinkUnknown;
        }
        if a == b {
            return P2PLinkSameBoard;
        }
        let nodes = self.node_of(a).zip(self.node_of(b));
        match self.common_bridge(a, b) {
            Some((top, steps)) if self.bridges[top].kind != BridgeKind::Host => {
                let below = |part, steps| self.bridges_above(part).take(steps);
                let crossed = below(a, steps[0]).chain(below(b, steps[1])).chain([top]).take(4);
                let several = crossed.map(|index| self.bridges_in(index)).sum::<usize>() > 3;
                if several { P2PLinkMultiSwitch } else { P2PLinkSingleSwitch }
            }
            _ if nodes.is_some_and(|(a, b)| a != b) => P2PLinkCrossCPU,
            Some(_) => P2PLinkHostBridge,
            None if nodes.is_some() => P2PLinkSameCPU,
            None => self.type_by_cpus(a, b),
        }
    }

    /// Crossing a switch takes three bridges. Where the source leaves ports out, one stands for them all.
    fn bridges_in(&self, index: usize) -> usize {
        let is_switch = |index: usize| self.bridges[index].kind == BridgeKind::Switch;
        if is_switch(index) && self.bridges[index].location.bridge.is_none_or(is_switch) {
            3
        } else {
            1
        }
    }

    /// For parts with no bridge in common, one of which has no known node.
    fn type_by_cpus(&self, a: Part, b: Part) -> P2PLinkType {
        let cpus = |part| match part {
            Part::Numa(id) => self.numa_node(id)?.cpus.as_ref(),
            _ => self.location(part)?.cpus.as_ref(),
        };
        let on_pci = |part| self.location(part).is_none_or(|location| location.pci.is_some());
        let several = self.memo.has_several_cpu_nodes.get_or_init(|| self.cpu_nodes().count() > 1);
        let everywhere = self.memo.everywhere.get_or_init(|| {
            let meets_all = |cpus: &IdSet| {
                self.cpu_nodes().all(|node| node.cpus.as_ref().is_none_or(|own| own.meets(cpus)))
            };
            let nodes = self.numa_nodes.iter().map(|node| Part::Numa(node.id));
            let parts = self.devices().chain((0..self.bridges.len()).map(Part::Bridge));
            parts.chain(nodes).filter(|&part| cpus(part).is_some_and(meets_all)).collect()
        });
        match cpus(a).zip(cpus(b)) {
            _ if on_pci(a) && on_pci(b) && !several => P2PLinkSameCPU,
            Some((a, b)) if !a.meets(b) => P2PLinkCrossCPU,
            Some(_) if !everywhere.contains(&a) && !everywhere.contains(&b) => P2PLinkSameCPU,
            _ => P2PLinkUnknown,
        }
    }
}

/// Of XML elements, and of bridges.
pub(crate) const MAX_DEPTH: usize = 64;
