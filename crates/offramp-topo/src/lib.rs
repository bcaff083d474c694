#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

/// Serde through `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

mod choice;
mod discovery;
mod draft;
mod error;
mod gpu;
pub mod host;
mod id_set;
mod import;
mod json;
mod link_type;
mod locality;
mod nearest;
mod nic;
mod parts;
mod path;
mod pci;
mod render;
mod topology;

pub use choice::Choice;
pub use discovery::Discovery;
pub use error::{Error, ErrorKind};
pub use gpu::{Gpu, GpuLink, MigSlice, Vendor};
pub use id_set::IdSet;
pub use link_type::{Medium, P2PLinkType};
pub use locality::{DeviceLocality, InterconnectLink, LocalLinks};
pub use nic::{Gid, Nic, Port, Subnet};
pub use parts::{Bridge, BridgeKind, Drive, Location, NumaNode, Part};
pub use path::{Hop, Path};
pub use pci::{Pci, PciAddress, PcieLink};
pub use topology::Topology;
