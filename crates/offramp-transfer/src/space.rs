use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use offramp_mr::{Piece, Registrar};
use parking_lot::Mutex;

use crate::free_ranges::FreeRanges;
use crate::{Error, ErrorKind, HostStore, Store};

/// Every extent's offset and length is a multiple of this, which is what direct I/O needs.
pub const ALIGNMENT: u64 = 4096;

/// The smallest aligned range that covers `bytes`. Its length is what those bytes cost in memory.
pub fn aligned_window(bytes: Range<u64>) -> Range<u64> {
    bytes.start - bytes.start % ALIGNMENT..bytes.end.div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT)
}

/// A store, divided into extents. Clones refer to the same store.
///
/// Invariant: the live extents of a writable store never overlap.
#[derive(Clone, Debug)]
pub struct Space(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    store: Box<dyn Store>,
    // Read once, so that a store cannot change its answers under live extents.
    capacity: u64,
    writable: bool,
    claims: Mutex<Claims>,
}

#[derive(Debug)]
struct Claims {
    free: FreeRanges,
    used: u64,
    peak: u64,
}

impl Space {
    /// Takes sole ownership of `store`.
    pub fn new(store: impl Store) -> Self {
        let capacity = store.capacity_bytes() / ALIGNMENT * ALIGNMENT;
        let writable = store.is_writable();
        Self(Arc::new(Shared {
            store: Box::new(store),
            capacity,
            writable,
            claims: Mutex::new(Claims { free: FreeRanges::new(capacity), used: 0, peak: 0 }),
        }))
    }

    /// The store that this space divides.
    pub fn store(&self) -> &dyn Store {
        &*self.0.store
    }

    /// The store's capacity, rounded down to [`ALIGNMENT`].
    pub fn capacity_bytes(&self) -> u64 {
        self.0.capacity
    }

    /// The bytes in live and quarantined extents. Zero for a read-only store.
    pub fn used_bytes(&self) -> u64 {
        self.0.claims.lock().used
    }

    /// The most that [`used_bytes`](Self::used_bytes) has been.
    pub fn peak_bytes(&self) -> u64 {
        self.0.claims.lock().peak
    }

    /// Claims exactly `range`, which must be aligned, not empty, and free unless the store is
    /// read-only.
    pub fn claim(&self, range: Range<u64>) -> Result<Extent, Error> {
        self.claim_in(&mut self.0.claims.lock(), range)
    }

    /// Claims `bytes` rounded up to [`ALIGNMENT`], from the shortest free range that has them.
    pub fn allocate(&self, bytes: u64) -> Result<Extent, Error> {
        let len = aligned_window(0..bytes.max(1)).end;
        let mut claims = self.0.claims.lock();
        let Some(Range { start, .. }) = claims.free.at_least(len).next() else {
            let message = format!("{} has no free range of {len} bytes", self.store().name());
            return Err(Error::new(ErrorKind::NoSpace, message));
        };
        self.claim_in(&mut claims, start..start + len)
    }

    /// Up to `most` of the ranges that are free now and have `min_bytes` from `bottom` on, the
    /// shortest first.
    pub fn free_ranges(&self, min_bytes: u64, bottom: u64, most: usize) -> Vec<Range<u64>> {
        let claims = self.0.claims.lock();
        let above = claims.free.at_least(min_bytes).map(|free| free.start.max(bottom)..free.end);
        above.filter(|free| free.end.saturating_sub(free.start) >= min_bytes).take(most).collect()
    }

    fn claim_in(&self, claims: &mut Claims, range: Range<u64>) -> Result<Extent, Error> {
        let name = self.store().name();
        let aligned = (range.start | range.end).is_multiple_of(ALIGNMENT);
        if range.is_empty() || range.end > self.0.capacity || !aligned {
            return Err(Error::invalid(format!("{range:?} is not an aligned range inside {name}")));
        }
        if self.0.writable {
            if !claims.free.take(&range) {
                return Err(Error::new(
                    ErrorKind::NoSpace,
                    format!("{range:?} of {name} is in use"),
                ));
            }
            claims.used += range.end - range.start;
            claims.peak = claims.peak.max(claims.used);
        }
        Ok(Extent { space: self.clone(), range })
    }
}

impl<S: Store> From<S> for Space {
    fn from(store: S) -> Self {
        Self::new(store)
    }
}

/// Ownership of one range of a store. Dropping it frees the range.
///
/// A new extent holds whatever its range held before.
#[derive(Debug)]
pub struct Extent {
    space: Space,
    range: Range<u64>,
}

impl Extent {
    /// Where the extent starts in its store.
    pub fn offset(&self) -> u64 {
        self.range.start
    }

    /// The extent's length.
    pub fn len_bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// The space that the extent belongs to.
    pub fn space(&self) -> &Space {
        &self.space
    }

    /// The extent's store, if it is an `S`.
    pub fn store<S: Store>(&self) -> Option<&S> {
        (self.space.store() as &dyn Any).downcast_ref()
    }

    /// The extent's memory, if it is in a [`HostStore`], for an engine to hand to a device.
    ///
    /// It may be written only through a [`Job`](crate::Job) whose target this is.
    pub fn host_memory(&self) -> Option<NonNull<[u8]>> {
        Some(self.store::<HostStore>()?.memory(&self.range))
    }

    /// The device's address of the extent, if it is in [`DeviceMemory`](crate::DeviceMemory).
    pub fn device_address(&self) -> Option<u64> {
        Some(self.space.store().device_memory()?.address() + self.range.start)
    }

    /// A part of the extent, such as a job's [`source_range`](crate::Job::source_range), as `registrar`'s
    /// device knows it. Its [`HostStore`] is registered on first use.
    pub fn host_pieces(
        &self,
        range: Range<u64>,
        registrar: &Arc<dyn Registrar>,
    ) -> Result<Vec<Piece>, Error> {
        if range.start < self.range.start || range.end > self.range.end {
            return Err(Error::invalid(format!("{range:?} is not inside {:?}", self.range)));
        }
        let host = self.store::<HostStore>().ok_or_else(|| {
            Error::invalid(format!("{} is not host memory", self.space.store().name()))
        })?;
        host.pieces(registrar, &range)
    }

    /// The extent's bytes, if it is in a [`HostStore`].
    pub fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: `self.space` keeps the initialised memory mapped. No other extent overlaps this
        // one, and writing takes `&mut self`, or a job that owns `self`.
        self.host_memory().map(|memory| unsafe { memory.as_ref() })
    }

    /// The extent's bytes for writing, if it is in a [`HostStore`].
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        // SAFETY: as in `bytes`, and `&mut self` excludes every other use of the range.
        self.host_memory().map(|mut memory| unsafe { memory.as_mut() })
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.space.0.writable
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        if let Some(poison) = self.store::<HostStore>().and_then(HostStore::poison)
            && let Some(bytes) = self.bytes_mut()
        {
            bytes.fill(poison);
        }
        if self.is_writable() {
            let mut claims = self.space.0.claims.lock();
            claims.free.give_back(self.range.clone());
            claims.used -= self.len_bytes();
        }
    }
}
