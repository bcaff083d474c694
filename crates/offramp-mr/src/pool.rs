use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Error;
use crate::mapping::{Mapping, page_bytes};

/// Maps slabs within a capacity. Clones share the capacity.
#[derive(Clone, Debug)]
pub struct SlabPool(Arc<Account>);

#[derive(Debug)]
struct Account {
    capacity: u64,
    mapped: AtomicU64,
    peak: AtomicU64,
}

impl SlabPool {
    /// A pool that never has more than `capacity_bytes` mapped.
    pub fn new(capacity_bytes: u64) -> Self {
        Self(Arc::new(Account { capacity: capacity_bytes, mapped: 0.into(), peak: 0.into() }))
    }

    /// Maps a zeroed, resident slab of `bytes` rounded up to an ordinary page.
    pub fn map(&self, bytes: u64) -> Result<Slab, Error> {
        let account = &self.0;
        let len = bytes.checked_next_multiple_of(page_bytes()).unwrap_or(u64::MAX);
        let fits = |mapped: u64| mapped.checked_add(len).filter(|&total| total <= account.capacity);
        let before = (account.mapped.fetch_update(Relaxed, Relaxed, fits))
            .map_err(|mapped| Error::over_capacity(len, mapped, account.capacity))?;
        let charge = Charge { account: account.clone(), bytes: len };
        let mapping = Mapping::new(usize::try_from(len).unwrap_or(usize::MAX))
            .map_err(|cause| Error::map_refused(len, cause))?;
        account.peak.fetch_max(before + len, Relaxed);
        Ok(Slab { mapping, _charge: charge })
    }

    /// The bytes that this pool's live slabs occupy.
    pub fn mapped_bytes(&self) -> u64 {
        self.0.mapped.load(Relaxed)
    }

    /// The most that [`mapped_bytes`](Self::mapped_bytes) has been.
    pub fn peak_bytes(&self) -> u64 {
        self.0.peak.load(Relaxed)
    }
}

#[derive(Debug)]
struct Charge {
    account: Arc<Account>,
    bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.mapped.fetch_sub(self.bytes, Relaxed);
    }
}

/// Page-aligned memory on transparent huge pages where the kernel grants them.
///
/// A forked child does not inherit it.
#[derive(Debug)]
pub struct Slab {
    // Dropped first: the capacity returns only when the memory has.
    mapping: Mapping,
    _charge: Charge,
}

impl Slab {
    /// The slab's memory, valid for reads and writes while the slab lives and is not borrowed.
    ///
    /// It forms no reference, so it may be called while a device writes the memory.
    pub fn as_non_null(&self) -> NonNull<[u8]> {
        self.mapping.as_ptr()
    }
}

impl Deref for Slab {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the memory is initialised and owned by `self`, which stays borrowed.
        unsafe { self.as_non_null().as_ref() }
    }
}

impl DerefMut for Slab {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the memory is initialised and owned by `self`, which stays borrowed exclusively.
        unsafe { self.as_non_null().as_mut() }
    }
}
