use std::any::Any;
use std::fmt::Debug;
use std::os::fd::OwnedFd;

use crate::Error;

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

/// A [`Store`](crate::Store) that is one range of a device's memory.
///
/// # Safety
///
/// Kernels are given its addresses. So for as long as the store lives, [`address`](Self::address) must
/// not change, and its capacity from there must be device memory that nothing else uses. A store
/// that is named `cuda:N` must be on that GPU.
pub unsafe trait DeviceMemory {
    /// The device's address of the store's first byte, which should be a multiple of [`DEVICE_ALIGNMENT`](crate::DEVICE_ALIGNMENT).
    fn address(&self) -> u64;

    /// The whole store as a dma-buf, for another device to register. An error says why not.
    fn export_dma_buf(&self) -> Result<OwnedFd, Error>;
}
