//! What happens when, simulated or measured.

mod cold_start;
mod simulated;

pub use simulated::timeline;

use crate::{Machine, Span, Trace};

/// Some passes of a trace on a machine, in seconds from their start. Indices are into those two.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    /// When each step ran, pass after pass.
    pub steps: Vec<Span>,
    /// Every copy between tiers.
    pub moves: Vec<Move>,
    /// Every reservation of room.
    pub stays: Vec<Stay>,
}

/// One copy along one link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Move {
    /// The tensor's index.
    pub tensor: usize,
    /// The index of the tier that it reads.
    pub from: usize,
    /// The index of the tier that it writes.
    pub to: usize,
    /// When it begins, in seconds.
    pub start: f64,
    /// When it ends.
    pub end: f64,
}

/// A tensor's room in a tier. It covers every step and move that touches that copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stay {
    /// The tensor's index.
    pub tensor: usize,
    /// The tier's index.
    pub tier: usize,
    /// When it begins, in seconds.
    pub start: f64,
    /// When it ends.
    pub end: f64,
    /// Where in the tier. It is always known in the first.
    pub offset: Option<u64>,
}

impl Timeline {
    /// When the last step or move ends.
    pub(crate) fn end_seconds(&self) -> f64 {
        let ends = self.steps.iter().map(|step| step.end);
        ends.chain(self.moves.iter().map(|copy| copy.end)).fold(0.0, f64::max)
    }

    /// Each time at which the bytes reserved in `tier` change, with their new number.
    pub fn occupancy(&self, trace: &Trace, tier: usize) -> Vec<(f64, u64)> {
        let mut edges = Vec::new();
        for stay in self.stays.iter().filter(|stay| stay.tier == tier && stay.start < stay.end) {
            let bytes = trace.tensors.get(stay.tensor).map_or(0, |tensor| tensor.bytes);
            edges.extend([(stay.start, i128::from(bytes)), (stay.end, -i128::from(bytes))]);
        }
        edges.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let mut bytes = 0;
        let levels = edges.chunk_by(|a, b| a.0 == b.0).map(|together| {
            bytes += together.iter().map(|edge| edge.1).sum::<i128>();
            (together[0].0, u64::try_from(bytes).unwrap_or(u64::MAX))
        });
        levels.collect()
    }

    /// The most bytes reserved at once in each tier, by the tier's index.
    pub fn peak_bytes(&self, trace: &Trace, machine: &Machine) -> Vec<u64> {
        let peak = |tier| self.occupancy(trace, tier).into_iter().map(|(_, bytes)| bytes).max();
        (0..machine.tiers.len()).map(|tier| peak(tier).unwrap_or(0)).collect()
    }
}
