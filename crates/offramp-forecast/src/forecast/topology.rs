//! A description from what a topology says.

use offramp_topo::host::FreeMemory;
use offramp_topo::{Part, Topology};

use super::Description;
use super::found_gpu::FoundGpu;

/// The catalog's drives, each with a little less than the rate of the four lanes that it needs.
const DRIVES: [(u64, &str); 2] =
    [(15_000_000_000, "NVMe PCIe 5.0"), (7_500_000_000, "NVMe PCIe 4.0")];

impl Description {
    /// This machine: the GPU that is `cuda:0` if there is one, and the memory that is free now.
    pub fn this_machine() -> Self {
        let topology = Topology::discover();
        let gpu = topology.gpus().iter().position(|gpu| gpu.ordinal == Some(0));
        Self {
            found_host_memory_bytes: FreeMemory::here().map(|free| free.usable_bytes()),
            ..Self::around(&topology, gpu)
        }
    }

    /// Another machine: its first GPU, the drive nearest to that, and all of its memory.
    pub fn from_topology(topology: &Topology) -> Self {
        Self::around(topology, (!topology.gpus().is_empty()).then_some(0))
    }

    fn around(topology: &Topology, gpu: Option<usize>) -> Self {
        let found_gpu = gpu.map(|index| FoundGpu::new(topology, index));
        let drive = gpu.and_then(|index| topology.best_drive(Part::Gpu(index)));
        let drive_rate =
            topology.host_bytes_per_second(Part::Drive(drive.map_or(0, |at| at.value)));
        let nodes = topology.numa_nodes().iter().filter(|node| !node.is_cpuless());
        Self {
            found_gpu,
            likely_disk: DRIVES
                .iter()
                .find(|(rate, _)| drive_rate >= Some(*rate))
                .map(|&(_, name)| name),
            found_host_memory_bytes: nodes
                .filter_map(|node| node.memory_bytes)
                .reduce(u64::saturating_add),
            ..Self::default()
        }
    }
}
