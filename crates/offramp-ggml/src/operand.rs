//! The ways in which a node reads a weight, and the pieces that each can be cut into.

use std::ops::Range;

use offramp_transfer::{ALIGNMENT, aligned_window};

/// Kernels work on this many rows at once.
const ROW_GROUP: u64 = 16;
/// The tiled kernels are fastest on multiples of this many.
const ROW_TILE: u64 = 256;
/// ggml chooses a float kernel by a matrix's rows modulo this, and the kernels round differently.
const KERNEL_MODULUS: u64 = 4;

/// Rows at even distances in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Rows {
    pub(crate) start: u64,
    pub(crate) count: u64,
    pub(crate) stride: u64,
    pub(crate) row_bytes: u64,
}

/// A weight, or a view of one, as a node reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Operand {
    /// All at once, by an operation that is not known to allow less.
    Whole { start: u64, end: u64 },
    /// In a matrix product, where each row gives one number of each result.
    Matrix(Rows),
    /// In a product with those of `count` matrices that a router has chosen.
    Experts { first: Rows, count: u64, stride: u64 },
    /// By looking rows up.
    Table(Rows),
}

/// What a range of the store takes in memory.
pub(crate) fn footprint(range: &Range<u64>) -> u64 {
    let window = aligned_window(range.clone());
    window.end - window.start
}

/// The most that `bytes` take in memory, wherever they start.
fn worst_footprint(bytes: u64) -> u64 {
    bytes.next_multiple_of(ALIGNMENT) + ALIGNMENT
}

impl Rows {
    /// Where some of the rows are. There must be at least one.
    pub(crate) fn bytes_of(&self, rows: &Range<u64>) -> Range<u64> {
        self.start + rows.start * self.stride
            ..self.start + (rows.end - 1) * self.stride + self.row_bytes
    }

    fn smallest_block_rows(&self) -> u64 {
        self.count.min(ROW_GROUP + self.count % KERNEL_MODULUS)
    }

    /// Blocks of about one size, each within `most_bytes` of memory or as small as it can be.
    ///
    /// Each has as many rows as the whole modulo 4, so that ggml computes it with the same kernel.
    /// For that, neighbours overlap by up to three rows.
    pub(crate) fn blocks(&self, most_bytes: u64) -> Vec<Range<u64>> {
        let overlap = self.count % KERNEL_MODULUS;
        let fitting = (most_bytes / ALIGNMENT).saturating_sub(1) * ALIGNMENT / self.stride;
        if self.count <= fitting.max(self.smallest_block_rows()) {
            return Vec::from_iter(Some(0..self.count));
        }
        let (rows, fitting) = (self.count - overlap, fitting.saturating_sub(overlap));
        let unit = if fitting >= 2 * ROW_TILE { ROW_TILE } else { ROW_GROUP };
        let most = (fitting / unit * unit).max(ROW_GROUP);
        let each = rows.div_ceil(rows.div_ceil(most)).next_multiple_of(unit);
        let starts = (0..rows).step_by(each as usize);
        starts.map(|start| start..(start + each).min(rows) + overlap).collect()
    }
}

impl Operand {
    /// From its first byte to its last.
    pub(crate) fn extent(&self) -> Range<u64> {
        match *self {
            Self::Whole { start, end } => start..end,
            Self::Matrix(rows) | Self::Table(rows) => rows.bytes_of(&(0..rows.count)),
            Self::Experts { first, count, stride } => {
                first.start..first.bytes_of(&(0..first.count)).end + (count - 1) * stride
            }
        }
    }

    /// The memory that its smallest piece takes.
    pub(crate) fn least_bytes(&self) -> u64 {
        match *self {
            Self::Whole { start, end } => footprint(&(start..end)),
            Self::Table(rows) => worst_footprint(rows.row_bytes),
            Self::Matrix(rows) | Self::Experts { first: rows, .. } => {
                worst_footprint(rows.smallest_block_rows() * rows.stride)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_cover_a_matrix_within_their_size_and_on_its_kernel() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for _ in 0..5000 {
            let row_bytes = rng.u64(1..3000);
            let count = 1 + (rng.u64(..50_000) >> rng.u32(..16));
            let stride = row_bytes + rng.u64(..2) * rng.u64(..500);
            let rows = Rows { start: rng.u64(..10_000), count, stride, row_bytes };
            let most_bytes = rng.u64(..8 << 20) >> rng.u32(..12);
            let blocks = rows.blocks(most_bytes);
            let allowed = most_bytes.max(Operand::Matrix(rows).least_bytes());
            assert_eq!((blocks[0].start, blocks[blocks.len() - 1].end), (0, count));
            for pair in blocks.windows(2) {
                assert_eq!(pair[0].end - pair[1].start, count % 4, "{rows:?} {most_bytes}");
            }
            for block in &blocks {
                assert_eq!([block.start % 16, (block.end - block.start) % 4], [0, count % 4]);
                assert!(footprint(&rows.bytes_of(block)) <= allowed, "{rows:?} {most_bytes}");
            }
        }
    }
}
