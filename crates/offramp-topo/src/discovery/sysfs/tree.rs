//! PCI functions, and the bridges above them.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::{cpus, names, text, value};
use crate::pci::{class_of, hex};
use crate::{BridgeKind, Location, Pci, PciAddress, PcieLink, Topology};

const ACS: u32 = 0x000d;
/// Request redirect and completion redirect, in the ACS control register.
const ACS_REDIRECTS: u32 = 0b1100;

/// Every function's folder.
pub(super) fn functions(root: &Path) -> BTreeMap<PciAddress, PathBuf> {
    let within = |folder: &Path| -> Vec<_> {
        names(folder)
            .iter()
            .filter_map(|name| Some((name.parse().ok()?, folder.join(name))))
            .collect()
    };
    let mut found = BTreeMap::from_iter(within(&root.join("sys/bus/pci/devices")));
    if found.is_empty() {
        // A copy that left the links out.
        let devices = root.join("sys/devices");
        let mut folders: Vec<_> = names(&devices)
            .iter()
            .filter(|name| is_host(name))
            .map(|name| devices.join(name))
            .collect();
        while let Some(folder) = folders.pop() {
            for (address, below) in within(&folder) {
                folders.extend(found.insert(address, below.clone()).is_none().then_some(below));
            }
        }
    }
    found
}

pub(super) fn identify(address: PciAddress, folder: &Path, class: Option<u16>) -> Pci {
    let id = |name| hex(&text(folder, name)?);
    Pci { class, vendor_id: id("vendor"), device_id: id("device"), ..Pci::at(address) }
}

pub(super) fn class(folder: &Path) -> Option<u16> {
    class_of(&text(folder, "class")?)
}

/// The bridges that were added so far, by the name of their folder.
#[derive(Default)]
pub(super) struct Tree {
    bridges: HashMap<String, usize>,
}

impl Tree {
    /// Where a device is. The folders above its own are its bridges.
    pub(super) fn attach(
        &mut self,
        topology: &mut Topology,
        mut pci: Pci,
        folder: &Path,
    ) -> Location {
        pci.link = link(folder);
        pci.iommu_translates = match text(folder, "iommu_group/type") {
            Some(kind) => Some(kind.starts_with("DMA")),
            None => (folder.join("config").exists()
                && folder.join("iommu_group").symlink_metadata().is_err())
            .then_some(false),
        };
        let cpus = cpus(folder, "local_cpulist", "local_cpus").filter(|cpus| !cpus.is_empty());
        let numa_node = match value::<i64>(folder, "numa_node") {
            Some(id) => id.try_into().ok(),
            None => cpus.as_ref().and_then(|cpus| {
                let mut near = topology
                    .numa_nodes
                    .iter()
                    .filter(|node| node.cpus.as_ref().is_some_and(|own| own.meets(cpus)));
                near.next().filter(|_| near.next().is_none()).map(|node| node.id)
            }),
        };
        let mut location = Location { numa_node, cpus, ..Location::default() };

        let target = fs::read_link(folder).unwrap_or_else(|_| folder.into());
        let names: Vec<_> = target.iter().filter_map(|name| name.to_str()).collect();
        // Intel's VMD puts a second domain below a device. The ports there are the first host bridge's.
        let (host, ports) = (
            names.iter().position(|name| is_host(name)),
            names.iter().rposition(|name| is_host(name)),
        );
        for at in host.into_iter().chain(ports.map_or(0..0, |ports| ports + 1..names.len() - 1)) {
            let index = self.bridges.entry(names[at].to_owned()).or_insert_with(|| {
                add_bridge(
                    topology,
                    names[at],
                    &folder.join("../".repeat(names.len() - 1 - at)),
                    &location,
                )
            });
            location.bridge = Some(*index);
        }
        Location { pci: Some(pci), ..location }
    }
}

fn add_bridge(topology: &mut Topology, name: &str, folder: &Path, below: &Location) -> usize {
    let Ok(address) = name.parse() else {
        return topology.add_bridge(BridgeKind::Host, below.clone());
    };
    let kind = topology.kind_below(below.bridge);
    let pci = Pci { link: link(folder), ..identify(address, folder, class(folder)) };
    let index = topology.add_bridge(kind, Location { pci: Some(pci), ..below.clone() });
    if kind == BridgeKind::SwitchPort {
        topology.bridges[index].acs_redirects = acs_redirects(folder);
    }
    index
}

/// `pci0000:00`.
fn is_host(name: &str) -> bool {
    let numbers = name.strip_prefix("pci").and_then(|rest| rest.split_once(':'));
    numbers.is_some_and(|(domain, bus)| hex::<u32>(domain).and(hex::<u8>(bus)).is_some())
}

fn link(folder: &Path) -> PcieLink {
    let generation = |name| PcieLink::generation_of(&text(folder, name)?);
    let lanes = |name| PcieLink::lanes_of(&text(folder, name)?);
    PcieLink {
        generation: generation("current_link_speed"),
        lanes: lanes("current_link_width"),
        max_generation: generation("max_link_speed"),
        max_lanes: lanes("max_link_width"),
        bytes_per_second: None,
    }
}

/// Walks the extended capabilities a word at a time, since each word is a slow access to the device.
/// The file ends before them for anyone but root.
fn acs_redirects(folder: &Path) -> Option<bool> {
    let mut config = File::open(folder.join("config")).ok()?;
    let mut word = |offset: u32| {
        let mut bytes = [0; 4];
        config
            .seek(SeekFrom::Start(offset.into()))
            .and_then(|_| config.read_exact(&mut bytes))
            .ok()?;
        Some(u32::from_le_bytes(bytes)).filter(|&word| word != u32::MAX)
    };
    let mut offset = 0x100;
    for _ in 0..0x1000 / 8 {
        let header = word(offset)?;
        if header & 0xffff == ACS {
            return Some(word(offset + 4)? >> 16 & ACS_REDIRECTS != 0);
        }
        offset = header >> 20 & !3;
        if offset < 0x100 {
            return Some(false);
        }
    }
    None
}
