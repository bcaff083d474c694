use std::fmt::{self, Debug};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use offramp_plan::Policy;
use offramp_sched::Runtime;
use offramp_transfer::{KeyedStore, StoreKind, aligned_window};

use crate::backing::BackingTier;
use crate::cache::{Core, Outer};
use crate::folder::Folder;
use crate::index::{Index, MAX_BLOCKS};
use crate::pool::Pool;
use crate::slots::Slots;
use crate::warnings::{Listener, Warnings};
use crate::workers::Workers;
use crate::{Error, ErrorKind, HitDensity, KvCache};

const LARGEST_BLOCK: u64 = 1 << 30;
/// Smaller blocks move together up to this size, which is enough to fill a link.
const BATCH_BYTES: u64 = 2 << 20;
const MAX_BLOCKS_IN_A_BATCH: u64 = 32;
/// While some wait for the disk or the network, the others verify checksums.
const READERS: usize = 4;
/// The part of the compute tier that plans leave to the cache unless it is set.
const COMPUTE_SHARE: u64 = 4;

/// Sets up a [`KvCache`].
#[must_use]
pub struct Builder {
    runtime: Runtime,
    block_bytes: u64,
    capacity_blocks: usize,
    compute_bytes: Option<u64>,
    in_host: bool,
    policy: Box<dyn Fn() -> Box<dyn Policy> + Send>,
    folder: Option<(PathBuf, u64)>,
    pool: Option<Box<dyn KeyedStore>>,
    listener: Listener,
}

impl Builder {
    pub(crate) fn new(runtime: &Runtime, block_bytes: u64) -> Self {
        Self {
            runtime: runtime.clone(),
            block_bytes,
            capacity_blocks: 0,
            compute_bytes: None,
            in_host: false,
            policy: Box::new(|| Box::<HitDensity>::default()),
            folder: None,
            pool: None,
            listener: Arc::new(|message| _ = writeln!(io::stderr(), "warning: {message}")),
        }
    }

    /// Keeps up to this many blocks in the runtime's tiers. Without it they only pass through, on
    /// their way to and from a folder or a pool.
    ///
    /// The runtime also needs room for [those in transit](KvCache::BATCHES_IN_TRANSIT).
    pub fn capacity_blocks(self, capacity_blocks: usize) -> Self {
        Self { capacity_blocks, ..self }
    }

    /// Has the plans of other workloads leave this much of the compute tier to the cache. The
    /// default is a quarter of it, or less if that holds every block.
    pub fn set_aside_bytes(self, bytes: u64) -> Self {
        Self { compute_bytes: Some(bytes), ..self }
    }

    /// Lends batches as bytes in host memory, also where the runtime computes on a GPU. Blocks then
    /// never go to the GPU.
    pub fn in_host(self) -> Self {
        Self { in_host: true, ..self }
    }

    /// Replaces [`HitDensity`]. The runtime's blocks and the folder's each get a policy from `make`.
    pub fn policy<P: Policy + 'static>(self, make: impl Fn() -> P + Send + 'static) -> Self {
        Self { policy: Box::new(move || Box::new(make())), ..self }
    }

    /// Also keeps up to `capacity_bytes` of blocks in `folder`, where they outlive the process.
    ///
    /// Caches that are open at the same time each get files of their own, of that size, which are
    /// merged once they are idle. Files that are larger from before are cut down, with a warning.
    pub fn folder(self, folder: impl Into<PathBuf>, capacity_bytes: u64) -> Self {
        Self { folder: Some((folder.into(), capacity_bytes)), ..self }
    }

    /// Also keeps blocks in a store that other machines share.
    pub fn pool(self, pool: impl KeyedStore + 'static) -> Self {
        Self { pool: Some(Box::new(pool)), ..self }
    }

    /// Sends warnings here, from any thread, and not to standard error. A tier that fails gives
    /// one, and another only after it has worked and gone a minute without failing.
    pub fn on_warning(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { listener: Arc::new(listener), ..self }
    }

    /// Claims the cache's room in the runtime, and reads the folder's index. It does not contact the pool.
    pub fn build(self) -> Result<KvCache, Error> {
        let Self { runtime, block_bytes, capacity_blocks, .. } = self;
        let invalid = |message: String| Err(Error::new(ErrorKind::InvalidRequest, message));
        if !(1..=LARGEST_BLOCK).contains(&block_bytes) {
            return invalid(format!(
                "a block of {block_bytes} bytes is not between 1 byte and 1 GiB"
            ));
        }
        if capacity_blocks > MAX_BLOCKS {
            return invalid(format!("a cache holds at most {MAX_BLOCKS} blocks"));
        }
        if capacity_blocks == 0 && self.folder.is_none() && self.pool.is_none() {
            return invalid(
                "the cache could keep nothing: give it a capacity, a folder or a pool".into(),
            );
        }
        let footprint = aligned_window(0..block_bytes).end;
        let batch_blocks = batch_blocks(&runtime, footprint);
        let transit_blocks = KvCache::BATCHES_IN_TRANSIT * batch_blocks;
        let slots = Slots::new(&runtime, block_bytes, capacity_blocks + transit_blocks)?;
        let total_bytes = (capacity_blocks + transit_blocks) as u64 * footprint;
        let compute_bytes =
            self.compute_bytes.unwrap_or(total_bytes.min(runtime.budget_bytes() / COMPUTE_SHARE));

        let avoids_device = self.in_host && runtime.is_on_device();

        let warnings = || Warnings::new(self.listener.clone());
        let folder = self.folder.map(|(path, bytes)| {
            Folder::open(&path, block_bytes, bytes, (self.policy)(), warnings()).map(Arc::new)
        });
        let folder = folder.transpose()?;
        let pool = self.pool.map(|store| Arc::new(Pool { store, warnings: warnings() }));
        let backings =
            [folder.clone().map(|it| it as Arc<dyn BackingTier>), pool.map(|it| it as _)];
        let outer: Vec<_> =
            backings.into_iter().flatten().map(Outer::new).collect::<Result<_, _>>()?;
        let threads = usize::from(!outer.is_empty());
        Ok(KvCache(Arc::new(Core {
            index: Index::new(capacity_blocks, (self.policy)()).into(),
            slots,
            footprint,
            batch_blocks,
            transit_blocks,
            compute_blocks: (compute_bytes / footprint) as usize,
            overflows: total_bytes > compute_bytes && !avoids_device,
            avoids_device,
            folder,
            outer,
            readers: Workers::new("offramp-kv-read", threads * READERS)?,
            prefetcher: Workers::new("offramp-kv-ahead", threads)?,
            warnings: warnings(),
            requested_blocks: 0.into(),
            restored_blocks: 0.into(),
            _set_aside: runtime.set_aside(compute_bytes)?,
            runtime,
        })))
    }
}

/// Few enough that everything in transit takes no more than the cache's usual share of any memory.
fn batch_blocks(runtime: &Runtime, footprint: u64) -> usize {
    let tiers = runtime.stats().tiers.into_iter();
    let memories = tiers.filter(|tier| matches!(tier.kind, StoreKind::Device | StoreKind::Host));
    let least = memories.map(|tier| tier.capacity_bytes).min().unwrap_or(0);
    let bytes = BATCH_BYTES.min(least / COMPUTE_SHARE / KvCache::BATCHES_IN_TRANSIT as u64);
    (bytes / footprint).clamp(1, MAX_BLOCKS_IN_A_BATCH) as usize
}

impl Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("block_bytes", &self.block_bytes)
            .field("capacity_blocks", &self.capacity_blocks)
            .field("folder", &self.folder)
            .field("pool", &self.pool)
            .finish_non_exhaustive()
    }
}

impl KvCache {
    /// Starts on a cache of blocks of `block_bytes`, up to 1 GiB, in `runtime`.
    ///
    /// A size that is a multiple of 4 KiB wastes no memory, and lets the folder use direct I/O.
    pub fn builder(runtime: &Runtime, block_bytes: u64) -> Builder {
        Builder::new(runtime, block_bytes)
    }
}
