//! What the tiers behind the runtime have in common. Their failures are warnings and misses.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use offramp_transfer::Key;

/// A tier that is written through to: the folder or the pool.
pub(crate) trait BackingTier: Debug + Send + Sync {
    /// Counts a request for `keys`, whose blocks then stay where they are if the tier can see to that.
    fn open(self: Arc<Self>, keys: &Arc<[Key]>) -> Arc<dyn Chain>;
}

/// One sequence's blocks in a backing tier, by position. Every call may block.
pub(crate) trait Chain: Debug + Send + Sync {
    fn holds(&self, blocks: Range<usize>) -> Vec<bool>;

    /// Fills `targets` with the blocks from `start` on, and says how many leading ones are intact.
    fn read(&self, start: usize, targets: Vec<&mut [u8]>) -> usize;

    /// Stores blocks, in rising order and in place of any that it has. Only one thread writes to a backing tier.
    fn write(&self, blocks: &[(usize, &[u8])]);
}
