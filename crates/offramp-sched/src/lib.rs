//! The offload scheduler: it keeps a budget, lends tensors out, and moves the rest meanwhile.
//!
//! A [`Runtime`] owns a compute tier and the tiers beyond it. [`Runtime::acquire`] returns a
//! [`Lease`] on tensors in the compute tier. Leases taken inside a [`Pass`] are its steps: once
//! their order is known, a checked plan prefetches and writes back around them. When the order
//! departs from the plan, an online policy takes over, and the bytes stay right either way,
//! because every copy is an extent that one party owns. This crate knows no particular back end.
//!
//! ```
//! use offramp_sched::Runtime;
//! use offramp_transfer::{DiskEngine, DiskStore, HostStore, IoMode};
//!
//! let spill = DiskStore::spill(std::env::temp_dir(), 1 << 30, IoMode::default())?;
//! let engine = DiskEngine::new(&spill)?;
//! let runtime = Runtime::builder(HostStore::new(1 << 20)?).tier(spill, engine).build();
//!
//! // Four times the budget.
//! let mut counters = Vec::new();
//! for index in 0..32 {
//!     let counter = runtime.create(format!("counter {index}"), 128 << 10)?;
//!     runtime.acquire([counter.overwrite()])?.bytes_mut(0).fill(0);
//!     counters.push(counter);
//! }
//! for _ in 0..5 {
//!     let pass = runtime.pass(); // The first is recorded, and the rest run on a plan.
//!     for counter in &counters {
//!         pass.acquire([counter.update()])?.bytes_mut(0)[0] += 1;
//!     }
//! }
//! assert_eq!(runtime.stats().planned_passes, 4);
//! assert_eq!(runtime.acquire([counters[0].read()])?.bytes(0)[0], 5);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod builder;
mod error;
mod follower;
mod headroom;
mod lease;
mod memory;
mod order;
mod passes;
mod recording;
mod runtime;
mod schedule;
mod shared;
mod state;
mod stats;
mod tensor;

pub use builder::Builder;
pub use error::{Error, ErrorKind};
pub use lease::{Acquire, Bytes, Lease};
pub use recording::Recording;
pub use runtime::{Pass, Runtime, SetAside};
pub use stats::{CPUOffloadStats, LinkStats, Prediction, Stats, TierStats};
pub use tensor::{SourceId, TensorId, Use};
