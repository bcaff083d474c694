//! What a [`Catalog`](crate::Catalog) lists.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::error::require;
use crate::json::number;
use crate::perf::{KINDS, VENDORS};

/// A number, and how far to trust it. In an overlay, a bare number is a specified figure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "WrittenFigure")]
#[non_exhaustive]
pub struct Figure {
    /// In the unit that its field names.
    #[serde(serialize_with = "number")]
    pub value: f64,
    /// How it was arrived at.
    pub basis: Basis,
    /// Where it comes from.
    pub source: String,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a figure is a number, or has a value, a basis (specified, fitted or measured) and a source"
)]
enum WrittenFigure {
    Bare(f64),
    Sourced { value: f64, basis: Basis, source: String },
}

/// How a [`Figure`] was arrived at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Basis {
    /// From a specification.
    Specified,
    /// From measurements of similar hardware.
    Fitted,
    /// From measurements of this hardware.
    Measured,
}

/// Devices that turn their bandwidth into tokens about equally well.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Family {
    /// What a [`Device`] calls it.
    pub id: String,
    /// Its name for people.
    pub label: String,
    /// As in a [`PerfClass`](crate::PerfClass).
    pub vendor: String,
    /// As in a [`PerfClass`](crate::PerfClass).
    pub kind: String,
    /// Its speed under each back end.
    pub backends: BTreeMap<String, Fit>,
}

/// A token takes `bytes / (bandwidth * efficiency) + layers * seconds_per_layer`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Fit {
    /// The share of the memory's bandwidth at which weights are read.
    pub efficiency: Figure,
    /// What a layer costs whatever its size.
    pub seconds_per_layer: Figure,
    /// The relative error that nine estimates in ten stay within.
    pub error: Figure,
}

/// A GPU, or a CPU's memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Device {
    /// Its short name.
    pub name: String,
    /// Its other names, such as NVML's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// The id of its [`Family`].
    pub family: String,
    /// Its memory's bandwidth.
    pub bytes_per_second: Figure,
    /// Its memory, unless that depends on the machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<Figure>,
    /// The name of its [`Link`] to the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_link: Option<String>,
    /// Its PCI device ids, in hexadecimal.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pci_ids: Vec<String>,
    /// What could mislead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// A bus, a network adapter or a drive. Rates are one way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Link {
    /// Its name.
    pub name: String,
    /// Its other names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// What it is.
    pub kind: LinkKind,
    /// What large transfers reach. For a drive, reads.
    pub bytes_per_second: Figure,
    /// What a drive's writes reach.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write_bytes_per_second: Option<Figure>,
    /// The rate on the wire.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nominal_bytes_per_second: Option<Figure>,
    /// What one transfer costs whatever its size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency_seconds: Option<Figure>,
}

/// What a [`Link`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LinkKind {
    /// PCI Express.
    Pcie,
    /// NVLink, between GPUs.
    #[serde(rename = "nvlink")]
    NvLink,
    /// NVLink-C2C, between a CPU and a GPU.
    C2c,
    /// A network adapter, through RDMA.
    Nic,
    /// A drive.
    Drive,
}

/// A user's own decoding speed on a device, which estimates for that device are scaled to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Measurement {
    /// The name of a [`Device`].
    pub device: String,
    /// The program that ran.
    pub backend: String,
    /// The weights that each token read.
    pub weight_bytes: u64,
    /// The model's layers.
    pub layers: u32,
    /// The speed.
    pub tokens_per_second: f64,
}

impl Figure {
    /// A figure.
    pub fn new(value: f64, basis: Basis, source: impl Into<String>) -> Self {
        Self { value, basis, source: source.into() }
    }

    fn check(&self, field: &str, least: f64, most: f64) -> Result<(), Error> {
        let value = self.value;
        require!(
            (least..=most).contains(&value),
            "{field} is {value}, and must be from {least:e} to {most:e}"
        );
        require!(!self.source.is_empty(), "{field} has no source");
        check_text([&self.source])
    }

    /// The lower limit catches a figure in gigabytes.
    fn check_bytes(&self, field: &str) -> Result<(), Error> {
        self.check(field, 1e5, 1e18)
    }
}

impl From<WrittenFigure> for Figure {
    fn from(written: WrittenFigure) -> Self {
        match written {
            WrittenFigure::Bare(value) => Self::new(value, Basis::Specified, "an overlay"),
            WrittenFigure::Sourced { value, basis, source } => Self { value, basis, source },
        }
    }
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Specified => "specified",
            Self::Fitted => "fitted",
            Self::Measured => "measured",
        })
    }
}

impl fmt::Display for LinkKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pcie => "pcie",
            Self::NvLink => "nvlink",
            Self::C2c => "c2c",
            Self::Nic => "nic",
            Self::Drive => "drive",
        })
    }
}

impl Family {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let Self { id, label, vendor, kind, backends } = self;
        require!(VENDORS.contains(&vendor.as_str()), "vendor {vendor:?} is not one of {VENDORS:?}");
        require!(KINDS.contains(&kind.as_str()), "kind {kind:?} is not one of {KINDS:?}");
        for fit in backends.values() {
            fit.efficiency.check("efficiency", 1e-3, 1.0)?;
            fit.seconds_per_layer.check("seconds_per_layer", 0.0, 1.0)?;
            fit.error.check("error", 0.0, 0.9)?;
        }
        check_text(backends.keys().chain([id, label]))
    }
}

impl Device {
    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.aliases)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.bytes_per_second.check_bytes("bytes_per_second")?;
        self.memory_bytes.iter().try_for_each(|bytes| bytes.check_bytes("memory_bytes"))?;
        for id in &self.pci_ids {
            require!(u16::from_str_radix(id, 16).is_ok(), "{id:?} is not a PCI id such as 2b85");
        }
        check_text(self.names().chain(&self.note).chain(&self.host_link))
    }
}

impl Link {
    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.aliases)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.bytes_per_second.check_bytes("bytes_per_second")?;
        if let Some(rate) = &self.write_bytes_per_second {
            rate.check_bytes("write_bytes_per_second")?;
        }
        if let Some(nominal) = &self.nominal_bytes_per_second {
            nominal.check("nominal_bytes_per_second", self.bytes_per_second.value, 1e18)?;
        }
        if let Some(latency) = &self.latency_seconds {
            latency.check("latency_seconds", 0.0, 1.0)?;
        }
        check_text(self.names())
    }
}

impl Measurement {
    pub(crate) fn check(&self) -> Result<(), Error> {
        require!(
            self.weight_bytes > 0 && (1e-6..1e9).contains(&self.tokens_per_second),
            "weight_bytes and tokens_per_second must be positive"
        );
        check_text([&self.backend])
    }
}

/// These texts are printed to terminals.
fn check_text<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<(), Error> {
    for text in texts {
        require!(!text.contains(char::is_control), "{text:?} has a control character");
    }
    Ok(())
}
