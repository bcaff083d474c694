//! GPU memory as a tier, through the CUDA driver.
//!
//! A [`Device`] opens a GPU or joins the caller's context. A [`CudaStore`] is one plain allocation
//! on it, and a [`CudaEngine`] copies to and from that on streams of its own, straight out of the
//! host memory that a disk has filled. Copies and the caller's kernels are ordered by events alone:
//! no thread waits for a kernel in order to queue a copy. The driver is loaded at run time, and a
//! missing or old one is an [`Error`]. This crate knows nothing of plans, leases or candle.
//!
//! ```
//! use std::sync::Arc;
//! use offramp_cuda::{CudaEngine, Device, CudaStore};
//! use offramp_transfer::{Engine, HostStore, Job, Space};
//!
//! match Device::open(0) {
//!     Err(reason) => println!("no GPU here: {reason}"),
//!     Ok(device) => {
//!         let host = Space::new(HostStore::new(2 << 20)?);
//!         let gpu = Space::new(CudaStore::new(&device, 2 << 20)?);
//!         let engine = CudaEngine::new(&device)?;
//!         let (job, ticket) = Job::new(Arc::new(host.allocate(4096)?), gpu.allocate(4096)?)?;
//!         engine.submit(vec![job]);
//!         println!("uploaded to {:x?}", ticket.wait().into_result()?.device_address());
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `examples/own_kernel.rs` streams tensors past a kernel of its own, with the scheduler.

mod context;
mod device;
mod driver;
mod engine;
mod error;
mod fence;
mod registrar;
mod store;

pub use cudarc;
pub use device::Device;
pub use engine::{CudaEngine, Span};
pub use error::{Error, ErrorKind};
pub use store::CudaStore;
