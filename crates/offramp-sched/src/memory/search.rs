//! Choosing which ranges of a tier to give up.

use std::cmp::Reverse;
use std::iter::{once, zip};
use std::ops::Range;

use super::window::best_window;
use super::{Memory, Need};

/// For how many uses of other tensors a prefetched one is still expected.
const PREFETCH_PATIENCE: u64 = 1024;

/// In a tier with more occupants than this, a search ranks a sample, so its cost does not grow with the tier.
pub(super) const MAX_RANKED: usize = 1024;
const MIN_SAMPLE: usize = 128;
const SAMPLE_PER_TENSOR: usize = 4;

/// A piece of a tier: its length, and its rank if it can be given up.
type Segment = (u64, Option<Rank>);

/// How gladly a range is given up, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// On its way in for a waiting request. Outer tiers give it up if nothing else makes progress.
    Wanted,
    WriteBackFailed,
    /// A router has chosen it.
    Chosen,
    Guessed,
    Prefetched,
    Cached {
        expected_wait: u64,
    },
    /// A pass uses a byte of any expert less often than a byte of anything else.
    Expert {
        worth_bits: Reverse<u32>,
    },
    /// Already chosen. Choosing it again keeps one request from starting write-back after write-back.
    Leaving,
    Stale,
    Free,
}

/// Where room is looked for, and for whom.
#[derive(Clone, Copy)]
pub(super) struct Search {
    pub(super) tier: usize,
    pub(super) need: Need,
    /// Whether the plans' room counts too.
    pub(super) borrows: bool,
    pub(super) from_top: bool,
}

impl Search {
    pub(super) fn outside_plans(tier: usize, need: Need) -> Self {
        Self { tier, need, borrows: false, from_top: false }
    }
}

impl Memory {
    /// The searches that `need` may make in `tier`, in the order to try them.
    pub(super) fn searches(&self, tier: usize, need: Need) -> impl Iterator<Item = Search> + use<> {
        let first = Search::outside_plans(tier, need);
        let borrows = need.borrows() && self.tiers[tier].planned_top() > 0;
        once(first).chain(borrows.then_some(Search { borrows, ..first }))
    }

    /// An offset for each size, such that little is lost by clearing them. The largest size is first.
    pub(super) fn find(&self, sizes: &[u64], search: Search) -> Option<Vec<u64>> {
        let tier = &self.tiers[search.tier];
        let bottom = if search.borrows { 0 } else { tier.unplanned_bottom() };
        if tier.occupants.len() > MAX_RANKED {
            let free = tier.space.free_ranges(*sizes.last()?, bottom, sizes.len());
            // First the free ranges alone, then with ever larger samples.
            let mut count = 0;
            while count < tier.occupants.len() {
                let ranges = free.iter().cloned().chain(tier.sample(bottom, count)).collect();
                if let Some(offsets) = self.find_in(ranges, sizes, search) {
                    return Some(offsets);
                }
                if count > 0 && search.need.can_do_without() {
                    return None;
                }
                count = sample_size(sizes.len()).max(8 * count);
            }
        }
        self.find_in(once(bottom..tier.capacity()).collect(), sizes, search)
    }

    fn find_in(&self, ranges: Vec<Range<u64>>, sizes: &[u64], search: Search) -> Option<Vec<u64>> {
        let (mut segments, from_top) = (self.segments(ranges, search), search.from_top);
        let top = length(&segments);
        if from_top {
            segments.reverse();
        }
        let starts = fit_equals(&segments, sizes).or_else(|| fit_each(segments, sizes))?;
        let offset = |(start, bytes)| if from_top { top - start - bytes } else { start };
        Some(zip(starts, sizes).map(offset).collect())
    }

    /// The tier from its start, in which only `ranges` can be given up.
    fn segments(&self, mut ranges: Vec<Range<u64>>, search: Search) -> Vec<Segment> {
        let tier = &self.tiers[search.tier];
        if !search.borrows {
            ranges = ranges.into_iter().flat_map(|range| tier.outside_plans(range)).collect();
        }
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by_key(|range| range.start);
        let (mut segments, mut reached) = (Vec::new(), 0);
        let mut extend_to = |end: u64, rank| {
            if end > reached {
                segments.push((end - reached, rank));
                reached = end;
            }
        };
        for range in ranges {
            extend_to(range.start, None);
            for (&start, occupant) in tier.occupants_of(range.clone()) {
                extend_to(start, Some(Rank::Free));
                extend_to(occupant.end, occupant.tensor.and_then(|index| self.rank(index, search)));
            }
            extend_to(range.end, Some(Rank::Free));
        }
        segments
    }

    /// Whether nothing may evict the tensor from `tier` for now.
    pub(super) fn is_fixed(&self, index: usize, tier: usize) -> bool {
        let entry = &self.entries[index];
        entry.is_lent_in(tier)
            || entry.is_wanted_in(tier)
            || entry.is_only_in(tier) && entry.serial != 0 && self.ends_in(index, tier)
    }

    fn rank(&self, index: usize, Search { tier, need, .. }: Search) -> Option<Rank> {
        let entry = &self.entries[index];
        let rank = match entry.expert {
            _ if self.is_fixed(index, tier) => return None,
            _ if (0..2).any(|lender| entry.wanted[lender] > 0 && !entry.is_valid_in(lender)) => {
                Rank::Wanted
            }
            _ if entry.write_back_failed && entry.is_only_in(tier) => Rank::WriteBackFailed,
            Some(expert) if self.is_expected_in(expert, tier) => Rank::Chosen,
            Some(expert) if self.experts.is_guessed(expert) => Rank::Guessed,
            _ if entry.prefetched_at.is_some_and(|then| self.clock - then < PREFETCH_PATIENCE) => {
                Rank::Prefetched
            }
            // Evicting it would wait for its load, and so for the kernels ahead of that.
            _ if entry.enqueued && entry.is_valid_in(0) => Rank::Prefetched,
            _ if entry.leaving == Some(tier) => Rank::Leaving,
            _ if !entry.is_valid_in(tier) && entry.moving.is_none() => Rank::Stale,
            Some(expert) => {
                Rank::Expert { worth_bits: Reverse(self.worth(expert, tier).to_bits()) }
            }
            None => Rank::Cached { expected_wait: self.policy.expected_wait(index, self.clock) },
        };
        // Requests are made again after every event. So one that evicted what an earlier one of
        // the round is loading would start that load again, for ever.
        let may_go = match (rank, need) {
            (Rank::Chosen, Need::Plan) | (Rank::Guessed, Need::Guess) => false,
            _ if !need.can_do_without() => true,
            (Rank::Cached { .. }, _) if entry.is_crossing(tier) => false,
            (Rank::Wanted | Rank::WriteBackFailed | Rank::Chosen, _) => false,
            // A read-ahead marks its tensors again at every turn.
            (Rank::Prefetched, _) if entry.prefetched_at == Some(self.clock) => {
                tier > 0 && entry.is_valid_in(0)
            }
            (Rank::Prefetched | Rank::Cached { .. }, Need::Guess) => false,
            (Rank::Prefetched | Rank::Cached { .. }, Need::Route) => self.experts_lack_room(tier),
            _ => true,
        };
        may_go.then_some(rank)
    }
}

pub(super) fn sample_size(tensors: usize) -> usize {
    MIN_SAMPLE + SAMPLE_PER_TENSOR * tensors
}

fn length(segments: &[Segment]) -> u64 {
    segments.iter().map(|segment| segment.0).sum()
}

/// Where each size starts among `segments`, each in the best window that those before it left.
fn fit_each(mut segments: Vec<Segment>, sizes: &[u64]) -> Option<Vec<u64>> {
    let starts = sizes.iter().map(|&bytes| {
        let run = best_window(&segments, bytes)?;
        let start = length(&segments[..run.start]);
        let rest = (length(&segments[run.clone()]) - bytes, segments[run.end - 1].1);
        segments.splice(run, [(bytes, None), rest]);
        Some(start)
    });
    starts.collect()
}

/// The same in one sweep, where the sizes and the tensors that could go are all equal, as KV blocks are.
fn fit_equals(segments: &[Segment], sizes: &[u64]) -> Option<Vec<u64>> {
    let (&bytes, others) = sizes.split_first()?;
    if others.is_empty() || others.iter().any(|&other| other != bytes) {
        return None;
    }
    let (mut places, mut start) = (Vec::new(), 0);
    for &(len, rank) in segments {
        if let Some(rank) = rank {
            if rank != Rank::Free && len != bytes {
                return None;
            }
            let pieces = (0..len / bytes).take(sizes.len());
            places.extend(pieces.map(|piece| (Reverse(rank), start + piece * bytes)));
        }
        start += len;
    }
    (places.len() >= sizes.len()).then(|| {
        places.select_nth_unstable(sizes.len() - 1);
        places[..sizes.len()].sort_unstable();
        places[..sizes.len()].iter().map(|&(_, start)| start).collect()
    })
}
