use std::path::Path;

use super::tree::{self, Tree};
use super::{field, names, text, value, verbs};
use crate::{Drive, Gpu, Location, Nic, PciAddress, Topology, Vendor};

pub(super) fn add(topology: &mut Topology, root: &Path) {
    let mut functions = tree::functions(root);
    let driver = root.join("proc/driver/nvidia/gpus");
    let driven: Vec<(PciAddress, _)> = names(&driver)
        .iter()
        .filter_map(|name| Some((name.parse().ok()?, driver.join(name))))
        .collect();
    for (address, _) in &driven {
        functions
            .entry(*address)
            .or_insert_with(|| root.join(format!("sys/bus/pci/devices/{address}")));
    }
    let (mut tree, mut verbs) = (Tree::default(), verbs::listed(root));
    for (address, folder) in functions {
        let class = tree::class(&folder);
        let driven = driven.iter().find(|gpu| gpu.0 == address).map(|gpu| &gpu.1);
        let mut own: Vec<_> = verbs
            .extract_if(.., |device| device.address == Some(address))
            .map(|device| device.folder)
            .collect();
        // Storage, network, display, InfiniBand and accelerators. Most functions are the CPU's own.
        let may_matter = matches!(class, None | Some(0x0108 | 0x0200..=0x03ff | 0x0c06 | 0x1200));
        if !may_matter && driven.is_none() && own.is_empty() {
            continue;
        }
        if own.is_empty() && !matches!(class, Some(0x0108 | 0x0300..=0x03ff)) {
            let listed = folder.join("infiniband");
            let unlisted = names(&listed);
            verbs.retain(|device| !unlisted.iter().any(|name| device.folder.ends_with(name)));
            own.extend(unlisted.iter().map(|name| listed.join(name)));
        }
        let pci = tree::identify(address, &folder, class);
        // A VGA device whose vendor cannot be read is more likely the console.
        if driven.is_some() || pci.is_gpu() && (pci.vendor_id.is_some() || class != Some(0x0300)) {
            let gpu = Gpu::at(tree.attach(topology, pci, &folder));
            topology.gpus.push(match driven {
                Some(driver) => with_nvidia_driver(gpu, driver),
                None => with_amd_driver(gpu, &folder),
            });
        } else if pci.is_nic() || !own.is_empty() {
            let location = tree.attach(topology, pci, &folder);
            if own.is_empty() {
                topology.nics.push(Nic { location: location.clone(), ..Nic::default() });
            }
            topology.nics.extend(own.iter().map(|device| verbs::nic(device, location.clone())));
        } else if pci.is_drive() {
            let location = tree.attach(topology, pci, &folder);
            topology.drives.push(drive(&folder, location));
        }
    }
    let software = verbs.iter().filter(|device| device.folder.exists());
    topology.nics.extend(software.map(|device| verbs::nic(&device.folder, Location::default())));
}

fn with_nvidia_driver(gpu: Gpu, folder: &Path) -> Gpu {
    let [information, numa] =
        ["information", "numa_status"].map(|name| text(folder, name).unwrap_or_default());
    // The driver writes "Unknown" and question marks until it has woken the GPU.
    let known = |key| {
        field(&information, key)
            .filter(|value| *value != "Unknown" && !value.contains('?'))
            .map(str::to_owned)
    };
    Gpu {
        vendor: Some(Vendor::Nvidia),
        name: known("Model:").or(gpu.name),
        uuid: known("GPU UUID:"),
        memory_node: field(&numa, "Node:").and_then(|id| id.parse().ok()),
        ..gpu
    }
}

fn with_amd_driver(gpu: Gpu, folder: &Path) -> Gpu {
    let known = |name| text(folder, name).filter(|value| !value.is_empty());
    Gpu {
        name: known("product_name").or(gpu.name),
        uuid: known("unique_id"),
        memory_bytes: value(folder, "mem_info_vram_total"),
        ..gpu
    }
}

fn drive(folder: &Path, location: Location) -> Drive {
    let mut drive = Drive { location, ..Drive::default() };
    for controller in names(&folder.join("nvme")) {
        let controller = folder.join("nvme").join(controller);
        drive.model = text(&controller, "model");
        for namespace in names(&controller).iter().filter(|name| name.starts_with("nvme")) {
            let sectors = value::<u64>(&controller, &format!("{namespace}/size"));
            let bytes = sectors.map(|sectors| sectors.saturating_mul(512));
            drive.bytes = drive.bytes.into_iter().chain(bytes).reduce(u64::saturating_add);
            // With multipath, `nvme0c1n1` is controller 1's way to `nvme0n1`.
            let path = namespace
                .split_once('c')
                .and_then(|(head, rest)| Some((head, rest.split_once('n')?.1)));
            drive
                .block_devices
                .push(path.map_or(namespace.clone(), |(head, number)| format!("{head}n{number}")));
        }
    }
    drive
}
