use std::fmt;

use serde::{Deserialize, Serialize};

/// How two devices are connected. Later variants are nearer, so `a > b` means that `a` is the better link.
///
/// It displays as `nvidia-smi topo -m` labels it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[non_exhaustive]
pub enum P2PLinkType {
    /// `?`: the source does not say.
    #[default]
    P2PLinkUnknown,
    /// `SYS`: between NUMA nodes.
    P2PLinkCrossCPU,
    /// `NODE`: between host bridges of one NUMA node.
    P2PLinkSameCPU,
    /// `PHB`: through one host bridge.
    P2PLinkHostBridge,
    /// `PXB`: through several switches, and no host bridge.
    P2PLinkMultiSwitch,
    /// `PIX`: through at most one switch.
    P2PLinkSingleSwitch,
    /// `PIX` too: two GPUs on one board.
    P2PLinkSameBoard,
    /// `NV1`.
    SingleNVLINKLink,
    /// `NV2`.
    TwoNVLINKLinks,
    /// `NV3`.
    ThreeNVLINKLinks,
    /// `NV4`.
    FourNVLINKLinks,
    /// `NV5`.
    FiveNVLINKLinks,
    /// `NV6`.
    SixNVLINKLinks,
    /// `NV7` and up.
    ManyNVLINKLinks(u32),
}

use P2PLinkType::*;

const FEW_NVLINKS: [P2PLinkType; 7] = [
    P2PLinkUnknown,
    SingleNVLINKLink,
    TwoNVLINKLinks,
    ThreeNVLINKLinks,
    FourNVLINKLinks,
    FiveNVLINKLinks,
    SixNVLINKLinks,
];

impl P2PLinkType {
    /// The variant for `count` bonded NVLinks. For none, it is unknown.
    pub fn nvlinks(count: u32) -> Self {
        FEW_NVLINKS.get(count as usize).copied().unwrap_or(ManyNVLINKLinks(count))
    }

    /// How many NVLinks are bonded, if it is NVLink.
    pub fn nvlink_count(self) -> Option<u32> {
        match self {
            ManyNVLINKLinks(count) => Some(count),
            _ => (1..=6).find(|&count| FEW_NVLINKS[count as usize] == self),
        }
    }

    /// Its number in NVIDIA's bindings: 0 to 6 as listed here, then 6 more than the NVLinks.
    pub fn code(self) -> u32 {
        match self {
            P2PLinkUnknown => 0,
            P2PLinkCrossCPU => 1,
            P2PLinkSameCPU => 2,
            P2PLinkHostBridge => 3,
            P2PLinkMultiSwitch => 4,
            P2PLinkSingleSwitch => 5,
            _ => self.nvlink_count().unwrap_or(0).saturating_add(6),
        }
    }

    /// What the label means, to follow "they are".
    pub(crate) fn meaning(self) -> &'static str {
        match self {
            P2PLinkUnknown => "an unknown way apart",
            P2PLinkCrossCPU => "on different NUMA nodes",
            P2PLinkSameCPU => "on one NUMA node",
            P2PLinkHostBridge => "on one host bridge",
            P2PLinkMultiSwitch => "several PCIe switches apart",
            P2PLinkSingleSwitch => "at most one PCIe switch apart",
            P2PLinkSameBoard => "on one board",
            _ => "joined by that many NVLinks",
        }
    }
}

impl fmt::Display for P2PLinkType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            P2PLinkUnknown => "?",
            P2PLinkCrossCPU => "SYS",
            P2PLinkSameCPU => "NODE",
            P2PLinkHostBridge => "PHB",
            P2PLinkMultiSwitch => "PXB",
            P2PLinkSingleSwitch | P2PLinkSameBoard => "PIX",
            _ => return formatter.pad(&format!("NV{}", self.nvlink_count().unwrap_or(0))),
        })
    }
}

/// What a link is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Medium {
    /// PCI Express.
    Pcie,
    /// NVIDIA's link between GPUs, to an NVSwitch, or to a POWER CPU.
    #[serde(rename = "nvlink")]
    NvLink,
    /// AMD's link between GPUs.
    Xgmi,
    /// NVIDIA's link between a GPU and a Grace CPU.
    C2c,
    /// The link between NUMA nodes, such as UPI or Infinity Fabric.
    CpuInterconnect,
}

impl fmt::Display for Medium {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Pcie => "PCIe",
            Self::NvLink => "NVLink",
            Self::Xgmi => "xGMI",
            Self::C2c => "C2C",
            Self::CpuInterconnect => "CPU interconnect",
        })
    }
}
