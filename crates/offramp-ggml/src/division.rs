//! Which weights stay in memory for good, and what that leaves of the budget for the others.

use std::collections::BTreeMap;
use std::ops::Range;

use offramp_transfer::{ALIGNMENT, aligned_window};

use crate::operand::{Operand, footprint};

/// Left for streaming beyond the largest step, since rows are looked up and uploaded there too.
const SPARE_BYTES: u64 = 4 * ALIGNMENT;
/// Dense weights are all held only if that leaves this part of the budget to the others. Otherwise
/// the smallest of them get such a part, since a stop costs more than they do.
const MINOR_SHARE: u64 = 16;
/// Room that is of use even if all the weights that graphs have read fit without it.
const WORKING_BYTES: u64 = 16 << 20;

/// Every way in which a weight has been read so far.
#[derive(Debug, Default)]
pub(crate) struct Catalog {
    /// With the tensor that it is, or is a view of.
    operands: BTreeMap<Operand, Range<u64>>,
    /// The most that one node needs at once.
    largest_step_bytes: u64,
}

/// In the order in which they are worth memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Dense,
    Experts,
    Table,
}

/// A budget, divided.
#[derive(Debug)]
pub(crate) struct Division {
    /// The ranges of the store that are held, in order. No two share a page.
    pub(crate) held: Vec<Range<u64>>,
    /// The size of the runtime that streams and caches the rest.
    pub(crate) room_bytes: u64,
    pub(crate) streamed: Vec<Operand>,
}

impl Catalog {
    /// Notes that a node reads `operand` of `tensor`, and needs `step_bytes` in all.
    pub(crate) fn add(&mut self, operand: Operand, tensor: Range<u64>, step_bytes: u64) {
        self.operands.insert(operand, tensor);
        self.largest_step_bytes = self.largest_step_bytes.max(step_bytes);
    }

    /// The smallest budget that works.
    pub(crate) fn least_bytes(&self) -> u64 {
        self.largest_step_bytes + SPARE_BYTES
    }

    /// `budget` must be at least [`least_bytes`](Self::least_bytes).
    pub(crate) fn divide(&self, budget: u64, may_hold_experts: bool) -> Division {
        let tensors = self.tensors();
        let up_to = |last: Class| {
            let is_held = |class| class <= last && (may_hold_experts || class != Class::Experts);
            merged(
                tensors.iter().filter(|(_, class)| is_held(*class)).map(|(range, _)| range.clone()),
            )
        };
        let has_experts = tensors.iter().any(|(_, class)| *class == Class::Experts);
        let leaves_enough = |last: Class, held: &[Range<u64>]| {
            let routes = has_experts && (last == Class::Dense || !may_hold_experts);
            let room = self.least_bytes().max(if routes { budget / MINOR_SHARE } else { 0 });
            size_of_all(held) <= budget - room
        };
        let mut choices = [Class::Table, Class::Experts, Class::Dense].into_iter();
        let held = choices
            .find_map(|last| Some(up_to(last)).filter(|held| leaves_enough(last, held)))
            .unwrap_or_else(|| {
                smallest(&tensors, (budget / MINOR_SHARE).min(budget - self.least_bytes()))
            });
        let streamed = self.operands.keys().filter(|it| run_with(&held, &it.extent()).is_none());
        let streamed = Vec::from_iter(streamed.copied());
        // The room is mapped at once, so it is no larger than what could fill it.
        let pieces = streamed.iter().map(|operand| match *operand {
            Operand::Table(_) => 0,
            Operand::Experts { count, .. } => footprint(&operand.extent()) + 2 * ALIGNMENT * count,
            _ => footprint(&operand.extent()),
        });
        let pieces = pieces.sum::<u64>();
        let of_use = pieces + pieces / 16 + WORKING_BYTES.max(self.least_bytes());
        let room_bytes = of_use.min(budget - size_of_all(&held)) / ALIGNMENT * ALIGNMENT;
        Division { held, room_bytes, streamed }
    }

    /// Each tensor, in the first of the classes that it is read in.
    fn tensors(&self) -> Vec<(Range<u64>, Class)> {
        let mut tensors = Vec::from_iter(self.operands.iter().map(|(operand, tensor)| {
            let class = match operand {
                Operand::Whole { .. } | Operand::Matrix(_) => Class::Dense,
                Operand::Experts { .. } => Class::Experts,
                Operand::Table(_) => Class::Table,
            };
            (tensor.clone(), class)
        }));
        tensors.sort_by_key(|(range, class)| (range.start, range.end, *class));
        tensors.dedup_by(|(later, _), (earlier, _)| later == earlier);
        tensors
    }
}

/// The smallest dense tensors that fit in `bytes` together.
fn smallest(tensors: &[(Range<u64>, Class)], mut bytes: u64) -> Vec<Range<u64>> {
    let dense = tensors.iter().filter(|(_, class)| *class == Class::Dense);
    let mut dense = Vec::from_iter(dense.map(|(range, _)| range.clone()));
    dense.sort_by_key(|range| range.end - range.start);
    merged(dense.into_iter().map_while(|range| {
        bytes = bytes.checked_sub(footprint(&range))?;
        Some(range)
    }))
}

/// Joins ranges that share a page, so that the page is held once.
fn merged(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut ranges = Vec::from_iter(ranges);
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let joins = later.start < aligned_window(earlier.clone()).end;
        earlier.end = earlier.end.max(if joins { later.end } else { 0 });
        joins
    });
    ranges
}

pub(crate) fn size_of_all(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(footprint).sum()
}

/// Which of `runs`, which are in order, has all of `range`.
#[inline]
pub(crate) fn run_with(runs: &[Range<u64>], range: &Range<u64>) -> Option<usize> {
    let index = runs.partition_point(|run| run.start <= range.start).checked_sub(1)?;
    (range.end <= runs[index].end).then_some(index)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operand::Rows;

    fn random_model(rng: &mut fastrand::Rng) -> Catalog {
        let (mut catalog, mut start) = (Catalog::default(), 96);
        for _ in 0..rng.usize(1..40) {
            let row_bytes = 32 * rng.u64(1..40);
            let rows = Rows { start, count: rng.u64(1..300), stride: row_bytes, row_bytes };
            let operand = match rng.u8(..4) {
                0 => Operand::Whole { start, end: start + row_bytes },
                1 => Operand::Matrix(rows),
                2 => Operand::Table(rows),
                _ => Operand::Experts { first: rows, count: 8, stride: rows.count * row_bytes },
            };
            catalog.add(operand, operand.extent(), operand.least_bytes());
            start = operand.extent().end;
        }
        catalog
    }

    #[test]
    fn a_division_keeps_to_the_budget_and_leaves_every_step_its_room() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for _ in 0..2000 {
            let (catalog, may_hold_experts) = (random_model(rng), rng.bool());
            let budget = catalog.least_bytes() + (rng.u64(..16 << 20) >> rng.u32(..16));
            let Division { held, room_bytes, streamed } = catalog.divide(budget, may_hold_experts);
            assert!(size_of_all(&held) + room_bytes <= budget);
            assert!(room_bytes >= catalog.least_bytes());
            for operand in catalog.operands.keys() {
                assert_ne!(
                    run_with(&held, &operand.extent()).is_some(),
                    streamed.contains(operand)
                );
            }
        }
    }

    #[test]
    fn a_budget_that_has_room_for_the_file_holds_it_all() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let catalog = random_model(rng);
            let end = catalog.operands.values().map(|tensor| tensor.end).max().unwrap();
            for budget in [end + ALIGNMENT + catalog.least_bytes(), u64::MAX] {
                let division = catalog.divide(budget, true);
                assert!(division.streamed.is_empty() && division.room_bytes <= WORKING_BYTES);
            }
        }
    }
}
