//! What the topology alone shows. A check that concerns none of the devices is left out.

use std::collections::BTreeSet;

use offramp_topo::{BridgeKind, P2PLinkType, Part, PcieLink, Topology};

use super::{Finding, Status};

pub(super) fn examine(topology: &Topology) -> Vec<Finding> {
    let mut findings = pcie(topology);
    findings.extend(acs(topology));
    findings.extend(iommu(topology));
    findings.extend(numa(topology));
    findings.extend(nics(topology));
    findings
}

fn pcie(topology: &Topology) -> Vec<Finding> {
    let switches = topology
        .bridges()
        .iter()
        .enumerate()
        .filter(|(_, bridge)| bridge.kind == BridgeKind::Switch);
    // A GPU with a link of its own to the CPU moves no data over PCIe.
    let uses_pcie = |part: &Part| !matches!(*part, Part::Gpu(index) if topology.gpus()[index].links.iter().any(|link| link.to.is_none()));
    let parts =
        topology.devices().filter(uses_pcie).chain(switches.map(|(index, _)| Part::Bridge(index)));
    let (mut findings, mut rated) = (Vec::new(), 0);
    for part in parts {
        let Some(link) = link_of(topology, part) else { continue };
        let Some((now, best)) =
            link.generation.zip(link.lanes).zip(link.max_generation.zip(link.max_lanes))
        else {
            continue;
        };
        rated += 1;
        let (name, [running, capable]) = (
            describe(topology, part),
            [now, best].map(|(generation, lanes)| format!("Gen{generation} x{lanes}")),
        );
        let port = topology
            .bridges_above(part)
            .next()
            .and_then(|above| link_of(topology, Part::Bridge(above)));
        let slot = port.and_then(|port| port.max_generation.zip(port.max_lanes)).unwrap_or(best);
        let both = (slot.0.min(best.0), slot.1.min(best.1));
        let under_load = link.bytes_per_second;
        findings.push(if under_load < PcieLink::rate(both.0, both.1) {
            Status::Warning.of(
                "pcie",
                format!("the link of {name} is downgraded to {running}, from {capable}"),
                "reseat the card and any riser, and check the slot's speed and bifurcation in the firmware",
            )
        } else if both != best {
            Status::Warning.of(
                "pcie",
                format!("{name} can do {capable}, but is downgraded by its slot to Gen{} x{}", both.0, both.1),
                "move it to a faster or wider slot, if the board has one",
            )
        } else if now.0 < best.0 {
            Status::Unknown.of(
                "pcie",
                format!("the link of {name} is at {running}, from {capable}: it is downgraded, or the GPU is idle"),
                "look again while the GPU is busy",
            )
        } else {
            continue;
        });
    }
    if findings.is_empty() && rated > 0 {
        findings.push(Finding::ok("pcie", "every link runs at its full speed and width"));
    } else if rated == 0 && topology.devices().next().is_some() {
        findings.push(Status::Unknown.of(
            "pcie",
            "no link's current and maximum speed are both known",
            "run `offramp doctor` on the host itself, or `offramp calibrate` to measure the links",
        ));
    }
    findings
}

/// ACS matters on the ports between a GPU and another device that it could reach without the CPU.
fn acs(topology: &Topology) -> Option<Finding> {
    let (bridges, mut ports) = (topology.bridges(), BTreeSet::new());
    for gpu in (0..topology.gpus().len()).map(Part::Gpu) {
        let switched = |&other: &Part| {
            (P2PLinkType::P2PLinkMultiSwitch..=P2PLinkType::P2PLinkSameBoard)
                .contains(&topology.link_type(gpu, other))
        };
        let peers: Vec<_> = topology.devices().filter(switched).collect();
        // How many peers are below each bridge. A bridge comes after the one above it.
        let mut below = vec![0; bridges.len()];
        peers
            .iter()
            .filter_map(|&peer| topology.location(peer)?.bridge)
            .for_each(|at| below[at] += 1);
        for (at, bridge) in bridges.iter().enumerate().rev() {
            bridge.location.bridge.into_iter().for_each(|above| below[above] += below[at]);
        }
        // A bridge above the GPU is crossed to reach the peers that are not below it.
        topology.bridges_above(gpu).for_each(|at| below[at] = peers.len() - below[at]);
        ports.extend((0..bridges.len()).filter(|&at| below[at] > 0));
    }
    let ports: Vec<_> = ports
        .into_iter()
        .map(|index| &bridges[index])
        .filter(|port| port.kind == BridgeKind::SwitchPort)
        .collect();
    let with = |state| -> Vec<_> {
        let matching = ports.iter().filter(|port| port.acs_redirects == state);
        matching.filter_map(|port| Some(port.location.address()?.to_string())).collect()
    };
    Some(match (&with(Some(true))[..], with(None).len()) {
        _ if ports.is_empty() => return None,
        ([], 0) => Finding::ok("acs", "ACS lets peers below a switch talk directly"),
        ([], unknown) => Status::Unknown.of(
            "acs",
            format!("the ACS state of {unknown} switch ports is unknown"),
            "run `offramp doctor` as root on the host, since only root can read it",
        ),
        (on, _) => Status::Warning.of(
            "acs",
            format!("ACS on {} sends GPUDirect traffic up to the CPU, which slows or breaks it", on.join(", ")),
            format!("unless virtual machines need it, turn ACS off in the firmware, or on each port: `setpci -s {} ECAP_ACS+0x6.w=0000`", on[0]),
        ),
    })
}

fn iommu(topology: &Topology) -> Option<Finding> {
    let with = |state| {
        list(topology.devices().filter(|&part| {
            let pci = topology.location(part).and_then(|location| location.pci.as_ref());
            !matches!(part, Part::Drive(_)) && pci.is_some_and(|pci| pci.iommu_translates == state)
        }))
    };
    Some(match [Some(true), None, Some(false)].map(with) {
        [Some(parts), ..] => Status::Warning.of(
            "iommu",
            format!("an IOMMU translates the DMA of {parts}, which slows pinning and can break GPUDirect"),
            "boot with `iommu=pt` on x86 or `iommu.passthrough=1` on Arm, unless the platform needs translation",
        ),
        [_, Some(parts), _] => Status::Unknown.of(
            "iommu",
            format!("whether an IOMMU translates the DMA of {parts} is unknown"),
            "look for `iommu=pt` in the host's /proc/cmdline",
        ),
        [.., direct] => Finding::ok("iommu", format!("no IOMMU translates the DMA of {}", direct?)),
    })
}

fn numa(topology: &Topology) -> Vec<Finding> {
    let gpus = (0..topology.gpus().len()).filter(|&gpu| topology.gpus()[gpu].ordinal.is_some());
    let gpus: Vec<_> = gpus.map(Part::Gpu).collect();
    let node_of = |part| topology.numa_node(topology.location(part)?.numa_node?);
    let is_remote = |&gpu: &Part| {
        node_of(gpu).is_some_and(|node| {
            topology.allowed_nodes().is_some_and(|allowed| !allowed.contains(node.id))
                || topology.allowed_cpus().zip(node.cpus.as_ref()).is_some_and(|(allowed, own)| {
                    !own.is_empty() && allowed.intersection(own).is_empty()
                })
        })
    };
    let placed = topology.devices().filter(|&part| match part {
        Part::Gpu(_) => gpus.contains(&part),
        _ => topology.location(part).is_some_and(|location| location.pci.is_some()),
    });
    let unplaced = list(placed.filter(|&part| node_of(part).is_none()));
    let nodes = topology.numa_nodes().iter().filter(|node| !node.is_cpuless()).count();
    let mut findings = Vec::new();
    findings.extend(unplaced.filter(|_| nodes != 1).map(|parts| {
        let status = if nodes == 0 { Status::Unknown } else { Status::Warning };
        status.of(
            "numa",
            format!("no NUMA affinity is known for {parts}, so buffers may land on the far socket"),
            "turn NUMA on in the firmware or pass it through the hypervisor, or choose with `--numa-node`",
        )
    }));
    findings.extend(list(gpus.iter().copied().filter(is_remote)).map(|parts| {
        Status::Warning.of(
            "numa",
            format!("this process may not use the CPUs or the memory next to {parts}"),
            "add that node to the cpuset (`numactl`, Docker's `--cpuset-cpus` and `--cpuset-mems`), or use another GPU",
        )
    }));
    if findings.is_empty() {
        findings.push(match nodes {
            0 => Status::Unknown.of(
                "numa",
                "no NUMA node is known",
                "run `offramp doctor` on the machine itself, with /sys mounted",
            ),
            1 => Finding::ok("numa", "no memory is on another socket"),
            _ => Finding::ok(
                "numa",
                "every GPU, and every device with a PCI address, has a known NUMA node",
            ),
        });
    }
    findings
}

fn nics(topology: &Topology) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !topology.nics().is_empty() && topology.nics().iter().all(|nic| nic.is_down()) {
        findings.push(Status::Warning.of(
            "nic",
            "every RDMA port is down",
            "check the cables, `ip link`, and for InfiniBand the subnet manager",
        ));
    }
    for (index, nic) in topology.nics().iter().enumerate() {
        let is_roce = nic.ports.iter().any(|port| port.link_layer.as_deref() == Some("Ethernet"));
        if let Some(gid) = nic.best_gid().filter(|gid| is_roce && !gid.value.is_routable()) {
            findings.push(Status::Warning.of(
                "nic",
                format!("{}: {}", describe(topology, Part::Nic(index)), gid.reason),
                "give its network interface an IP address",
            ));
        }
    }
    findings
}

fn link_of(topology: &Topology, part: Part) -> Option<PcieLink> {
    topology.location(part)?.pci.as_ref().map(|pci| pci.link)
}

fn describe(topology: &Topology, part: Part) -> String {
    let name = if let Part::Bridge(_) = part { "the switch".into() } else { part.to_string() };
    let address = topology.location(part).and_then(|location| location.address());
    address.map_or(name.clone(), |address| format!("{name} at {address}"))
}

/// `None` if there are none.
fn list(parts: impl Iterator<Item = Part>) -> Option<String> {
    parts.map(|part| part.to_string()).reduce(|list, name| list + ", " + &name)
}
