use std::any::type_name;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;

#[cfg(feature = "jemalloc")]
use crate::arena::Block;
use crate::slab::Slab;
use crate::{Error, ErrorKind, Piece, Registrar};

/// A buffer from a [`Pool`](crate::Pool), which it returns to when dropped. It may outlive the pool.
///
/// A forked child does not inherit the memory. It may drop the region, and must not touch it.
#[derive(Debug)]
pub struct Region {
    /// Invariant: initialised, inside `slab`, and no other region's.
    memory: NonNull<[u8]>,
    /// Dropped before `block`, so that a slab is idle by the time that its last block is free.
    slab: Arc<Slab>,
    #[cfg(feature = "jemalloc")]
    block: Option<Block>,
}

// SAFETY: a region is exclusively owned bytes, like a `Box<[u8]>`.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

impl Region {
    /// The first `bytes` of a slab that it has to itself.
    pub(crate) fn unpooled(slab: Slab, bytes: usize) -> Self {
        let whole = slab.registrations.memory();
        assert!(bytes <= whole.len());
        slab.account.unpooled.fetch_add(bytes as u64, Relaxed);
        Self {
            memory: NonNull::slice_from_raw_parts(whole.cast(), bytes),
            slab: slab.into(),
            #[cfg(feature = "jemalloc")]
            block: None,
        }
    }

    /// # Safety
    ///
    /// `block` must lie in `slab`.
    #[cfg(feature = "jemalloc")]
    pub(crate) unsafe fn pooled(slab: Arc<Slab>, block: Block) -> Self {
        Self { memory: block.memory(), slab, block: Some(block) }
    }

    /// The memory, valid for reads and writes while the region lives and is not borrowed.
    ///
    /// It forms no reference, so it may be called while a device writes the memory.
    pub fn as_non_null(&self) -> NonNull<[u8]> {
        self.memory
    }

    /// The bytes as elements, if their number and alignment suit.
    pub fn as_slice<T: Pod>(&self) -> Result<&[T], Error> {
        bytemuck::try_cast_slice(self).map_err(unsuited::<T>)
    }

    /// The same, for writing.
    pub fn as_mut_slice<T: Pod>(&mut self) -> Result<&mut [T], Error> {
        bytemuck::try_cast_slice_mut(self).map_err(unsuited::<T>)
    }

    /// The registrations that cover `range` of the region, for a transfer by `registrar`'s device.
    ///
    /// A registrar that is not the pool's registers the region's slab now, for as long as it lives.
    /// Registrars are told apart by their `Arc`, so pass a clone of the same one each time.
    pub fn pieces(
        &self,
        registrar: &Arc<dyn Registrar>,
        range: Range<usize>,
    ) -> Result<Vec<Piece>, Error> {
        if range.start > range.end || range.end > self.memory.len() {
            return Err(Error::new(
                ErrorKind::InvalidRequest,
                format!("{range:?} is outside a region of {} bytes", self.memory.len()),
            ));
        }
        // SAFETY: the range is inside the memory.
        let start = unsafe { self.memory.cast::<u8>().add(range.start) };
        self.slab.registrations.pieces(registrar, NonNull::slice_from_raw_parts(start, range.len()))
    }
}

fn unsuited<T>(cause: bytemuck::PodCastError) -> Error {
    Error::new(
        ErrorKind::InvalidRequest,
        format!("the region is not a slice of {}: {cause}", type_name::<T>()),
    )
}

impl Deref for Region {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the memory is initialised and owned by `self`, which stays borrowed.
        unsafe { self.memory.as_ref() }
    }
}

impl DerefMut for Region {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the memory is initialised and owned by `self`, which stays borrowed exclusively.
        unsafe { self.memory.as_mut() }
    }
}

impl AsMut<[u8]> for Region {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        #[cfg(feature = "jemalloc")]
        if self.block.is_some() {
            return;
        }
        self.slab.account.unpooled.fetch_sub(self.memory.len() as u64, Relaxed);
    }
}
