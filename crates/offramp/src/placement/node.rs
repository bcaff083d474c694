use std::path::Path;

use bytesize::ByteSize;
use offramp_topo::host::kernel_file;
use offramp_topo::{Choice, IdSet, Part, Topology};

use super::{ASKED_FOR, Pick, Request};
use crate::{Error, ErrorKind};

/// The node, or else perhaps a warning.
pub(super) fn choose(
    request: &Request,
    topology: &Topology,
    gpu: Option<Part>,
    root: &Path,
) -> Result<(Option<Choice<u32>>, Option<String>), Error> {
    let shortage = |id: u32| {
        let free = free_bytes(root, id).filter(|&free| free < request.host_bytes)?;
        Some(format!(
            "NUMA node {id} has {} free, and {} is needed",
            ByteSize(free),
            ByteSize(request.host_bytes)
        ))
    };
    let best = match (&request.numa_node, &request.gpu) {
        (&Pick::Given(id), _) => {
            check_usable(topology, id)?;
            return match shortage(id) {
                Some(shortage) => Err(Error::new(ErrorKind::NoSpace, shortage)),
                None => Ok((Some(Choice::new(id, ASKED_FOR)), None)),
            };
        }
        (Pick::Off, _) => None,
        _ if topology.numa_nodes().len() < 2 => None,
        (Pick::Auto, None) => only_node_with_cpus(topology),
        (Pick::Auto, Some(name)) => match gpu.and_then(|gpu| topology.best_node(gpu)) {
            None => {
                return Ok((
                    None,
                    Some(format!("memory is not bound: the GPU at {name} has no known NUMA node")),
                ));
            }
            best => best,
        },
    };
    Ok(match best.as_ref().and_then(|best| shortage(best.value)) {
        Some(shortage) => (None, Some(format!("memory is not bound: {shortage}"))),
        None => (best, None),
    })
}

/// The node's CPUs that the process may use, if there are any.
pub(super) fn allowed_cpus(topology: &Topology, id: u32) -> Option<IdSet> {
    let cpus = topology.numa_node(id)?.cpus.as_ref()?;
    Some(cpus.intersection(topology.allowed_cpus().unwrap_or(cpus))).filter(|cpus| !cpus.is_empty())
}

/// Compute that spans several nodes has no node of its own.
fn only_node_with_cpus(topology: &Topology) -> Option<Choice<u32>> {
    let mut nodes =
        topology.numa_nodes().iter().filter(|node| allowed_cpus(topology, node.id).is_some());
    let only = nodes.next().filter(|_| nodes.next().is_none())?.id;
    let best = topology.best_node(Part::Numa(only))?;
    Some(if best.value == only {
        Choice::new(only, "it has all this process's CPUs")
    } else {
        best
    })
}

fn check_usable(topology: &Topology, id: u32) -> Result<(), Error> {
    let allowed = |id| topology.allowed_nodes().is_none_or(|nodes| nodes.contains(id));
    let nodes = topology.numa_nodes().iter().filter(|node| node.memory_bytes != Some(0));
    let usable: IdSet = nodes.map(|node| node.id).filter(|&id| allowed(id)).collect();
    let message =
        format_args!("this process cannot use the memory of NUMA node {id}: it can use [{usable}]");
    if usable.contains(id) { Ok(()) } else { Err(Error::new(ErrorKind::InvalidRequest, message)) }
}

/// Page cache counts as used, but the kernel gives it up on demand.
fn free_bytes(root: &Path, id: u32) -> Option<u64> {
    let text = kernel_file(root.join(format!("sys/devices/system/node/node{id}/meminfo"))).ok()?;
    let kib =
        |key| text.split_whitespace().skip_while(|word| *word != key).nth(1)?.parse::<u64>().ok();
    let cache = ["Active(file):", "Inactive(file):"].into_iter().filter_map(kib);
    Some(cache.fold(kib("MemFree:")?, u64::saturating_add).saturating_mul(1024))
}
