//! Stores that hold bytes, and engines that copy between them.
//!
//! A [`Space`] divides a [`Store`] into [`Extent`]s. A [`Job`] takes ownership of its target
//! extent and gives it back when the copy has ended, so no one can touch bytes in flight and a
//! late completion cannot land in reused memory. This crate knows nothing of plans or budgets.
//!
//! ```
//! use std::sync::Arc;
//! use offramp_transfer::{DiskEngine, Engine, DiskStore, HostStore, IoMode, Job, Space};
//!
//! let spill = DiskStore::spill(std::env::temp_dir(), 1 << 20, IoMode::default())?;
//! let engine = DiskEngine::new(&spill)?;
//! let (host, disk) = (Space::new(HostStore::new(1 << 20)?), Space::new(spill));
//!
//! let mut buffer = host.allocate(4096)?;
//! buffer.bytes_mut().unwrap().fill(7);
//! let (job, ticket) = Job::new(Arc::new(buffer), disk.allocate(4096)?)?;
//! engine.submit(vec![job]);
//! let stored = ticket.wait().into_result()?;
//!
//! let (job, ticket) = Job::new(Arc::new(stored), host.allocate(4096)?)?;
//! engine.submit(vec![job]);
//! assert_eq!(ticket.wait().into_result()?.bytes(), Some(&[7; 4096][..]));
//! # Ok::<(), offramp_transfer::Error>(())
//! ```

mod checkpoint;
mod device;
mod disk;
mod error;
mod free_ranges;
mod host;
mod job;
mod keyed;
mod space;
mod store;
#[cfg(feature = "testing")]
pub mod testing;
mod text;
mod ticket;

pub use checkpoint::{Checkpoint, StoredTensor};
pub use device::{DeviceMemory, Fence, Stream};
pub use disk::{DiskEngine, DiskStore, IoMode};
pub use error::{Error, ErrorKind};
pub use host::{HostEngine, HostStore};
pub use job::{Completion, Engine, Job};
pub use keyed::{Key, KeyedStore};
pub use space::{ALIGNMENT, Extent, Space, aligned_window};
pub use store::{Store, StoreKind};
pub use text::read_text;
pub use ticket::Ticket;
