use std::fmt::{self, Debug};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use offramp_sched::{Runtime, SetAside, TensorId, Use};
use offramp_transfer::Key;
use parking_lot::Mutex;
use serde::Serialize;

use crate::Error;
use crate::backing::BackingTier;
use crate::folder::Folder;
use crate::index::Index;
use crate::slots::{Slot, Slots, uses};
use crate::warnings::Warnings;
use crate::workers::Workers;

/// Blocks of one size, found by the prefix that they end. Any number of threads may share it.
///
/// Dropping it [flushes](Self::flush) it, and frees its room in the runtime once no [`Sequence`](crate::Sequence) is left.
#[derive(Debug)]
pub struct KvCache(pub(crate) Arc<Core>);

/// What a cache holds, and what it has been asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The blocks in the runtime's tiers.
    pub runtime_blocks: usize,
    /// The blocks in the folder.
    pub folder_blocks: usize,
    /// The blocks of every sequence that was opened.
    pub requested_blocks: u64,
    /// The blocks that were restored, from any tier.
    pub restored_blocks: u64,
}

pub(crate) struct Core {
    pub(crate) runtime: Runtime,
    pub(crate) index: Mutex<Index<Slot>>,
    pub(crate) slots: Arc<Slots>,
    /// What a block takes of a tier.
    pub(crate) footprint: u64,
    pub(crate) batch_blocks: usize,
    pub(crate) transit_blocks: usize,
    /// How many blocks the compute tier is sure to have room for, and whether there are more.
    pub(crate) compute_blocks: usize,
    pub(crate) overflows: bool,
    /// Whether batches are lent in the host tier behind a device.
    pub(crate) avoids_device: bool,
    pub(crate) folder: Option<Arc<Folder>>,
    /// The folder and then the pool.
    pub(crate) outer: Vec<Outer>,
    pub(crate) readers: Workers,
    /// It waits for the readers, so it is not one of them.
    pub(crate) prefetcher: Workers,
    pub(crate) warnings: Warnings,
    pub(crate) requested_blocks: AtomicU64,
    pub(crate) restored_blocks: AtomicU64,
    pub(crate) _set_aside: SetAside,
}

#[derive(Debug)]
pub(crate) struct Outer {
    pub(crate) backing: Arc<dyn BackingTier>,
    /// One thread, so that a parent is stored before its child.
    pub(crate) writer: Workers,
}

impl Core {
    /// What a batch for the caller asks of the runtime.
    pub(crate) fn uses(&self, slots: &[Slot], access: impl Fn(TensorId) -> Use) -> Vec<Use> {
        uses(
            slots,
            |tensor| if self.avoids_device { access(tensor).in_host() } else { access(tensor) },
        )
    }
}

impl Outer {
    pub(crate) fn new(backing: Arc<dyn BackingTier>) -> Result<Self, Error> {
        Ok(Self { backing, writer: Workers::new("offramp-kv-write", 1)? })
    }
}

impl KvCache {
    /// Room for this many batches is never given to cached blocks, so a full cache can still read.
    /// A batch is one block, or smaller blocks of up to 2 MiB together.
    pub const BATCHES_IN_TRANSIT: usize = 8;

    /// How many leading blocks of `keys` this machine has. It pins nothing, does no I/O and does
    /// not count as a use, so a router can ask it of every replica.
    pub fn lookup(&self, keys: &[Key]) -> usize {
        let held = self.0.index.lock().peek(keys).take_while(|slot| slot.is_intact()).count();
        held.max(self.0.folder.as_ref().map_or(0, |folder| folder.lookup(keys)))
    }

    /// Waits until every prefetch so far has ended, and every block so far has been written to the
    /// folder and the pool or has failed to be.
    pub fn flush(&self) {
        self.0.prefetcher.drain();
        self.0.outer.iter().for_each(|outer| outer.writer.drain());
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        Stats {
            runtime_blocks: self.0.index.lock().len(),
            folder_blocks: self.0.folder.as_ref().map_or(0, |folder| folder.len()),
            requested_blocks: self.0.requested_blocks.load(Relaxed),
            restored_blocks: self.0.restored_blocks.load(Relaxed),
        }
    }
}

impl Drop for KvCache {
    fn drop(&mut self) {
        self.flush();
    }
}

impl Debug for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Core").field("outer", &self.outer).finish_non_exhaustive()
    }
}
