//! A topology for people.

mod svg;
mod text;

use bytesize::ByteSize;

use crate::{BridgeKind, Gpu, GpuLink, Medium, Nic, NumaNode, Part, PcieLink, Topology};

/// A part as it is shown, with those below it. Ports are left out.
struct Branch {
    /// `None` gathers what is on no known node.
    part: Option<Part>,
    title: String,
    details: Vec<String>,
    below: Vec<Branch>,
}

impl Topology {
    fn branches(&self) -> Vec<Branch> {
        let is_shown = |&index: &usize| {
            matches!(self.bridges[index].kind, BridgeKind::Host | BridgeKind::Switch)
        };
        let only_node =
            self.numa_nodes.first().filter(|_| self.numa_nodes.len() == 1).map(|node| node.id);
        let above = |part: Part| match self.bridges_above(part).find(is_shown) {
            Some(bridge) => Some(Part::Bridge(bridge)),
            None => self.node_of(part).or(only_node).map(Part::Numa).filter(|&node| self.has(node)),
        };
        let parts =
            self.devices().chain((0..self.bridges.len()).filter(is_shown).map(Part::Bridge));
        let mut edges: Vec<_> = parts.map(|part| (above(part), part)).collect();
        edges.sort_by_key(|edge| edge.0);
        let nodes = self.numa_nodes.iter().map(|node| Some(Part::Numa(node.id)));
        let unplaced = edges.first().filter(|edge| edge.0.is_none()).map(|_| None);
        nodes.chain(unplaced).map(|part| self.branch(part, &edges)).collect()
    }

    /// `edges` pairs each part with the one above it, and is in the order of those.
    fn branch(&self, part: Option<Part>, edges: &[(Option<Part>, Part)]) -> Branch {
        let own = edges[edges.partition_point(|edge| edge.0 < part)..]
            .iter()
            .take_while(|edge| edge.0 == part);
        let below = own.map(|edge| self.branch(Some(edge.1), edges)).collect();
        let (title, details) =
            part.map_or(("Unknown node".into(), Vec::new()), |part| self.caption(part));
        // Names come from the input, and a terminal obeys control characters.
        let details = details.into_iter().map(|detail| {
            detail.replace(
                |letter: char| letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}'),
                " ",
            )
        });
        Branch { part, title, details: details.collect(), below }
    }

    fn caption(&self, part: Part) -> (String, Vec<String>) {
        let pci = self.location(part).and_then(|location| location.pci.as_ref());
        let (title, mut details) = match part {
            Part::Gpu(index) => (part.to_string(), gpu_details(&self.gpus[index])),
            Part::Nic(index) => (part.to_string(), nic_details(&self.nics[index])),
            Part::Drive(index) => {
                let drive = &self.drives[index];
                let names = Some(drive.block_devices.join(" ")).filter(|names| !names.is_empty());
                (part.to_string(), vec![names, drive.model.clone(), drive.bytes.map(size)])
            }
            Part::Numa(id) => (
                format!("NUMA node {id}"),
                self.numa_node(id).map_or(Vec::new(), |node| self.node_details(node)),
            ),
            Part::Bridge(index) if self.bridges[index].kind == BridgeKind::Host => {
                ("Host bridge".into(), Vec::new())
            }
            _ => ("Switch".into(), Vec::new()),
        };
        details
            .extend([pci.map(|pci| pci.address.to_string()), pci.and_then(|pci| pcie(pci.link))]);
        (title, details.into_iter().flatten().collect())
    }

    fn node_details(&self, node: &NumaNode) -> Vec<Option<String>> {
        let owner = self.gpus.iter().position(|gpu| gpu.memory_node == Some(node.id));
        let cpus = node
            .cpus
            .as_ref()
            .map(|cpus| if cpus.is_empty() { "no CPUs".into() } else { format!("CPUs {cpus}") });
        let allowed = node
            .cpus
            .as_ref()
            .zip(self.allowed_cpus.as_ref())
            .map(|(cpus, allowed)| cpus.intersection(allowed));
        let allowed = allowed.filter(|allowed| Some(allowed) != node.cpus.as_ref());
        let barred = self.allowed_nodes.as_ref().is_some_and(|nodes| !nodes.contains(node.id));
        vec![
            cpus,
            node.memory_bytes.map(size),
            owner.map(|gpu| format!("memory of GPU{gpu}")),
            allowed.map(|cpus| {
                if cpus.is_empty() {
                    "no CPU allowed".into()
                } else {
                    format!("CPUs {cpus} allowed")
                }
            }),
            barred.then(|| "memory not allowed".into()),
        ]
    }
}

fn gpu_details(gpu: &Gpu) -> Vec<Option<String>> {
    let bond = |link: &GpuLink| {
        let count = link.count.map_or(String::new(), |count| format!(" x{count}"));
        let to = if link.to.is_some() { "NVSwitch" } else { "CPU" };
        Some(format!("{}{count} to {to}", link.medium))
    };
    let is_direct = |link: &&GpuLink| matches!(link.to, Some(Part::Gpu(_)));
    let peers = |medium| {
        let count = gpu.links.iter().filter(is_direct).filter(|link| link.medium == medium).count();
        (count > 0).then(|| format!("{medium} to {count} GPU{}", if count == 1 { "" } else { "s" }))
    };
    let slices =
        Some(gpu.mig_slices.len()).filter(|&count| count > 0).map(|count| format!("MIG x{count}"));
    let hidden = gpu.ordinal.is_none().then(|| "hidden".into());
    let mut details = vec![gpu.name.clone(), gpu.memory_bytes.map(size), hidden, slices];
    details.extend([Medium::NvLink, Medium::Xgmi].map(peers));
    details.extend(gpu.links.iter().filter(|link| !is_direct(link)).map(bond));
    details
}

fn nic_details(nic: &Nic) -> Vec<Option<String>> {
    let rate = nic.bits_per_second().map(|bits| format!("{} Gb/s", bits as f64 / 1e9));
    let layer = nic.ports.first().and_then(|port| port.link_layer.clone());
    vec![nic.name.clone(), layer, rate, nic.is_down().then(|| "down".into())]
}

fn pcie(link: PcieLink) -> Option<String> {
    let now = link.generation.zip(link.lanes);
    let best = link.max_generation.zip(link.max_lanes).filter(|&best| Some(best) != now);
    let words = [
        now.map(|(generation, lanes)| format!("Gen{generation} x{lanes}")),
        best.map(|(generation, lanes)| format!("(max Gen{generation} x{lanes})")),
        link.bytes_per_second.map(|rate| offramp_util::rate(rate as f64)),
    ];
    Some(words.into_iter().flatten().collect::<Vec<_>>().join(" "))
        .filter(|words| !words.is_empty())
}

fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}
