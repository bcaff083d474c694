//! One stored tensor as rows, wherever its bytes are.

use std::fmt::{self, Debug};
use std::iter::zip;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use candle_core::{Device, Tensor};
use offramp_compute::DType;
use offramp_compute::kernel::Rows;
use offramp_sched::{Runtime, SourceId, TensorId};
use offramp_transfer::{ALIGNMENT, SourceFile};

use crate::Error;
use crate::blocks::RowLayout;

/// How many scattered rows are asked of the disk at once.
const MAX_ROWS_AT_ONCE: usize = 64;

/// A whole file in memory. It may be a mapping, which shows whatever is written to the file.
#[derive(Clone)]
pub(crate) struct FileBytes {
    pub(crate) bytes: Arc<dyn AsRef<[u8]> + Send + Sync>,
    pub(crate) source: SourceFile,
}

impl FileBytes {
    fn read(&self, range: &Range<usize>, read: impl FnOnce(&[u8])) -> Result<(), Error> {
        // Also before, since touching a mapping past the end of a truncated file is fatal.
        self.source.check()?;
        read(&(*self.bytes).as_ref()[range.clone()]);
        Ok(self.source.check()?)
    }
}

pub(crate) struct Matrix {
    pub(crate) name: String,
    pub(crate) element: DType,
    pub(crate) layout: RowLayout,
    /// Whether it has one dimension, as a norm's weight or a bias has.
    pub(crate) is_vector: bool,
    pub(crate) storage: Storage,
}

pub(crate) enum Storage {
    Offloaded(Offloaded),
    InMemory { file: FileBytes, range: Range<usize> },
}

/// A checkpoint in a runtime, which is detached when its weights and all their layers have gone.
pub(crate) struct Source {
    pub(crate) runtime: Runtime,
    pub(crate) id: SourceId,
}

impl Drop for Source {
    fn drop(&mut self) {
        // Only a leased tensor is refused, and leases borrow a matrix.
        let _ = self.runtime.detach(self.id);
    }
}

pub(crate) struct Offloaded {
    pub(crate) runtime: Runtime,
    pub(crate) source: Arc<Source>,
    pub(crate) blocks: Vec<(Range<usize>, TensorId)>,
    /// Whether the whole checkpoint fits a compute tier in host memory.
    pub(crate) all_fits: bool,
    /// Where candle computes with it, unless our own kernel does.
    pub(crate) device: Option<Device>,
    /// A vector's values there.
    pub(crate) copy: OnceLock<Tensor>,
}

impl Matrix {
    pub(crate) fn columns(&self) -> usize {
        self.layout.row_bytes / self.element.bytes()
    }

    /// The tensors that one use of it leases, in order.
    pub(crate) fn steps(&self) -> impl Iterator<Item = TensorId> {
        let blocks = match &self.storage {
            Storage::Offloaded(offloaded) if !self.is_copied() => &offloaded.blocks[..],
            _ => &[],
        };
        blocks.iter().map(|(_, id)| *id)
    }

    /// Where candle computes with it, unless our own kernel does.
    pub(crate) fn device(&self) -> Option<&Device> {
        match &self.storage {
            Storage::Offloaded(offloaded) => offloaded.device.as_ref(),
            Storage::InMemory { .. } => None,
        }
    }

    /// Whether it is a vector on a device. Leasing one would cost more than its few kilobytes.
    pub(crate) fn is_copied(&self) -> bool {
        self.is_vector && self.device().is_some()
    }

    /// Loads its blocks into host memory, if they stay there.
    pub(crate) fn load_in_host(&self) -> Result<(), Error> {
        match &self.storage {
            Storage::Offloaded(offloaded) if self.stays_in_host(offloaded) => {
                let Offloaded { runtime, blocks, .. } = offloaded;
                let load = |(_, id): &(_, TensorId)| runtime.acquire_aside([id.read().in_host()]);
                Ok(blocks.iter().try_for_each(|block| load(block).map(drop))?)
            }
            _ => Ok(()),
        }
    }

    /// Whether host memory has room for all of it, so that a row's block is worth loading with the row.
    fn stays_in_host(&self, Offloaded { runtime, blocks, all_fits, .. }: &Offloaded) -> bool {
        let bytes = || blocks.iter().map(|(rows, _)| self.layout.cost(rows.clone())).sum();
        *all_fits || runtime.is_on_device() && runtime.spare_host_bytes() >= bytes()
    }

    /// Visits every row, one block and one step of the open pass at a time.
    pub(crate) fn for_each_block(
        &self,
        mut visit: impl FnMut(Range<usize>, Rows),
    ) -> Result<(), Error> {
        let (element, columns) = (self.element, self.columns());
        match &self.storage {
            Storage::InMemory { file, range } => {
                file.read(range, |bytes| {
                    visit(0..self.layout.rows, Rows { element, bytes, columns })
                })?;
            }
            Storage::Offloaded(Offloaded { runtime, blocks, .. }) => {
                for (rows, id) in blocks {
                    visit(
                        rows.clone(),
                        Rows { element, bytes: runtime.acquire([id.read()])?.bytes(0), columns },
                    );
                }
            }
        }
        Ok(())
    }

    /// Widens `rows`, which are in range, into `output`.
    ///
    /// They differ from pass to pass, so they are not steps. A row whose block is not at hand is
    /// read on its own, into the room that the plan leaves spare.
    pub(crate) fn gather(
        &self,
        rows: impl Iterator<Item = usize>,
        output: &mut [f32],
    ) -> Result<(), Error> {
        let wanted = zip(rows, output.chunks_mut(self.columns()));
        let offloaded = match &self.storage {
            Storage::Offloaded(offloaded) => offloaded,
            Storage::InMemory { file, range } => {
                return file.read(range, |bytes| {
                    wanted.for_each(|(row, output)| self.widen_row(bytes, row, output))
                });
            }
        };
        let Offloaded { runtime, blocks, .. } = offloaded;
        let (stays, mut absent) = (self.stays_in_host(offloaded), Vec::new());
        for (row, output) in wanted {
            let (rows, id) = &blocks[blocks.partition_point(|(rows, _)| rows.end <= row)];
            let lease = if stays {
                Some(runtime.acquire_aside([id.read().in_host()])?)
            } else {
                runtime.try_acquire([id.read().in_host()])?
            };
            match lease {
                Some(lease) => self.widen_row(lease.bytes(0), row - rows.start, output),
                None => absent.push((row, output)),
            }
        }
        let max_cost = (self.layout.row_bytes as u64).next_multiple_of(ALIGNMENT) + ALIGNMENT;
        let batch =
            ((runtime.spare_host_bytes() / max_cost / 2) as usize).clamp(1, MAX_ROWS_AT_ONCE);
        absent.chunks_mut(batch).try_for_each(|batch| self.read_rows(offloaded, batch))
    }

    fn read_rows(
        &self,
        Offloaded { runtime, source, .. }: &Offloaded,
        rows: &mut [(usize, &mut [f32])],
    ) -> Result<(), Error> {
        let mut ids = Vec::new();
        let mut read = || {
            for (row, _) in &*rows {
                ids.push(runtime.register(
                    &self.name,
                    source.id,
                    self.layout.bytes(*row..row + 1),
                )?);
            }
            let lease = runtime
                .acquire_aside(ids.iter().map(|id| id.read().in_host()).collect::<Vec<_>>())?;
            for (position, (_, output)) in rows.iter_mut().enumerate() {
                self.widen_row(lease.bytes(position), 0, output);
            }
            Ok(())
        };
        let outcome = read();
        ids.into_iter().try_for_each(|id| runtime.remove(id))?;
        outcome
    }

    fn widen_row(&self, bytes: &[u8], row: usize, output: &mut [f32]) {
        let values = self.element.widen(&bytes[row * self.layout.row_bytes..]);
        zip(output, values).for_each(|(output, value)| *output = value);
    }
}

impl Drop for Offloaded {
    fn drop(&mut self) {
        for &(_, id) in &self.blocks {
            // Only a leased tensor is refused, and leases borrow the matrix.
            let _ = self.runtime.remove(id);
        }
    }
}

impl Debug for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {} x {} {}",
            self.name,
            self.layout.rows,
            self.columns(),
            self.element.name()
        )
    }
}
