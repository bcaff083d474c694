//! Which NUMA node, NIC and drive a runtime uses.

mod affinity;
mod nic;
mod node;
mod spill;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use offramp_topo::{Choice, Discovery, IdSet, Part, Topology};

use crate::Error;

/// One choice: left to the machine, not made, or given. It parses from `auto`, `none` or a value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Pick<T> {
    /// The best for the compute device.
    #[default]
    Auto,
    /// Whatever the kernel does by itself.
    Off,
    /// This one.
    Given(T),
}

/// What a [`Placement`] is for, and what the caller has decided.
#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    /// By PCI address or UUID. Without one the CPUs compute.
    pub(crate) gpu: Option<String>,
    /// Binding is strict, so this much has to fit in the node.
    pub(crate) host_bytes: u64,
    pub(crate) numa_node: Pick<u32>,
    pub(crate) nic: Pick<String>,
    pub(crate) spill_folder: Option<PathBuf>,
}

/// Where a runtime has put things, and why. `None` leaves a choice to the kernel.
///
/// ```
/// let runtime = offramp::Runtime::builder().budget("1MiB".parse()?).build()?;
/// let pool = runtime.placement().pool().build()?;
/// let worker = runtime.placement().on_node(|| std::thread::spawn(move || pool.allocate(4096).is_ok()));
/// assert!(worker.join().unwrap());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Placement {
    numa_node: Option<Choice<u32>>,
    cpus: Option<IdSet>,
    nic: Option<nic::Chosen>,
    spill_folder: Option<Choice<PathBuf>>,
    warning: Option<String>,
}

impl Request {
    /// Chooses on this machine. It fails only if a given node or NIC cannot be used.
    pub(crate) fn choose(&self) -> Result<Placement, Error> {
        self.choose_on(&Discovery::live().run()?, Path::new("/"))
    }

    fn choose_on(&self, topology: &Topology, root: &Path) -> Result<Placement, Error> {
        let gpu = self.gpu.as_deref().and_then(|name| topology.find(name));
        let (numa_node, warning) = node::choose(self, topology, gpu, root)?;
        let near = gpu.or(numa_node.as_ref().map(|node| Part::Numa(node.value)));
        Ok(Placement {
            cpus: numa_node.as_ref().and_then(|node| node::allowed_cpus(topology, node.value)),
            nic: nic::choose(&self.nic, topology, near)?,
            spill_folder: match &self.spill_folder {
                Some(folder) => Some(Choice::new(folder.clone(), ASKED_FOR)),
                None => spill::choose(topology, gpu, root),
            },
            numa_node,
            warning,
        })
    }
}

const ASKED_FOR: &str = "it was asked for";

impl Placement {
    /// The node for pools and I/O threads.
    pub fn numa_node(&self) -> Option<&Choice<u32>> {
        self.numa_node.as_ref()
    }

    /// Why memory is not on the compute device's node, on a machine where that matters.
    pub(crate) fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    /// The folder for the spill file. `None` if there is no writable one on a disk.
    pub fn spill_folder(&self) -> Option<&Choice<PathBuf>> {
        self.spill_folder.as_ref()
    }

    /// The local address to reach an RDMA server from, which decides the NIC.
    ///
    /// The nearest NIC is taken only if it is on the server's subnet, since it may have no route to
    /// any other. A given NIC is always taken, and fails if it has no address of the server's family.
    #[cfg_attr(not(feature = "rdma"), allow(dead_code))]
    pub(crate) fn source_for(&self, server: IpAddr) -> Result<Option<Choice<IpAddr>>, Error> {
        self.nic.as_ref().map_or(Ok(None), |nic| nic.source_for(server))
    }

    /// Starts on a pool that binds its memory to the node.
    pub fn pool(&self) -> offramp_mr::Builder {
        let nodes = self.numa_node.iter().map(|node| node.value);
        nodes.fold(offramp_mr::Pool::builder(), offramp_mr::Builder::numa_node)
    }

    /// Runs `start` on the node's CPUs. The threads that it starts stay there, and the caller does not.
    pub fn on_node<T>(&self, start: impl FnOnce() -> T) -> T {
        let _confined = self.cpus.as_ref().and_then(affinity::Confined::to);
        start()
    }
}

impl<T: FromStr> FromStr for Pick<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "none" => Ok(Self::Off),
            _ => text.trim().parse().map(Self::Given),
        }
    }
}

#[cfg(test)]
mod tests;
