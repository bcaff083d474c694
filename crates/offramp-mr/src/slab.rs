//! Resident, registered memory, charged to a pool.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};

use crate::mapping::Mapping;
use crate::registrar::Registrations;
use crate::{Error, ErrorKind, Registrar};

/// What a pool's slabs share.
#[derive(Debug, Default)]
pub(crate) struct Account {
    pub(crate) capacity: u64,
    pub(crate) numa_node: Option<u32>,
    pub(crate) registrars: Vec<Arc<dyn Registrar>>,
    pub(crate) mapped: AtomicU64,
    pub(crate) peak: AtomicU64,
    pub(crate) leaked: AtomicU64,
    /// The bytes of the regions that have a slab to themselves.
    pub(crate) unpooled: AtomicU64,
    pub(crate) numa_refusal: OnceLock<String>,
}

impl Account {
    pub(crate) fn room(&self) -> u64 {
        self.capacity - self.mapped.load(Relaxed)
    }

    pub(crate) fn over_capacity(&self, bytes: usize) -> Error {
        let (mapped, capacity) = (self.mapped.load(Relaxed), self.capacity);
        Error::new(
            ErrorKind::NoSpace,
            format!("cannot provide {bytes} bytes: the pool has mapped {mapped} of its {capacity}"),
        )
    }
}

#[derive(Debug)]
pub(crate) struct Slab {
    /// Released first: no device may still know the pages when they go.
    pub(crate) registrations: Registrations,
    mapping: Arc<Mapping>,
    pub(crate) account: Arc<Account>,
}

impl Slab {
    /// Charges, binds, touches and registers `mapping`.
    ///
    /// # Safety
    ///
    /// The mapping's bytes must be this slab's alone while it lives.
    pub(crate) unsafe fn new(mapping: Arc<Mapping>, account: &Arc<Account>) -> Result<Self, Error> {
        let (memory, bytes) = (mapping.as_ptr(), mapping.as_ptr().len() as u64);
        let fits =
            |mapped: u64| mapped.checked_add(bytes).filter(|&total| total <= account.capacity);
        let before = account
            .mapped
            .fetch_update(Relaxed, Relaxed, fits)
            .map_err(|_| account.over_capacity(memory.len()))?;
        account.peak.fetch_max(before + bytes, Relaxed);
        // SAFETY: `drop` condemns the mapping unless the registrations are released.
        let registrations = unsafe { Registrations::new(memory) };
        let slab = Self { registrations, mapping, account: account.clone() };
        if let Some(node) = account.numa_node
            && let Err(cause) = slab.mapping.bind(node)
        {
            account
                .numa_refusal
                .get_or_init(|| format!("cannot bind memory to NUMA node {node}: {cause}"));
        }
        // SAFETY: the caller's promise, and no region exists yet.
        unsafe { slab.mapping.touch() };
        for registrar in &account.registrars {
            slab.registrations.pieces(registrar, memory)?;
        }
        Ok(slab)
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        let bytes = self.mapping.as_ptr().len() as u64;
        // Beforehand, in case a release panics.
        self.mapping.condemned.store(true, SeqCst);
        if self.registrations.release() {
            self.mapping.condemned.store(false, SeqCst);
            // Otherwise the pages go with the mapping.
            if Arc::strong_count(&self.mapping) > 1 {
                // SAFETY: every region has a reference to its slab, so none is left.
                unsafe { self.mapping.discard() };
            }
            self.account.mapped.fetch_sub(bytes, Relaxed);
        } else {
            self.account.leaked.fetch_add(bytes, Relaxed);
        }
    }
}
