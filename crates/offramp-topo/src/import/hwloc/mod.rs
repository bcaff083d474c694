//! The XML that `lstopo --of xml` writes.

mod distances;

use std::ops::RangeInclusive;

use roxmltree::Node;

use super::xml::{self, children, number};
use crate::pci::hex;
use crate::{
    BridgeKind, Drive, Error, ErrorKind, Gid, Gpu, IdSet, Location, Nic, NumaNode, Pci, Port,
    Topology, Vendor,
};

/// In GB/s. One lane of the first generation has 0.25, and 32 of the seventh have 484.
const PCIE_SPEEDS: RangeInclusive<f64> = 0.1..=2000.0;

pub(super) fn read(root: Node) -> Result<Topology, Error> {
    let version = root.attribute("version").unwrap_or("1");
    let major = match version.split('.').next() {
        Some("1") => 1,
        Some("2") => 2,
        Some("3") => 3,
        _ => {
            let message = format_args!(
                "the hwloc XML is of version {version:.20}, and this build reads 1 to 3"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    };
    let Some(machine) = children(root, "object").next() else {
        return Err(xml::error(root, "<topology> has no <object>, so it is not hwloc's"));
    };
    let mut reader = Reader { topology: Topology::default(), major };
    reader.add_nodes(machine)?;
    reader.add_below(machine, &reader.location_of(machine))?;
    let mut topology = reader.topology;
    topology.allowed_cpus = mask(machine, "allowed_cpuset");
    topology.allowed_nodes = mask(machine, "allowed_nodeset");
    topology.sort_devices();
    distances::add(&mut topology, root)?;
    Ok(topology)
}

struct Reader {
    topology: Topology,
    major: u32,
}

impl Reader {
    fn add_nodes(&mut self, machine: Node) -> Result<(), Error> {
        let mut objects: Vec<_> =
            machine.descendants().filter(|object| is(*object, "NUMANode")).collect();
        super::check_count(objects.len(), "NUMA nodes")?;
        // Version 1 gives a machine with one node no object for it.
        if objects.is_empty() {
            objects.push(machine);
        }
        for object in objects {
            let node = self.topology.node_mut(number(object, "os_index").unwrap_or(0));
            // Memory with no CPUs of its own has the set of those near it.
            let subtype = object.attribute("subtype").unwrap_or_default();
            let is_device =
                subtype == "GPUMemory" || subtype.starts_with("CXL") || subtype == "NVM";
            node.cpus = if is_device { Some(IdSet::default()) } else { mask(object, "cpuset") };
            node.memory_bytes = number(object, "local_memory");
        }
        Ok(())
    }

    /// Where the devices below a CPU-side object are. Where nodes overlap, the first of those with
    /// the fewest CPUs is the DRAM.
    fn location_of(&self, object: Node) -> Location {
        let (cpus, nodes) = (mask(object, "cpuset"), mask(object, "nodeset"));
        let near = self.topology.cpu_nodes().filter(|node| match (&nodes, &cpus, &node.cpus) {
            (Some(nodes), ..) if !nodes.is_empty() => nodes.contains(node.id),
            (_, Some(cpus), Some(own)) => cpus.meets(own),
            _ => true,
        });
        let near: Vec<_> = near.collect();
        let overlap = |a: &NumaNode, b: &NumaNode| {
            a.id == b.id || a.cpus.as_ref().zip(b.cpus.as_ref()).is_some_and(|(a, b)| a.meets(b))
        };
        let first = near.iter().min_by_key(|node| node.cpus.as_ref().map(IdSet::len));
        let first = first.filter(|first| near.iter().all(|other| overlap(first, other)));
        let cpus = cpus.filter(|cpus| !cpus.is_empty());
        Location { numa_node: first.map(|node| node.id), cpus, ..Location::default() }
    }

    fn add_below(&mut self, parent: Node, above: &Location) -> Result<(), Error> {
        for object in children(parent, "object") {
            let mut location = above.clone();
            match object.attribute("type").unwrap_or_default() {
                "Bridge" if !object.has_attribute("pci_busid") => {
                    location.bridge =
                        Some(self.topology.add_bridge(BridgeKind::Host, above.clone()));
                }
                "Bridge" => {
                    let own = Location { pci: Some(function(object)?), ..above.clone() };
                    let kind = self.topology.kind_below(above.bridge);
                    location.bridge = Some(self.topology.add_bridge(kind, own));
                }
                "PCIDev" => self.add_device(object, function(object)?, above),
                "OSDev" if !is(parent, "PCIDev") && self.is_verbs(object) => {
                    self.topology.nics.push(nic(Some(object), Location::default()));
                }
                // Most objects are cores and caches, with nothing attached.
                _ if object.has_attribute("cpuset")
                    && children(object, "object").any(|child| !child.has_attribute("cpuset")) =>
                {
                    location = self.location_of(object);
                }
                _ => {}
            }
            self.topology.check_size()?;
            self.add_below(object, &location)?;
        }
        Ok(())
    }

    fn add_device(&mut self, object: Node, pci: Pci, above: &Location) {
        let handles: Vec<_> =
            children(object, "object").filter(|child| is(*child, "OSDev")).collect();
        let verbs = handles.iter().copied().find(|handle| self.is_verbs(*handle));
        let location = Location { pci: Some(pci.clone()), ..above.clone() };
        let any = |name| handles.iter().find_map(|handle| info(*handle, name));
        if pci.is_gpu() || any("NVIDIAUUID").is_some() {
            let mut gpu = Gpu::at(location);
            gpu.name = any("GPUModel").map(str::to_owned).or(gpu.name);
            gpu.name = gpu.name.or(info(object, "PCIDevice").map(str::to_owned));
            gpu.vendor = gpu.vendor.or(Some(Vendor::Nvidia));
            gpu.uuid = any("NVIDIAUUID").or(any("AMDUUID")).map(str::to_owned);
            let sizes = ["CUDAGlobalMemorySize", "RSMIVRAMSize", "OpenCLGlobalMemorySize"];
            gpu.memory_bytes = sizes.into_iter().find_map(any).and_then(kibibytes);
            self.topology.gpus.push(gpu);
        } else if pci.is_nic() || verbs.is_some() {
            self.topology.nics.push(nic(verbs, location));
        } else if pci.is_drive() {
            let sizes = handles.iter().filter_map(|handle| kibibytes(info(*handle, "Size")?));
            let names = handles.iter().filter_map(|handle| handle.attribute("name"));
            self.topology.drives.push(Drive {
                model: any("Model").map(str::to_owned),
                block_devices: names.map(str::to_owned).collect(),
                bytes: sizes.reduce(u64::saturating_add),
                location,
            });
        }
    }

    /// Version 3 turned the type into a set of bits.
    fn is_verbs(&self, handle: Node) -> bool {
        let kind = number::<u32>(handle, "osdev_type").unwrap_or(0);
        if self.major < 3 { kind == 3 } else { kind & 32 != 0 }
    }
}

/// The ids are written `0302 [10de:1db8] [10de:131d] a1`, and the link's speed in GB/s.
fn function(object: Node) -> Result<Pci, Error> {
    let ids = object.attribute("pci_type").unwrap_or_default().split([' ', '[', ':', ']']);
    let mut ids = ids.filter(|id| !id.is_empty()).map(hex);
    let mut pci = Pci::at(xml::address(object, "pci_busid")?);
    [pci.class, pci.vendor_id, pci.device_id] = [(); 3].map(|()| ids.next().flatten());
    let speed = number::<f64>(object, "pci_link_speed").filter(|speed| PCIE_SPEEDS.contains(speed));
    pci.link.bytes_per_second = speed.map(|speed| (speed * 1e9).round() as u64);
    Ok(pci)
}

/// Ports are written as `Port1State` and `Port1GID0`.
fn nic(verbs: Option<Node>, location: Location) -> Nic {
    let mut ports: Vec<Port> = Vec::new();
    for entry in verbs.into_iter().flat_map(|verbs| children(verbs, "info")) {
        let Some(key) = entry.attribute("name").and_then(|name| name.strip_prefix("Port")) else {
            continue;
        };
        let field = key.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let Ok(number) = key[..key.len() - field.len()].parse() else { continue };
        let mut port = ports
            .pop_if(|last| last.number == number)
            .unwrap_or(Port { number, ..Port::default() });
        let value = entry.attribute("value").unwrap_or_default();
        if field == "State" {
            port.active = Some(value == "4");
        }
        port.gids.extend(
            field.strip_prefix("GID").and_then(|index| Gid::parse(index.parse().ok()?, value)),
        );
        ports.push(port);
    }
    Nic {
        name: verbs.and_then(|verbs| verbs.attribute("name")).map(str::to_owned),
        location,
        ports,
        ..Nic::default()
    }
}

fn is(object: Node, kind: &str) -> bool {
    object.has_tag_name("object") && object.attribute("type") == Some(kind)
}

fn mask(object: Node, attribute: &str) -> Option<IdSet> {
    IdSet::from_mask(object.attribute(attribute)?)
}

fn info<'a>(object: Node<'a, '_>, name: &str) -> Option<&'a str> {
    children(object, "info").find(|info| info.attribute("name") == Some(name))?.attribute("value")
}

fn kibibytes(size: &str) -> Option<u64> {
    size.trim_end_matches("KiB").parse::<u64>().ok()?.checked_mul(1024)
}
