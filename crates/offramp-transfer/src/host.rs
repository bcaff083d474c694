use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use offramp_mr::{MRManageStrategy, Piece, Pool, Region, Registrar, page_bytes};

use crate::{Error, Store, StoreKind};

/// Host memory in one region.
#[derive(Debug)]
pub struct HostStore {
    // Never borrowed as a slice: its bytes belong to the extents.
    region: Region,
    poison: Option<u8>,
}

impl HostStore {
    /// Maps as many whole pages as fit in `budget_bytes`.
    pub fn new(budget_bytes: u64) -> Result<Self, Error> {
        let pool = Pool::builder().strategy(MRManageStrategy::Raw).build()?;
        Self::in_pool(&pool, budget_bytes)
    }

    /// The same from `pool`, whose NUMA node and registrations it then has.
    pub fn in_pool(pool: &Pool, budget_bytes: u64) -> Result<Self, Error> {
        let bytes =
            usize::try_from(budget_bytes - budget_bytes % page_bytes()).unwrap_or(usize::MAX);
        Ok(Self { region: pool.allocate_aligned(bytes, page_bytes() as usize)?, poison: None })
    }

    /// Fills every extent with `byte` when it is freed, so that a stale read shows in a test.
    #[cfg(feature = "testing")]
    pub fn poisoning_with(self, byte: u8) -> Self {
        Self { poison: Some(byte), ..self }
    }

    /// Registers all of it with a device, unless it is already. An engine does that on first use.
    pub fn register(&self, registrar: &Arc<dyn Registrar>) -> Result<(), Error> {
        self.pieces(registrar, &(0..self.capacity_bytes())).map(drop)
    }

    pub(crate) fn poison(&self) -> Option<u8> {
        self.poison
    }

    pub(crate) fn pieces(
        &self,
        registrar: &Arc<dyn Registrar>,
        range: &Range<u64>,
    ) -> Result<Vec<Piece>, Error> {
        Ok(self.region.pieces(registrar, range.start as usize..range.end as usize)?)
    }

    pub(crate) fn memory(&self, range: &Range<u64>) -> NonNull<[u8]> {
        assert!(range.start <= range.end && range.end <= self.capacity_bytes());
        // SAFETY: the assertion keeps the offset inside the region.
        let start = unsafe { self.region.as_non_null().cast::<u8>().add(range.start as usize) };
        NonNull::slice_from_raw_parts(start, (range.end - range.start) as usize)
    }
}

impl Store for HostStore {
    fn name(&self) -> &str {
        "host"
    }

    fn kind(&self) -> StoreKind {
        StoreKind::Host
    }

    fn capacity_bytes(&self) -> u64 {
        self.region.as_non_null().len() as u64
    }
}
