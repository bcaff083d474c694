//! How tensors are split by rows, and what that costs in memory.

use std::iter::from_fn;
use std::ops::Range;

use offramp_transfer::{ALIGNMENT, Checkpoint, StoredTensor, aligned_window};

use crate::{Error, ErrorKind};

/// On a GPU each block is a launch, which takes as long as reading many megabytes there.
const DEVICE_BLOCK_BYTES: u64 = 128 << 20;

/// What a checkpoint needs of a budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// The tensors' bytes as stored.
    pub weight_bytes: u64,
    /// The smallest budget that works: the costliest row, padded to pages.
    pub smallest_budget_bytes: u64,
    /// The budget at which nothing streams: every tensor, padded to pages.
    pub resident_budget_bytes: u64,
}

impl Footprint {
    /// The needs of all of `checkpoint`'s tensors.
    pub fn of(checkpoint: &Checkpoint) -> Self {
        Self::without(checkpoint, None)
    }

    pub(crate) fn without(checkpoint: &Checkpoint, skipped: Option<&str>) -> Self {
        let limit = block_limit(checkpoint, u64::MAX);
        let (mut weight_bytes, mut smallest, mut resident) = (0, 0, 0);
        for (_, tensor) in
            checkpoint.tensors().iter().filter(|(name, _)| Some(name.as_str()) != skipped)
        {
            let layout = RowLayout::of(tensor);
            weight_bytes += layout.bytes(0..layout.rows).end - layout.start;
            // The rows' alignments repeat after at most a page's worth of rows.
            let rows = 0..layout.rows.min(ALIGNMENT as usize);
            smallest = rows.map(|row| layout.cost(row..row + 1)).fold(smallest, u64::max);
            resident += layout.padded_bytes(limit);
        }
        let whole_pages = |bytes: u64| bytes.next_multiple_of(offramp_mr::page_bytes());
        Self {
            weight_bytes,
            smallest_budget_bytes: whole_pages(smallest),
            resident_budget_bytes: whole_pages(resident),
        }
    }

    /// The most that `checkpoint` occupies in another tier when it is split for this budget.
    pub fn padded_bytes(checkpoint: &Checkpoint, budget_bytes: u64) -> u64 {
        let limit = block_limit(checkpoint, budget_bytes);
        checkpoint.tensors().values().map(|tensor| RowLayout::of(tensor).padded_bytes(limit)).sum()
    }

    /// At most how many blocks it is then split into on the CPU.
    pub fn blocks(checkpoint: &Checkpoint, budget_bytes: u64) -> u64 {
        let limit = block_limit(checkpoint, budget_bytes);
        checkpoint.tensors().values().map(|tensor| RowLayout::of(tensor).most_blocks(limit)).sum()
    }

    /// The largest block on a GPU, given the smaller of its budget and the host's.
    pub fn device_block_bytes(budget_bytes: u64) -> u64 {
        DEVICE_BLOCK_BYTES.min(budget_bytes / 4)
    }

    /// Refuses a budget below the smallest that works.
    pub(crate) fn check_budget(&self, budget_bytes: u64) -> Result<(), Error> {
        let smallest = self.smallest_budget_bytes;
        if budget_bytes >= smallest {
            return Ok(());
        }
        let message = format!(
            "a budget of {budget_bytes} bytes is too small for this model: the smallest that works is {smallest} bytes"
        );
        Err(Error::new(ErrorKind::BudgetTooSmall, message))
    }
}

pub(crate) fn block_limit(checkpoint: &Checkpoint, budget_bytes: u64) -> u64 {
    let stored: u64 = checkpoint
        .tensors()
        .values()
        .map(|tensor| tensor.store_range.end - tensor.store_range.start)
        .sum();
    offramp_plan::block_bytes(stored, budget_bytes)
}

/// A stored tensor as rows. A vector is one row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowLayout {
    start: u64,
    pub(crate) rows: usize,
    pub(crate) row_bytes: usize,
}

impl RowLayout {
    pub(crate) fn of(tensor: &StoredTensor) -> Self {
        let Range { start, end } = tensor.store_range;
        let bytes = (end - start) as usize;
        let rows = match tensor.shape[..] {
            _ if bytes == 0 => 0,
            [rows, _, ..] if bytes.is_multiple_of(rows) => rows,
            _ => 1,
        };
        Self { start, rows, row_bytes: bytes / rows.max(1) }
    }

    /// Where `rows` are in the store.
    pub(crate) fn bytes(&self, rows: Range<usize>) -> Range<u64> {
        self.start + (rows.start * self.row_bytes) as u64
            ..self.start + (rows.end * self.row_bytes) as u64
    }

    pub(crate) fn cost(&self, rows: Range<usize>) -> u64 {
        let window = aligned_window(self.bytes(rows));
        window.end - window.start
    }

    fn padded_bytes(self, limit: u64) -> u64 {
        self.blocks(limit).map(|rows| self.cost(rows)).sum()
    }

    /// No fewer than [`blocks`](Self::blocks) gives, and quick to find.
    fn most_blocks(self, limit: u64) -> u64 {
        self.rows.div_ceil(self.rows_within(limit)) as u64
    }

    /// How many rows cost at most `limit` wherever they start, or else one.
    fn rows_within(self, limit: u64) -> usize {
        let room = (limit - limit % ALIGNMENT).saturating_sub(ALIGNMENT);
        Self::rounded((room as usize / self.row_bytes.max(1)).max(1))
    }

    /// cuBLAS's fastest kernels want a multiple of eight.
    fn rounded(rows: usize) -> usize {
        if rows >= 64 { rows - rows % 8 } else { rows }
    }

    /// Runs of rows that each cost at most `limit`, or are a single row.
    pub(crate) fn blocks(self, limit: u64) -> impl Iterator<Item = Range<usize>> {
        let mut next = 0;
        from_fn(move || {
            let first = Some(next).filter(|&first| first < self.rows)?;
            let room = (limit - limit % ALIGNMENT).max(self.cost(first..first + 1))
                - self.bytes(first..first).start % ALIGNMENT;
            next = self.rows.min(first + Self::rounded(room as usize / self.row_bytes));
            Some(first..next)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_cover_every_row_within_their_limit() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for _ in 0..2000 {
            let layout = RowLayout {
                start: rng.u64(..9000),
                rows: rng.usize(..60),
                row_bytes: rng.usize(1..9000),
            };
            let limit = rng.u64(..40_000);
            let blocks: Vec<_> = layout.blocks(limit).collect();
            assert!(blocks.iter().cloned().flatten().eq(0..layout.rows));
            assert!(blocks.len() as u64 <= layout.most_blocks(limit));
            let first_row = |rows: &Range<usize>| layout.cost(rows.start..rows.start + 1);
            assert!(
                blocks.iter().all(|rows| layout.cost(rows.clone()) <= limit.max(first_row(rows)))
            );
        }
    }
}
