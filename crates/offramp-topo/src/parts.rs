use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, IdSet, Pci, PciAddress};

/// A vertex of the graph. A number is an index into the [`Topology`](crate::Topology)'s list of that
/// kind, but for a NUMA node, where it is the kernel's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Part {
    /// `GPU0`.
    Gpu(usize),
    /// `NIC0`.
    Nic(usize),
    /// `DRIVE0`.
    Drive(usize),
    /// `BRIDGE0`.
    Bridge(usize),
    /// `NUMA0`: a node's CPUs and memory.
    Numa(u32),
    /// `FABRIC`: all the NVSwitches, as one.
    Fabric,
}

/// CPUs and the memory nearest to them, or memory alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NumaNode {
    /// The kernel's id. Ids can be sparse.
    pub id: u32,
    /// Its CPUs. A node of GPU or CXL memory has none.
    pub cpus: Option<IdSet>,
    /// Its memory.
    pub memory_bytes: Option<u64>,
    /// The firmware's distance to each node, by id. Its own is 10.
    #[serde(default)]
    pub distances: BTreeMap<u32, u32>,
}

/// Where a device or a bridge is attached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Location {
    /// The nearest NUMA node.
    pub numa_node: Option<u32>,
    /// The nearest CPUs.
    pub cpus: Option<IdSet>,
    /// The bridge above it, as an index.
    pub bridge: Option<usize>,
    /// Its PCI function.
    pub pci: Option<Pci>,
}

/// A PCIe bridge with a GPU, a NIC or a drive below it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bridge {
    /// Its role in the tree.
    pub kind: BridgeKind,
    /// Where it is. A bridge comes after the one above it in the list.
    #[serde(flatten)]
    pub location: Location,
    /// For a switch's port: whether ACS sends traffic between peers up to the CPU. Only root can read it.
    pub acs_redirects: Option<bool>,
}

/// The role of a [`Bridge`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BridgeKind {
    /// A CPU's root complex.
    Host,
    /// A port of a host bridge.
    RootPort,
    /// A switch's upstream port. It is the whole switch if the source leaves the other ports out.
    Switch,
    /// A switch's downstream port.
    SwitchPort,
}

/// An NVMe drive.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Drive {
    /// Its model.
    pub model: Option<String>,
    /// Its namespaces' block devices, such as `nvme0n1`.
    #[serde(default)]
    pub block_devices: Vec<String>,
    /// The size of those together.
    pub bytes: Option<u64>,
    /// Where it is.
    #[serde(flatten)]
    pub location: Location,
}

impl Location {
    /// Its PCI address.
    pub fn address(&self) -> Option<PciAddress> {
        self.pci.as_ref().map(|pci| pci.address)
    }
}

impl NumaNode {
    /// Whether it is known to be memory alone.
    pub fn is_cpuless(&self) -> bool {
        self.cpus.as_ref().is_some_and(IdSet::is_empty)
    }
}

impl fmt::Display for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu(index) => write!(formatter, "GPU{index}"),
            Self::Nic(index) => write!(formatter, "NIC{index}"),
            Self::Drive(index) => write!(formatter, "DRIVE{index}"),
            Self::Bridge(index) => write!(formatter, "BRIDGE{index}"),
            Self::Numa(id) => write!(formatter, "NUMA{id}"),
            Self::Fabric => formatter.write_str("FABRIC"),
        }
    }
}

impl FromStr for Part {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.trim().to_ascii_uppercase();
        let kind = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        match (kind, name[kind.len()..].parse::<u32>()) {
            ("GPU", Ok(index)) => Ok(Self::Gpu(index as usize)),
            ("NIC", Ok(index)) => Ok(Self::Nic(index as usize)),
            ("DRIVE", Ok(index)) => Ok(Self::Drive(index as usize)),
            ("BRIDGE", Ok(index)) => Ok(Self::Bridge(index as usize)),
            ("NUMA", Ok(id)) => Ok(Self::Numa(id)),
            _ if name == "FABRIC" => Ok(Self::Fabric),
            _ => Err(Error::malformed(format_args!(
                "{text:.40} is not a name like GPU0, NIC0, DRIVE0 or NUMA0"
            ))),
        }
    }
}

serde_as_text!(Part);
