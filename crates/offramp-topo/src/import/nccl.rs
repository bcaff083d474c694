//! The XML that NCCL and RCCL dump, and that clouds ship as hints.

use roxmltree::Node;

use super::xml::{self, children, number};
use crate::gpu::nvlink_rate;
use crate::pci::{class_of, hex};
use crate::{
    BridgeKind, Drive, Error, Gpu, GpuLink, IdSet, Location, Medium, Nic, Part, Pci, PcieLink,
    Port, Topology, Vendor,
};

const BRIDGE: u16 = 0x0604;
const NVSWITCH: u32 = 0x06_8000;
const POWER_CPU: u32 = 0x06_8001;
/// How the drivers name verbs devices.
const VERBS: [&str; 9] =
    ["mlx", "bnxt_re", "ionic", "irdma", "erdma", "hfi", "rocep", "ibp", "rdmap"];

pub(super) fn read(system: Node) -> Result<Topology, Error> {
    let Some(first) = children(system, "cpu").next() else {
        return Err(xml::error(system, "<system> has no <cpu>, so it is not NCCL's topology"));
    };
    let mut topology = Topology::default();
    // A dump from a rack with one NVLink fabric has every host in it.
    let host = first.attribute("host_hash");
    let sockets: Vec<_> = children(system, "cpu")
        .filter(|cpu| cpu.attribute("host_hash").zip(host).is_none_or(|(own, host)| own == host))
        .collect();
    for &cpu in &sockets {
        let cpus =
            cpu.attribute("affinity").and_then(IdSet::from_mask).filter(|cpus| !cpus.is_empty());
        let numa_node = number(cpu, "numaid");
        if let Some(id) = numa_node {
            topology.node_mut(id).cpus = cpus.clone();
        }
        let location = Location { numa_node, cpus, ..Location::default() };
        add_nics(&mut topology, cpu, &location);
        add_below(&mut topology, cpu, &location)?;
        topology.check_size()?;
    }
    topology.sort_devices();
    let addresses = Vec::from_iter(topology.gpus.iter().filter_map(|gpu| gpu.location.address()));
    if let Some([address, _]) = addresses.array_windows().find(|[a, b]| a == b) {
        return Err(xml::error(system, format_args!("two GPUs have the address {address}")));
    }
    for gpu in
        sockets.iter().flat_map(Node::descendants).filter(|element| element.has_tag_name("gpu"))
    {
        add_links(&mut topology, gpu);
    }
    Ok(topology)
}

fn add_below(topology: &mut Topology, parent: Node, above: &Location) -> Result<(), Error> {
    for element in children(parent, "pci") {
        let pci = function(element)?;
        let gpu = children(element, "gpu").next();
        let (is_gpu, is_bridge) = (pci.is_gpu() || gpu.is_some(), pci.class == Some(BRIDGE));
        let location = Location { pci: Some(pci), ..above.clone() };
        if is_gpu {
            let mut found = Gpu::at(location.clone());
            let vendor =
                |gpu: Node| if gpu.has_attribute("gcn") { Vendor::Amd } else { Vendor::Nvidia };
            found.vendor = found.vendor.or(gpu.map(vendor));
            topology.gpus.push(found);
        } else if location.pci.as_ref().is_some_and(Pci::is_drive) {
            topology.drives.push(Drive { location: location.clone(), ..Drive::default() });
        }
        add_nics(topology, element, &location);
        topology.check_size()?;
        if is_bridge || children(element, "pci").next().is_some() {
            // One element stands for a switch and all its ports.
            let bridge = Some(topology.add_bridge(BridgeKind::Switch, location));
            add_below(topology, element, &Location { bridge, ..above.clone() })?;
        }
    }
    Ok(())
}

fn function(element: Node) -> Result<Pci, Error> {
    let attribute = |name| element.attribute(name).unwrap_or_default();
    Ok(Pci {
        class: class_of(attribute("class")),
        vendor_id: hex(attribute("vendor")).filter(|&id| !matches!(id, 0 | u16::MAX)),
        device_id: hex(attribute("device")),
        link: PcieLink {
            generation: PcieLink::generation_of(attribute("link_speed")),
            lanes: PcieLink::lanes_of(attribute("link_width")),
            ..PcieLink::default()
        },
        ..Pci::at(xml::address(element, "busid")?)
    })
}

/// NCCL lists the ports of an adapter under its first function, and an adapter that it cannot place
/// under a host bridge or a CPU.
fn add_nics(topology: &mut Topology, element: Node, location: &Location) {
    let nets =
        children(element, "nic").flat_map(|nic| children(nic, "net")).filter(|net| is_verbs(*net));
    let nets: Vec<_> = nets.collect();
    let nic = |nets: &[Node]| Nic {
        name: nets.first().and_then(|net| net.attribute("name")).map(str::to_owned),
        location: location.clone(),
        ports: nets.iter().map(|net| port(*net)).collect(),
        ..Nic::default()
    };
    let is_adapter =
        |pci: &Pci| pci.is_nic() || !nets.is_empty() && matches!(pci.class, Some(0x0200..=0x02ff));
    if location.pci.as_ref().is_some_and(is_adapter) {
        topology.nics.push(nic(&nets));
    } else {
        topology.nics.extend(nets.chunks(1).map(nic));
    }
}

/// Sockets and libfabric's other providers have their index for a GUID.
fn is_verbs(net: Node) -> bool {
    let name = net.attribute("name").unwrap_or_default();
    let has_guid = net.attribute("guid").and_then(hex::<u64>).is_some_and(|guid| guid >> 32 != 0);
    let has_port = number::<u32>(net, "port") != Some(0);
    has_port
        && !name.starts_with("cxi")
        && (has_guid || VERBS.iter().any(|driver| name.starts_with(driver)))
}

fn port(net: Node) -> Port {
    let megabits = number::<u32>(net, "speed").filter(|&speed| speed > 0);
    let bits_per_second = megabits.map(|speed| u64::from(speed) * 1_000_000);
    Port { number: number(net, "port").unwrap_or(1), bits_per_second, ..Port::default() }
}

fn add_links(topology: &mut Topology, gpu: Node) -> Option<()> {
    let gpu_at = |topology: &Topology, address: &str| topology.gpu_at(address.parse().ok()?);
    let index = gpu_at(topology, gpu.parent()?.attribute("busid")?)?;
    // A GPU that several ranks share is listed once for each.
    topology.gpus[index].links.clear();
    let each = number(gpu, "sm").and_then(nvlink_rate);
    for link in gpu.children().filter(Node::is_element) {
        let target = link.attribute("target").unwrap_or_default();
        let peer = gpu_at(topology, target).map(Part::Gpu);
        let (medium, to, each) =
            match (link.tag_name().name(), link.attribute("tclass").and_then(hex)) {
                ("c2c", _) => (
                    Medium::C2c,
                    None,
                    number::<u32>(link, "bw").map(|mb| u64::from(mb) * 1_000_000),
                ),
                ("xgmi", _) if peer.is_some() => (Medium::Xgmi, peer, None),
                ("nvlink", _) if peer.is_some() => (Medium::NvLink, peer, each),
                ("nvlink", Some(POWER_CPU)) => (Medium::NvLink, None, each),
                ("nvlink", class) if class == Some(NVSWITCH) || target.starts_with("fffffff") => {
                    (Medium::NvLink, Some(Part::Fabric), each)
                }
                // The peer is a GPU that the job did not use.
                _ => continue,
            };
        topology.gpus[index].links.push(GpuLink::bond(
            medium,
            to,
            number(link, "count").unwrap_or(1),
            each,
        ));
    }
    Some(())
}
