#![doc = include_str!("../README.md")]

mod checkpoint;
mod device;
mod disk;
mod error;
mod free_ranges;
mod host;
mod host_engine;
mod job;
mod keyed;
mod space;
mod store;
#[cfg(feature = "testing")]
pub mod testing;
mod ticket;

pub use checkpoint::{Checkpoint, StoredTensor};
pub use device::{DEVICE_ALIGNMENT, Fence, Stream};
pub use disk::{DiskEngine, DiskStore, IoMode, SourceFile};
pub use error::{Error, ErrorKind};
pub use host::HostStore;
pub use host_engine::HostEngine;
pub use job::{Completion, Engine, Job};
pub use keyed::{Key, KeyedStore};
pub use space::{ALIGNMENT, Extent, Space, aligned_window};
pub use store::{DeviceMemory, Store, StoreKind};
pub use ticket::Ticket;
