//! The weights in memory under one budget.
//!
//! There are two runtimes. The first is exactly as large as the weights that stay for good, which
//! it lends once, so that graphs use them without a stop. The second streams and caches the rest.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use offramp_sched::{OwnedLease, RouterId, Runtime, SourceId, TensorId, Use};
use offramp_transfer::SourceFile;

use crate::division::{Division, run_with, size_of_all};
use crate::files::Files;
use crate::operand::{Operand, Rows, footprint};
use crate::{Error, ErrorKind};

/// Larger blocks of a dense matrix would take more room for reading ahead, and gain no speed.
const MAX_BLOCK_BYTES: u64 = 4 << 20;
/// The room holds at least this many pieces, where they can be cut so small.
const MIN_PIECES: u64 = 8;

/// Why a [`Supplier`] refuses.
type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Gives [`Weights`](crate::Weights) their budget and their runtimes.
pub trait Supplier {
    /// The budget for the graph that is about to run. `u64::MAX` keeps every weight in memory.
    ///
    /// It is asked before each graph. A new answer empties memory, so the answer should rarely change.
    fn budget_bytes(&mut self, demand: &Demand<'_>) -> Result<u64, Cause>;

    /// A runtime with `bytes` of host memory, and `files` attached to it as one
    /// [`DiskStore::over`](offramp_transfer::DiskStore::over) them.
    fn runtime(
        &mut self,
        bytes: u64,
        purpose: Purpose,
        files: &[SourceFile],
    ) -> Result<(Runtime, SourceId), Cause>;
}

/// What a runtime is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Weights that are read once and stay.
    Holding,
    /// Weights that come and go.
    Streaming {
        /// What a mirror tier needs to keep them all. Zero if they fit in the runtime.
        mirror_bytes: u64,
    },
}

/// What a budget may depend on.
#[derive(Debug)]
#[non_exhaustive]
pub struct Demand<'a> {
    /// The smallest budget that works.
    pub least_bytes: u64,
    /// The budget in force. `None` when no weight is in memory.
    pub budget_bytes: Option<u64>,
    /// How much of it is mapped.
    pub mapped_bytes: u64,
    /// About how much more this graph will allocate while it runs, outside the budget.
    pub scratch_bytes: u64,
    /// The addresses of every scheduler's compute buffers on the host, which fill as they are used.
    pub compute_buffers: &'a [Range<usize>],
}

/// Some rows of a matrix or of an expert.
#[derive(Debug)]
pub(crate) struct Block {
    pub(crate) rows: Range<u64>,
    pub(crate) tensor: TensorId,
}

/// A streamed operand's tensors.
#[derive(Debug)]
pub(crate) enum Pieces {
    Whole(TensorId),
    Matrix(Vec<Block>),
    /// The router's experts are the `blocks`, of which each of the model's experts has `each`.
    Experts {
        router: RouterId,
        blocks: Vec<Block>,
        each: usize,
    },
    /// Its rows are tensors only while they are looked up.
    Table(Rows),
}

#[derive(Debug)]
pub(crate) struct Residence {
    pub(crate) budget_bytes: u64,
    pub(crate) room_bytes: u64,
    pub(crate) runtime: Runtime,
    pub(crate) source: SourceId,
    held_runs: Vec<Range<u64>>,
    held: Option<(OwnedLease, Runtime)>,
    pieces: HashMap<Operand, Pieces>,
    /// Every streamed tensor, in the order of the store.
    tensors: Vec<(Range<u64>, TensorId)>,
    /// The first tensor of each order of steps that the runtime has been given.
    traced: HashSet<TensorId>,
}

impl Residence {
    /// Reads the held weights, and registers the others. `names` has one for each operand.
    pub(crate) fn new(
        budget_bytes: u64,
        Division { held: held_runs, room_bytes, streamed }: Division,
        (files, names): (&Files, &HashMap<Operand, String>),
        supplier: &mut dyn Supplier,
    ) -> Result<Self, Error> {
        let files = Vec::from_iter(files.sources().cloned());
        let mut open = |bytes, purpose| {
            let opened = supplier.runtime(bytes, purpose, &files);
            opened.map_err(|cause| Error::new(ErrorKind::Refused, cause))
        };
        let held = (!held_runs.is_empty()).then(|| {
            let (runtime, source) = open(size_of_all(&held_runs), Purpose::Holding)?;
            let runs = held_runs
                .iter()
                .map(|run| runtime.register("resident weights", source, run.clone()));
            let runs = runs.collect::<Result<Vec<_>, _>>()?;
            let lease = runtime.acquire(runs.iter().map(|run| run.read()))?.into_owned();
            Ok::<_, Error>((lease, runtime))
        });
        let held = held.transpose()?;
        let cut = Vec::from_iter(streamed.iter().map(|operand| ranges_of(operand, room_bytes)));
        let all_bytes = cut.iter().flatten().map(|(_, range)| footprint(range)).sum();
        let mirror_bytes = if all_bytes > room_bytes { all_bytes } else { 0 };
        let (runtime, source) = open(room_bytes, Purpose::Streaming { mirror_bytes })?;
        let (pieces, tensors, traced) = Default::default();
        let mut residence = Self {
            budget_bytes,
            room_bytes,
            runtime,
            source,
            held_runs,
            held,
            pieces,
            tensors,
            traced,
        };
        for (operand, ranges) in streamed.into_iter().zip(cut) {
            residence.register(operand, &names[&operand], ranges)?;
        }
        residence.tensors.sort_by_key(|(range, _)| range.start);
        Ok(residence)
    }

    fn register(&mut self, operand: Operand, name: &str, ranges: Vec<Cut>) -> Result<(), Error> {
        let (mut blocks, is_cut) = (Vec::new(), ranges.len() > 1);
        for (number, (rows, range)) in ranges.into_iter().enumerate() {
            let name = if is_cut { format!("{name}[{number}]") } else { name.into() };
            let tensor = self.runtime.register(name, self.source, range.clone())?;
            self.tensors.push((range, tensor));
            blocks.push(Block { rows, tensor });
        }
        let pieces = match operand {
            Operand::Whole { .. } => Pieces::Whole(blocks[0].tensor),
            Operand::Matrix(_) => Pieces::Matrix(blocks),
            Operand::Table(rows) => Pieces::Table(rows),
            Operand::Experts { count, .. } => Pieces::Experts {
                router: self
                    .runtime
                    .add_router(blocks.iter().map(|block| [block.tensor.read()]))?,
                each: blocks.len() / count as usize,
                blocks,
            },
        };
        self.pieces.insert(operand, pieces);
        Ok(())
    }

    /// The bytes at `range` of the store, if they stay in memory.
    #[inline]
    pub(crate) fn held(&self, range: &Range<u64>) -> Option<&[u8]> {
        let run = run_with(&self.held_runs, range)?;
        let start = self.held_runs[run].start;
        let bytes = self.held.as_ref()?.0.bytes(run);
        Some(&bytes[(range.start - start) as usize..(range.end - start) as usize])
    }

    pub(crate) fn held_bytes(&self) -> u64 {
        size_of_all(&self.held_runs)
    }

    pub(crate) fn pieces(&self, operand: &Operand) -> Option<&Pieces> {
        self.pieces.get(operand)
    }

    pub(crate) fn streamed(&self) -> impl Iterator<Item = &Operand> {
        self.pieces.keys()
    }

    /// The streamed tensor that starts last at or before this byte of the store, and where the next starts.
    pub(crate) fn tensor_at(&self, offset: u64) -> (Option<&(Range<u64>, TensorId)>, u64) {
        let (before, after) =
            self.tensors.split_at(self.tensors.partition_point(|(range, _)| range.start <= offset));
        (before.last(), after.first().map_or(u64::MAX, |(range, _)| range.start))
    }

    pub(crate) fn runtimes(&self) -> Vec<Runtime> {
        let holding = self.held.iter().map(|(_, runtime)| runtime);
        [&self.runtime].into_iter().chain(holding).cloned().collect()
    }

    /// Gives the runtime the steps of a graph whose nodes read these operands, unless it has had a
    /// graph that starts so. It learns later changes by itself.
    pub(crate) fn announce<'a>(
        &mut self,
        nodes: impl Iterator<Item = impl Iterator<Item = &'a Operand>>,
    ) {
        let mut steps: Vec<Vec<Use>> = Vec::new();
        let mut first = None;
        for operands in nodes {
            let mut together = Vec::new();
            for pieces in operands.filter_map(|operand| self.pieces.get(operand)) {
                match pieces {
                    Pieces::Whole(tensor) if !together.contains(tensor) => together.push(*tensor),
                    Pieces::Matrix(blocks) => {
                        first.get_or_insert(blocks[0].tensor);
                        steps.extend(blocks.iter().map(|block| vec![block.tensor.read()]));
                    }
                    _ => {}
                }
            }
            if let Some(&tensor) = together.first() {
                first.get_or_insert(tensor);
                steps.push(together.iter().map(|tensor| tensor.read()).collect());
            }
            if first.is_some_and(|tensor| self.traced.contains(&tensor)) {
                return;
            }
        }
        if let Some(tensor) = first {
            self.traced.insert(tensor);
            // Without a plan the steps are still served, and a lease reports what stands in its way.
            _ = self.runtime.set_trace(steps.into_iter().map(|uses| (Duration::ZERO, uses)));
        }
    }
}

/// A piece's rows, and its range of the store.
type Cut = (Range<u64>, Range<u64>);

fn ranges_of(operand: &Operand, room_bytes: u64) -> Vec<Cut> {
    let cut = |rows: Rows, most_bytes| {
        rows.blocks(most_bytes).into_iter().map(move |block| (block.clone(), rows.bytes_of(&block)))
    };
    let most_bytes = room_bytes / MIN_PIECES;
    match *operand {
        Operand::Whole { start, end } => vec![(0..0, start..end)],
        Operand::Table(_) => Vec::new(),
        Operand::Matrix(rows) => cut(rows, most_bytes.min(MAX_BLOCK_BYTES)).collect(),
        Operand::Experts { first, count, stride } => (0..count)
            .flat_map(|expert| {
                cut(Rows { start: first.start + expert * stride, ..first }, most_bytes)
            })
            .collect(),
    }
}
