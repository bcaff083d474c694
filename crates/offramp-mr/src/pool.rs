use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

#[cfg(feature = "jemalloc")]
use crate::arena::Arena;
use crate::mapping::{HUGE_PAGE_BYTES, Mapping, page_bytes};
use crate::slab::{Account, Slab};
use crate::{Error, ErrorKind, Region, Registrar};

/// A cache line, which also suits every vector type.
const MIN_ALIGNMENT: usize = 64;

/// How a [`Pool`] finds memory for a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MRManageStrategy {
    /// A private jemalloc arena divides slabs that are registered once. Regions above 2 MiB get a
    /// slab of their own, since its size classes would waste up to a quarter of them.
    Jemalloc,
    /// Each region has its own mapping and registrations.
    Raw,
}

/// Sets up a [`Pool`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    strategy: MRManageStrategy,
    capacity: u64,
    numa_node: Option<u32>,
    registrars: Vec<Arc<dyn Registrar>>,
}

impl Builder {
    /// The default is `Jemalloc` with the feature of that name, and otherwise `Raw`.
    pub fn strategy(self, strategy: MRManageStrategy) -> Self {
        Self { strategy, ..self }
    }

    /// The most that the pool may have mapped, rounding and idle slabs included. The default is no limit.
    pub fn capacity_bytes(self, capacity: u64) -> Self {
        Self { capacity, ..self }
    }

    /// Takes every page from this node. If the kernel refuses, the pool works unbound, and
    /// [`Stats::numa_refusal`] says so.
    pub fn numa_node(self, node: u32) -> Self {
        Self { numa_node: Some(node), ..self }
    }

    /// Applies `registrar` to every slab, after those added before it.
    pub fn registrar(mut self, registrar: Arc<dyn Registrar>) -> Self {
        self.registrars.push(registrar);
        self
    }

    /// The pool, with nothing mapped yet.
    pub fn build(self) -> Result<Pool, Error> {
        let Self { strategy, capacity, numa_node, registrars } = self;
        let (account, pooled) = (
            Arc::new(Account { capacity, numa_node, registrars, ..Account::default() }),
            strategy == MRManageStrategy::Jemalloc,
        );
        if pooled && !cfg!(feature = "jemalloc") {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "this strategy needs the `jemalloc` feature of offramp-mr",
            ));
        }
        Ok(Pool {
            #[cfg(feature = "jemalloc")]
            arena: pooled.then(|| Arena::new(account.clone())).transpose()?,
            account,
        })
    }
}

/// Provides [`Region`]s within a capacity. Clones share everything.
#[derive(Clone, Debug)]
pub struct Pool {
    account: Arc<Account>,
    #[cfg(feature = "jemalloc")]
    arena: Option<Arc<Arena>>,
}

/// A [`Pool`]'s memory at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The lengths of the live regions, summed.
    pub allocated_bytes: u64,
    /// What is resident and registered, which is what the capacity limits.
    pub mapped_bytes: u64,
    /// The most that has been mapped.
    pub peak_bytes: u64,
    /// The part of what is mapped that a device would not let go of.
    pub leaked_bytes: u64,
    /// Why memory is not on the NUMA node that was asked for, if it is not.
    pub numa_refusal: Option<String>,
}

impl Pool {
    /// Starts on a pool with no limit, no NUMA node and no registrars.
    pub fn builder() -> Builder {
        let strategy = if cfg!(feature = "jemalloc") {
            MRManageStrategy::Jemalloc
        } else {
            MRManageStrategy::Raw
        };
        Builder { strategy, capacity: u64::MAX, numa_node: None, registrars: Vec::new() }
    }

    /// A region aligned to 64 bytes. It holds zeros, or what an earlier region of this pool held.
    pub fn allocate(&self, bytes: usize) -> Result<Region, Error> {
        self.allocate_aligned(bytes, MIN_ALIGNMENT)
    }

    /// A region aligned to 64 bytes, and full of zeros.
    pub fn allocate_zeroed(&self, bytes: usize) -> Result<Region, Error> {
        let mut region = self.allocate(bytes)?;
        region.fill(0);
        Ok(region)
    }

    /// As [`allocate`](Self::allocate), aligned to a power of two of up to 2 MiB.
    pub fn allocate_aligned(&self, bytes: usize, alignment: usize) -> Result<Region, Error> {
        if !alignment.is_power_of_two() || alignment > HUGE_PAGE_BYTES {
            return Err(Error::new(
                ErrorKind::InvalidRequest,
                format!("the alignment {alignment} is not a power of two of up to 2 MiB"),
            ));
        }
        self.try_allocate(bytes, alignment).or_else(|error| {
            // Idle slabs may be what fills the capacity or the locked-memory limit.
            if self.trim() == 0 { Err(error) } else { self.try_allocate(bytes, alignment) }
        })
    }

    #[cfg_attr(
        not(feature = "jemalloc"),
        expect(unused_variables, reason = "a mapping meets every alignment")
    )]
    fn try_allocate(&self, bytes: usize, alignment: usize) -> Result<Region, Error> {
        #[cfg(feature = "jemalloc")]
        if let Some(arena) = self.arena.as_ref().filter(|_| (1..=HUGE_PAGE_BYTES).contains(&bytes))
        {
            match arena.allocate(bytes, alignment.max(MIN_ALIGNMENT)) {
                // A whole slab does not fit, but the region's own pages may.
                Err(error) if error.kind() == ErrorKind::NoSpace => {}
                Err(error) => return Err(error),
                // SAFETY: the arena gives a block with the slab that it lies in.
                Ok((slab, block)) => return Ok(unsafe { Region::pooled(slab, block) }),
            }
        }
        let len = bytes
            .checked_next_multiple_of(page_bytes() as usize)
            .filter(|&len| len as u64 <= self.account.room());
        let mapping = Mapping::new(len.ok_or_else(|| self.account.over_capacity(bytes))?).map_err(
            |cause| Error::new(ErrorKind::MapRefused, format!("cannot map {bytes} bytes: {cause}")),
        )?;
        // SAFETY: the mapping is new.
        let slab = unsafe { Slab::new(mapping.into(), &self.account) }?;
        Ok(Region::unpooled(slab, bytes))
    }

    /// Deregisters and gives back every slab that has no live region, and returns their size.
    pub fn trim(&self) -> u64 {
        #[cfg(feature = "jemalloc")]
        if let Some(arena) = &self.arena {
            return arena.trim();
        }
        0
    }

    /// The pool's memory now.
    pub fn stats(&self) -> Stats {
        let account = &self.account;
        let allocated_bytes = account.unpooled.load(Relaxed);
        #[cfg(feature = "jemalloc")]
        let allocated_bytes =
            allocated_bytes + self.arena.as_ref().map_or(0, |arena| arena.allocated_bytes());
        Stats {
            allocated_bytes,
            mapped_bytes: account.mapped.load(Relaxed),
            peak_bytes: account.peak.load(Relaxed),
            leaked_bytes: account.leaked.load(Relaxed),
            numa_refusal: account.numa_refusal.get().cloned(),
        }
    }
}
