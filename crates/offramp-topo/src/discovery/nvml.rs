//! What NVML adds to sysfs. Any call may answer "not supported", which leaves its value as it was.

use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus, TopologyLevel};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::{
    NVML_FI_DEV_C2C_LINK_COUNT, NVML_FI_DEV_C2C_LINK_GET_MAX_BW,
    NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT,
};
use nvml_wrapper::{Device, Nvml};

use crate::gpu::nvlink_rate;
use crate::{
    Gpu, GpuLink, IdSet, Location, Medium, MigSlice, P2PLinkType, Part, Pci, PciAddress, Topology,
    Vendor,
};

/// The limit of the newest headers.
const MAX_LINKS: u32 = 36;
const MAX_SLICES: u32 = 64;
/// The vendor of the bridges that end an NVLink at a POWER CPU.
const IBM: u32 = 0x1014;
const AFFINITY_SCOPE_NODE: u32 = 0;

/// NVML's order is not CUDA's or ours, so its devices are joined to sysfs's by UUID or PCI address.
pub(super) fn add(topology: &mut Topology, nvml: &Nvml) {
    let Ok(count) = nvml.device_count() else { return };
    let mut devices = Vec::new();
    for (number, device) in
        (0..count).filter_map(|number| Some((number, nvml.device_by_index(number).ok()?)))
    {
        let (uuid, pci) = (device.uuid().ok(), function(&device));
        let address = pci.as_ref().map(|pci| pci.address);
        if uuid.is_none() && address.is_none() {
            continue;
        }
        if index_of(topology, &uuid, address).is_none() {
            // A sandbox or WSL shows no PCI devices.
            topology.gpus.push(Gpu {
                uuid: uuid.clone(),
                ..Gpu::at(Location { pci, ..Location::default() })
            });
        }
        devices.push((number, device, uuid, address));
    }
    topology.sort_devices();
    let devices: Vec<_> = devices
        .into_iter()
        .filter_map(|(number, device, uuid, address)| {
            Some((index_of(topology, &uuid, address)?, number, device))
        })
        .collect();

    // A container's sysfs lists the host's GPUs, and its NVML only its own.
    let mut ordinals = 0..;
    for (index, gpu) in topology.gpus.iter_mut().enumerate() {
        gpu.ordinal = devices.iter().find(|device| device.0 == index).and_then(|_| ordinals.next());
    }
    for (index, _, device) in &devices {
        describe(&mut topology.gpus[*index], device);
        let gpu = &topology.gpus[*index];
        topology.gpus[*index].location.numa_node =
            gpu.location.numa_node.or_else(|| node_among(topology, gpu, &memory_affinity(device)?));
        add_links(topology, *index, device);
        let mut readable = Some(Vec::new());
        for (peer, number, other) in devices.iter().filter(|other| other.0 != *index) {
            match (device.p2p_status(other, P2pCapabilitiesIndex::Read), &mut readable) {
                (Ok(P2pStatus::Ok), Some(peers)) => peers.push(*peer),
                (Ok(P2pStatus::Unknown) | Err(_), _) => readable = None,
                _ => {}
            }
            // The call consumes a handle.
            let level = nvml
                .device_by_index(*number)
                .and_then(|other| device.topology_common_ancestor(other));
            if let (true, Ok(level)) = (index < peer, level) {
                topology.reported.insert((Part::Gpu(*index), Part::Gpu(*peer)), link_type(level));
            }
        }
        readable.iter_mut().for_each(|peers| peers.sort_unstable());
        topology.gpus[*index].peer_access = readable;
    }
}

fn index_of(
    topology: &Topology,
    uuid: &Option<String>,
    address: Option<PciAddress>,
) -> Option<usize> {
    let by_uuid = topology.gpus.iter().position(|gpu| uuid.is_some() && gpu.uuid == *uuid);
    let is_there = |gpu: &Gpu| address.is_some() && gpu.location.address() == address;
    by_uuid.or_else(|| topology.gpus.iter().position(is_there))
}

fn function(device: &Device) -> Option<Pci> {
    let info = device.pci_info().ok()?;
    let (vendor_id, device_id) =
        (Some(info.pci_device_id as u16), Some((info.pci_device_id >> 16) as u16));
    Some(Pci { vendor_id, device_id, ..Pci::at(info.bus_id.parse().ok()?) })
}

fn describe(gpu: &mut Gpu, device: &Device) {
    gpu.vendor = Some(Vendor::Nvidia);
    gpu.name = device.name().ok().or(gpu.name.take());
    gpu.uuid = device.uuid().ok().or(gpu.uuid.take());
    gpu.memory_bytes = device.memory_info().ok().map(|memory| memory.total);
    gpu.memory_node = gpu.memory_node.or(device.numa_node_id().ok());
    if let Some(Pci { link, .. }) = &mut gpu.location.pci {
        let known =
            |value: Result<u32, _>| u8::try_from(value.ok()?).ok().filter(|&value| value > 0);
        link.generation = link.generation.or(known(device.current_pcie_link_gen()));
        link.lanes = link.lanes.or(known(device.current_pcie_link_width()));
        link.max_generation = link.max_generation.or(known(device.max_pcie_link_gen()));
        link.max_lanes = link.max_lanes.or(known(device.max_pcie_link_width()));
    }
    if device.mig_mode().is_ok_and(|mode| mode.current == 1) {
        let slots = 0..device.mig_device_count().unwrap_or(0).min(MAX_SLICES);
        let slices =
            slots.filter_map(|slot| device.mig_device_by_index(slot).ok()).map(|slice| MigSlice {
                uuid: slice.uuid().ok(),
                memory_bytes: slice.memory_info().ok().map(|memory| memory.total),
            });
        gpu.mig_slices = slices.collect();
    }
}

fn memory_affinity(device: &Device) -> Option<IdSet> {
    let words = device.memory_affinity(16, AFFINITY_SCOPE_NODE).ok()?;
    let width = std::ffi::c_ulong::BITS;
    let is_near = |node: &u32| words[(node / width) as usize] >> (node % width) & 1 == 1;
    Some((0..16 * width).filter(is_near).collect())
}

/// The first of the `near` nodes that has CPUs, unless the GPU is near all of several.
fn node_among(topology: &Topology, gpu: &Gpu, near: &IdSet) -> Option<u32> {
    let may_have_cpus = |&id: &u32| topology.numa_node(id).is_none_or(|node| !node.is_cpuless());
    let near: IdSet = near.iter().filter(may_have_cpus).collect();
    let is_one_cpu = near.len() == 1 || gpu.memory_node.is_some() || near.has_gpu_nodes();
    let leaves_one_out = topology.cpu_nodes().any(|node| !near.contains(node.id));
    near.iter().next().filter(|_| is_one_cpu || leaves_one_out)
}

/// nvml-wrapper's `remote_device_type` always answers "unknown", so a link's far end is told by its address.
fn add_links(topology: &mut Topology, index: usize, device: &Device) {
    let capability = device.cuda_compute_capability().ok();
    let each = capability.and_then(|sm| nvlink_rate(u32::try_from(sm.major * 10 + sm.minor).ok()?));
    let mut unplaced = None;
    for link in (0..MAX_LINKS).map(|number| device.link_wrapper_for(number)) {
        let Ok(active) = link.is_active() else { continue };
        let unplaced = unplaced.get_or_insert(0);
        if !active {
            continue;
        }
        let remote = link.remote_pci_info().ok();
        let peer = remote.as_ref().and_then(|remote| topology.gpu_at(remote.bus_id.parse().ok()?));
        if peer.is_some() || remote.is_some_and(|remote| remote.pci_device_id & 0xffff == IBM) {
            topology.gpus[index].links.push(GpuLink::bond(
                Medium::NvLink,
                peer.map(Part::Gpu),
                1,
                each,
            ));
        } else {
            *unplaced += 1;
        }
    }
    // An address that is no GPU's may also be a GPU that a container hides. The field tells.
    let switched = [unplaced, field(device, NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT)];
    let gpu = &mut topology.gpus[index];
    if let Some(count) = switched.into_iter().flatten().min() {
        gpu.links.push(GpuLink::bond(Medium::NvLink, Some(Part::Fabric), count, each));
    }
    if let Some(count) = field(device, NVML_FI_DEV_C2C_LINK_COUNT).filter(|&count| count > 0) {
        let each =
            field(device, NVML_FI_DEV_C2C_LINK_GET_MAX_BW).map(|mb| u64::from(mb) * 1_000_000);
        gpu.links.push(GpuLink::bond(Medium::C2c, None, count, each));
    }
}

fn field(device: &Device, id: u32) -> Option<u32> {
    match device.field_values_for(&[FieldId(id)]).ok()?.pop()?.ok()?.value.ok()? {
        SampleValue::U32(value) => Some(value),
        SampleValue::U64(value) => value.try_into().ok(),
        SampleValue::I64(value) => value.try_into().ok(),
        SampleValue::F64(_) => None,
    }
}

fn link_type(level: TopologyLevel) -> P2PLinkType {
    match level {
        TopologyLevel::Internal => P2PLinkType::P2PLinkSameBoard,
        TopologyLevel::Single => P2PLinkType::P2PLinkSingleSwitch,
        TopologyLevel::Multiple => P2PLinkType::P2PLinkMultiSwitch,
        TopologyLevel::HostBridge => P2PLinkType::P2PLinkHostBridge,
        TopologyLevel::Node => P2PLinkType::P2PLinkSameCPU,
        TopologyLevel::System => P2PLinkType::P2PLinkCrossCPU,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_nodes_gives_the_one_with_the_cpus() {
        let mut known = Topology::default();
        for (id, cpus) in [(0, "0-3"), (1, "4-7"), (2, ""), (3, "")] {
            known.node_mut(id).cpus = cpus.parse().ok();
        }
        for (topology, memory_node, near, node) in [
            (&known, None, "1,3", Some(1)),
            (&known, None, "0-3", None),
            (&Topology::default(), None, "1,18-33", Some(1)),
            (&Topology::default(), Some(2), "0,3-9", Some(0)),
            (&Topology::default(), None, "0-1", None),
        ] {
            let gpu = Gpu { memory_node, ..Gpu::default() };
            assert_eq!(node_among(topology, &gpu, &near.parse().unwrap()), node, "{near}");
        }
    }
}
