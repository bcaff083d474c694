//! How fast each kind of hardware is: GPUs, CPU memory, PCIe, NVLink, NICs and drives.
//!
//! Every [`Figure`] carries its source, and says whether it is specified, fitted or measured.
//! Efficiencies belong to a [`Family`], never to one device. [`PerfDataset`] reads and writes
//! rigspark's JSON, and [`Catalog`] holds what that format cannot. The crate is pure: it does no
//! I/O, and depends on no other part of Offramp.
//!
//! ```
//! use offramp_catalog::{Catalog, Workload};
//!
//! let catalog = Catalog::builtin();
//! let llama_8b = Workload::new("llamacpp", 4_900_000_000, 32);
//! let estimate = catalog.estimate("NVIDIA GeForce RTX 4090", None, &llama_8b)?;
//! assert!(estimate.low_tokens_per_second < 140.0 && 140.0 < estimate.high_tokens_per_second);
//!
//! assert!(catalog.link("pcie 4.0 x16")?.bytes_per_second.value > 24e9);
//! # Ok::<(), offramp_catalog::Error>(())
//! ```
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
