use std::any::Any;
use std::fmt::Debug;

use crate::{DeviceMemory, Error};

/// Holds bytes at offsets from zero up to its capacity.
///
/// A store has no read or write methods. An [`Engine`](crate::Engine) that knows its concrete
/// type finds it through [`Extent::store`](crate::Extent::store).
pub trait Store: Any + Debug + Send + Sync {
    /// A short name for statistics and messages.
    fn name(&self) -> &str;

    /// What kind of hardware holds the bytes.
    fn kind(&self) -> StoreKind;

    /// The size of the store.
    fn capacity_bytes(&self) -> u64;

    /// Whether the store can be a transfer's target.
    fn is_writable(&self) -> bool {
        true
    }

    /// Whether the store may forget bytes on its own, so that it must never hold their only copy.
    fn may_evict(&self) -> bool {
        false
    }

    /// Fails with [`InvalidData`](crate::ErrorKind::InvalidData) if a read-only store no longer holds
    /// what it held at first. A scheduler asks before each pass, so it has to be quick.
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    /// The store as a device's memory, if it is that.
    fn device_memory(&self) -> Option<&dyn DeviceMemory> {
        None
    }
}

/// The kind of hardware behind a [`Store`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StoreKind {
    /// A GPU's memory.
    Device,
    /// This machine's RAM.
    Host,
    /// Files.
    Disk,
    /// Another machine's memory.
    Remote,
}
