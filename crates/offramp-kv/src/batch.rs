use std::ops::Range;

use offramp_sched::Lease;

/// Consecutive blocks of a [`Sequence`](crate::Sequence), leased in the runtime's compute tier.
///
/// On a device, the work that is queued on the runtime's stream during the callback is ordered
/// after the blocks' arrival and before their next move.
///
/// Each accessor panics for a block outside [`blocks`](Self::blocks).
#[derive(Debug)]
pub struct Batch<'a> {
    pub(crate) lease: Lease<'a>,
    pub(crate) blocks: Range<usize>,
}

impl Batch<'_> {
    /// The blocks' positions in their sequence.
    pub fn blocks(&self) -> Range<usize> {
        self.blocks.clone()
    }

    /// One block's bytes, which start on a page. It panics on a device.
    pub fn bytes(&self, block: usize) -> &[u8] {
        self.lease.bytes(self.position(block))
    }

    /// The same, for filling. They start as zeros.
    pub fn bytes_mut(&mut self, block: usize) -> &mut [u8] {
        self.lease.bytes_mut(self.position(block))
    }

    /// Fills one block with `contents`, which saves zeroing it first. It panics for another length.
    pub fn write(&mut self, block: usize, contents: &[u8]) {
        self.lease.write(self.position(block), contents);
    }

    /// One block's addresses on the device. It panics on the host.
    pub fn device_range(&self, block: usize) -> Range<u64> {
        self.lease.device_range(self.position(block))
    }

    fn position(&self, block: usize) -> usize {
        assert!(self.blocks.contains(&block), "block {block} is not among {:?}", self.blocks);
        block - self.blocks.start
    }
}
