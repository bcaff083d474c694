use serde::{Deserialize, Serialize};

use crate::pci::{AMD, NVIDIA};
use crate::{Location, Medium, Part};

/// Names by PCI id, for sources that give no name. They are spelled as the drivers spell them.
const MODELS: [(u16, u16, &str); 34] = [
    (NVIDIA, 0x15f8, "Tesla P100-PCIE-16GB"),
    (NVIDIA, 0x15f9, "Tesla P100-SXM2-16GB"),
    (NVIDIA, 0x1db1, "Tesla V100-SXM2-16GB"),
    (NVIDIA, 0x1db4, "Tesla V100-PCIE-16GB"),
    (NVIDIA, 0x1db5, "Tesla V100-SXM2-32GB"),
    (NVIDIA, 0x1db6, "Tesla V100-PCIE-32GB"),
    (NVIDIA, 0x1db8, "Tesla V100-SXM3-32GB"),
    (NVIDIA, 0x1eb8, "Tesla T4"),
    (NVIDIA, 0x20b0, "NVIDIA A100-SXM4-40GB"),
    (NVIDIA, 0x20b2, "NVIDIA A100-SXM4-80GB"),
    (NVIDIA, 0x20b5, "NVIDIA A100 80GB PCIe"),
    (NVIDIA, 0x20f1, "NVIDIA A100-PCIE-40GB"),
    (NVIDIA, 0x2204, "NVIDIA GeForce RTX 3090"),
    (NVIDIA, 0x2230, "NVIDIA RTX A6000"),
    (NVIDIA, 0x2235, "NVIDIA A40"),
    (NVIDIA, 0x2236, "NVIDIA A10"),
    (NVIDIA, 0x2237, "NVIDIA A10G"),
    (NVIDIA, 0x2324, "NVIDIA H800"),
    (NVIDIA, 0x2330, "NVIDIA H100 80GB HBM3"),
    (NVIDIA, 0x2331, "NVIDIA H100 PCIe"),
    (NVIDIA, 0x2335, "NVIDIA H200"),
    (NVIDIA, 0x2684, "NVIDIA GeForce RTX 4090"),
    (NVIDIA, 0x26b1, "NVIDIA RTX 6000 Ada Generation"),
    (NVIDIA, 0x26b5, "NVIDIA L40"),
    (NVIDIA, 0x26b9, "NVIDIA L40S"),
    (NVIDIA, 0x27b8, "NVIDIA L4"),
    (NVIDIA, 0x2901, "NVIDIA B200"),
    (NVIDIA, 0x2b85, "NVIDIA GeForce RTX 5090"),
    (NVIDIA, 0x2e12, "NVIDIA GB10"),
    (AMD, 0x738c, "AMD Instinct MI100"),
    (AMD, 0x7408, "AMD Instinct MI250X"),
    (AMD, 0x740f, "AMD Instinct MI210"),
    (AMD, 0x74a0, "AMD Instinct MI300A"),
    (AMD, 0x74a1, "AMD Instinct MI300X"),
];

/// A GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gpu {
    /// Its model, such as `NVIDIA H100 80GB HBM3`.
    pub name: Option<String>,
    /// Who made it.
    pub vendor: Option<Vendor>,
    /// Its UUID, such as `GPU-5bfda7ef-…`.
    pub uuid: Option<String>,
    /// Its number in the process that looked: the N of `cuda:N`. `None` if it is hidden from that process.
    pub ordinal: Option<u32>,
    /// Its memory.
    pub memory_bytes: Option<u64>,
    /// The NUMA node that its own memory forms, if the CPU can map that.
    pub memory_node: Option<u32>,
    /// Where it is.
    #[serde(flatten)]
    pub location: Location,
    /// Its links other than PCIe. A link between two GPUs is listed by both.
    #[serde(default)]
    pub links: Vec<GpuLink>,
    /// The GPUs whose memory the driver lets it read, as indexes.
    pub peer_access: Option<Vec<usize>>,
    /// Its MIG instances.
    #[serde(default)]
    pub mig_slices: Vec<MigSlice>,
}

/// A maker of GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Vendor {
    /// NVIDIA.
    Nvidia,
    /// AMD.
    Amd,
}

/// All of a GPU's links of one kind to one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GpuLink {
    /// NVLink, xGMI or C2C.
    pub medium: Medium,
    /// Another GPU or the fabric. `None` is the GPU's own CPU.
    pub to: Option<Part>,
    /// How many links are bonded.
    pub count: Option<u32>,
    /// What they carry together, one way.
    pub bytes_per_second: Option<u64>,
}

/// A part of a GPU that MIG presents as a device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MigSlice {
    /// Its UUID, such as `MIG-1c6a…`.
    pub uuid: Option<String>,
    /// Its memory.
    pub memory_bytes: Option<u64>,
}

impl Gpu {
    /// What its PCI ids alone say.
    pub(crate) fn at(location: Location) -> Self {
        let ids = location.pci.as_ref().map_or((None, None), |pci| (pci.vendor_id, pci.device_id));
        let model = MODELS.iter().find(|model| ids == (Some(model.0), Some(model.1)));
        let vendor = match ids.0 {
            Some(NVIDIA) => Some(Vendor::Nvidia),
            Some(AMD) => Some(Vendor::Amd),
            _ => None,
        };
        Self { name: model.map(|model| model.2.into()), vendor, location, ..Self::default() }
    }

    pub(crate) fn link_to(&self, to: Option<Part>) -> Option<&GpuLink> {
        Some(&self.links[self.link_index(to)?])
    }

    /// The links must be in the order of where they go, as they are in a finished topology.
    pub(crate) fn link_index(&self, to: Option<Part>) -> Option<usize> {
        let index = self.links.partition_point(|link| link.to < to);
        self.links.get(index).filter(|link| link.to == to).map(|_| index)
    }

    /// Puts the links in order, and bonds those that go to the same place.
    pub(crate) fn bond_links(&mut self) {
        self.links.sort_by_key(|link| link.to);
        self.links.dedup_by(|link, bond| {
            if link.to == bond.to {
                let rates = bond.bytes_per_second.zip(link.bytes_per_second);
                bond.count = bond.count.zip(link.count).map(|(a, b)| a.saturating_add(b));
                bond.bytes_per_second = rates.map(|(a, b)| a.saturating_add(b));
            }
            link.to == bond.to
        });
    }
}

impl GpuLink {
    pub(crate) fn bond(medium: Medium, to: Option<Part>, count: u32, each: Option<u64>) -> Self {
        let bytes_per_second = each.map(|rate| rate.saturating_mul(count.into()));
        Self { medium, to, count: Some(count), bytes_per_second }
    }
}

/// The nominal bytes per second of one NVLink, one way, by compute capability times ten.
pub(crate) fn nvlink_rate(capability: u32) -> Option<u64> {
    match capability {
        60 => Some(20_000_000_000),
        70 | 75 | 80 | 90 => Some(25_000_000_000),
        86 => Some(14_062_500_000),
        100 | 103 => Some(50_000_000_000),
        _ => None,
    }
}
