use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{names, text};
use crate::{Gid, Location, Nic, PciAddress, Port};

pub(super) struct Device {
    pub(super) folder: PathBuf,
    /// Of the nearest PCI function above it.
    pub(super) address: Option<PciAddress>,
}

pub(super) fn listed(root: &Path) -> Vec<Device> {
    let class = root.join("sys/class/infiniband");
    let address_in = |link: &Path| {
        fs::read_link(link).ok()?.iter().rev().find_map(|name| name.to_str()?.parse().ok())
    };
    let device = |name| {
        let folder = class.join(name);
        Device {
            address: address_in(&folder).or_else(|| address_in(&folder.join("device"))),
            folder,
        }
    };
    names(&class).into_iter().map(device).collect()
}

pub(super) fn nic(folder: &Path, location: Location) -> Nic {
    let listed = folder.join("ports");
    let ports: Vec<_> = names(&listed).iter().filter_map(|name| port(&listed, name)).collect();
    // The GIDs add VLANs, bonds and what a software device runs on.
    let mut interfaces = BTreeSet::from_iter(names(&folder.join("device/net")));
    interfaces
        .extend(ports.iter().flat_map(|port| &port.gids).filter_map(|gid| gid.interface.clone()));
    Nic {
        name: folder.file_name().map(|name| name.to_string_lossy().into_owned()),
        location,
        ports,
        interfaces: interfaces.into_iter().collect(),
        subnets: Vec::new(),
    }
}

/// The state is written `4: ACTIVE`, and the rate `200 Gb/sec (4X HDR)`.
fn port(ports: &Path, name: &str) -> Option<Port> {
    let (folder, number) = (&ports.join(name), name.parse().ok()?);
    let gigabits =
        text(folder, "rate").and_then(|rate| rate.split_once("Gb/")?.0.trim().parse::<f64>().ok());
    let gid = |name: &String| {
        let gid = Gid::parse(name.parse().ok()?, &text(folder, &format!("gids/{name}"))?)?;
        let roce_v2 =
            text(folder, &format!("gid_attrs/types/{name}")).map(|kind| kind == "RoCE v2");
        Some(Gid { roce_v2, interface: text(folder, &format!("gid_attrs/ndevs/{name}")), ..gid })
    };
    Some(Port {
        number,
        active: text(folder, "state").and_then(|state| Some(state.split_once(':')?.0 == "4")),
        link_layer: text(folder, "link_layer").filter(|layer| layer != "Unknown"),
        bits_per_second: gigabits.filter(|&rate| rate > 0.0).map(|rate| (rate * 1e9) as u64),
        gids: names(&folder.join("gids")).iter().filter_map(gid).collect(),
    })
}
