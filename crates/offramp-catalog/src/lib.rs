#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod catalog;
mod entries;
mod error;
mod estimate;
mod json;
mod names;
mod perf;

pub use catalog::Catalog;
pub use entries::{Basis, Device, Family, Figure, Fit, Link, LinkKind, Measurement};
pub use error::{Error, ErrorKind};
pub use estimate::{Estimate, Match, Workload};
pub use json::MAX_DOCUMENT_BYTES;
pub use perf::{BackendSource, PerfClass, PerfDataset, PerfSources};
