//! Finding room in a tier, and clearing it.

use std::cmp::Reverse;
use std::iter::zip;
use std::ops::Range;

use offramp_plan::Place;
use offramp_transfer::StoreKind;

use super::tier::Occupant;
use super::window::best_window;
use super::{Memory, Outcome, Progress, Replica};
use crate::{Error, Use};

/// For how many uses of other tensors a prefetched one is still expected.
const PREFETCH_PATIENCE: u64 = 1024;

/// In a tier with more occupants than this, a search ranks a sample, so its cost does not grow with the tier.
const MAX_RANKED: usize = 1024;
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
    Prefetched,
    Cached {
        expected_wait: u64,
    },
    /// Already chosen. Choosing it again keeps one request from starting write-back after write-back.
    Leaving,
    Stale,
    Free,
}

impl Memory {
    /// Reserves room for the tensor anywhere in `tier` that the plan does not own.
    pub(crate) fn reserve(&mut self, index: usize, tier: usize) -> Outcome {
        let missing = self.missing([index], tier);
        if !missing.is_empty() && tier > self.last || self.could_lose(index, tier) {
            return Ok(Progress::NoRoom);
        }
        if !missing.is_empty() && self.crowded.contains(&tier) {
            return Ok(Progress::Pending);
        }
        match self.choose(&missing, tier) {
            Some(offsets) => self.take(&missing, &offsets, tier),
            None => Ok(Progress::NoRoom),
        }
    }

    /// Reserves room for the tensor at exactly `place`.
    pub(crate) fn reserve_at(&mut self, index: usize, place: Place) -> Outcome {
        if self.could_lose(index, place.tier) {
            return Ok(Progress::NoRoom);
        }
        let moved_away = match self.entries[index].offset_in(place.tier) {
            Some(offset) if offset == place.offset => return Ok(Progress::Done),
            Some(_) => self.evict(index, place.tier)?,
            None => Progress::Done,
        };
        if moved_away == Progress::Done {
            self.take(&[index], &[place.offset], place.tier)
        } else {
            Ok(moved_away)
        }
    }

    /// Reserves room for all of a waiting request's tensors, or for none.
    pub(super) fn reserve_for_lease(&mut self, uses: &[Use]) -> Outcome {
        let tier = self.tier_of(uses);
        let indices = || uses.iter().map(|used| used.tensor.index);
        let missing = self.missing(indices(), tier);
        if !missing.is_empty() && self.crowded.contains(&tier) {
            return Ok(Progress::Pending);
        }
        if let Some(offsets) = self.choose(&missing, tier) {
            return self.take(&missing, &offsets, tier);
        }
        // The request's own tensors may be what splits the room, so look for one range for them all.
        let mut movable: Vec<_> =
            indices().filter(|&index| !self.entries[index].is_lent_in(tier)).collect();
        movable.sort_unstable();
        movable.dedup();
        let bytes = movable.iter().map(|&index| self.entries[index].footprint).sum();
        self.set_wanted(uses, false);
        let found = self.find(&[bytes], tier, false);
        self.set_wanted(uses, true);
        let Some(&[mut offset]) = found.as_deref() else { return Ok(Progress::NoRoom) };
        let cleared = self.clear(tier, offset..offset + bytes)?;
        if cleared == Progress::Done {
            for index in self.missing(movable, tier) {
                self.claim(index, Place { tier, offset })?;
                offset += self.entries[index].footprint;
            }
        }
        Ok(cleared)
    }

    /// Starts clearing room for `count` tensors of `footprint` in each tier that has another behind it.
    pub(crate) fn clear_ahead(&mut self, footprint: u64, count: usize) {
        for tier in (0..self.last).rev() {
            let sizes = vec![footprint; count];
            for offset in self.find(&sizes, tier, false).unwrap_or_default() {
                // Whoever needs the room will meet the same error.
                let _ = self.clear(tier, offset..offset + footprint);
            }
            self.crowded.clear();
        }
    }

    /// Whether `tier` may evict on its own, and the tensor could not then be read again.
    fn could_lose(&self, index: usize, tier: usize) -> bool {
        self.entries[index].source.is_none() && self.tiers[tier].space.store().may_evict()
    }

    /// Whether the tensor's only copy could go no farther out than `tier`.
    fn ends_in(&self, index: usize, tier: usize) -> bool {
        tier == self.last || tier + 1 == self.last && self.could_lose(index, self.last)
    }

    /// Whether that is so, and no source has its contents.
    fn stays_in(&self, index: usize, tier: usize) -> bool {
        self.entries[index].source.is_none() && self.ends_in(index, tier)
    }

    /// The lowest offset of a tensor that has nowhere else to go from `tier`.
    pub(crate) fn lowest_fixed_offset(&self, tier: usize) -> u64 {
        let fixed =
            |occupant: &Occupant| occupant.tensor.is_none_or(|index| self.stays_in(index, tier));
        let mut occupants = self.tiers[tier].occupants.iter();
        occupants
            .find(|(_, occupant)| fixed(occupant))
            .map_or(self.tiers[tier].capacity(), |(&offset, _)| offset)
    }

    /// Those of `indices` with no room in `tier`, once each and the largest first.
    fn missing(&self, indices: impl IntoIterator<Item = usize>, tier: usize) -> Vec<usize> {
        let mut missing: Vec<_> = indices
            .into_iter()
            .filter(|&index| self.entries[index].replica(tier).is_none())
            .collect();
        missing.sort_unstable_by_key(|&index| (Reverse(self.entries[index].footprint), index));
        missing.dedup();
        missing
    }

    fn choose(&self, missing: &[usize], tier: usize) -> Option<Vec<u64>> {
        if missing.is_empty() {
            return Some(Vec::new());
        }
        // What can never leave a tier that also caches gathers at its top, out of a plan's way.
        let caches = tier == 0 || self.tiers[tier].space.store().kind() == StoreKind::Host;
        let stays = missing.iter().any(|&index| self.stays_in(index, tier));
        let sizes: Vec<_> = missing.iter().map(|&index| self.entries[index].footprint).collect();
        self.find(&sizes, tier, caches && stays)
    }

    /// An offset for each size, such that little is lost by clearing them. The largest size is first.
    fn find(&self, sizes: &[u64], tier: usize, from_top: bool) -> Option<Vec<u64>> {
        let place = &self.tiers[tier];
        let (bottom, occupants) = (place.planned_top, place.occupants.len());
        if occupants > MAX_RANKED {
            let free = place.space.free_ranges(*sizes.last()?, bottom, sizes.len());
            // First the free ranges alone, then with ever larger samples.
            let mut count = 0;
            while count < occupants {
                let ranges = free.iter().cloned().chain(place.sample(count)).collect();
                if let Some(offsets) = self.find_in(ranges, sizes, tier, from_top) {
                    return Some(offsets);
                }
                count = sample_size(sizes.len()).max(8 * count);
            }
        }
        self.find_in(std::iter::once(bottom..place.capacity()).collect(), sizes, tier, from_top)
    }

    fn find_in(
        &self,
        ranges: Vec<Range<u64>>,
        sizes: &[u64],
        tier: usize,
        from_top: bool,
    ) -> Option<Vec<u64>> {
        let mut segments = self.segments(ranges, tier);
        let top = length(&segments);
        if from_top {
            segments.reverse();
        }
        let starts = fit_equals(&segments, sizes).or_else(|| fit_each(segments, sizes))?;
        let offset = |(start, bytes)| if from_top { top - start - bytes } else { start };
        Some(zip(starts, sizes).map(offset).collect())
    }

    /// The tier from its start, in which only `ranges` can be given up.
    fn segments(&self, mut ranges: Vec<Range<u64>>, tier: usize) -> Vec<Segment> {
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
            for (&start, occupant) in self.tiers[tier].occupants_of(range.clone()) {
                extend_to(start, Some(Rank::Free));
                extend_to(occupant.end, occupant.tensor.and_then(|index| self.rank(index, tier)));
            }
            extend_to(range.end, Some(Rank::Free));
        }
        segments
    }

    fn rank(&self, index: usize, tier: usize) -> Option<Rank> {
        let entry = &self.entries[index];
        let fixed = entry.is_lent_in(tier)
            || entry.wanted.get(tier).is_some_and(|&count| count > 0)
            || entry.is_only_in(tier) && entry.serial != 0 && self.ends_in(index, tier);
        Some(match () {
            () if fixed => return None,
            () if (0..2).any(|lender| entry.wanted[lender] > 0 && !entry.is_valid_in(lender)) => {
                Rank::Wanted
            }
            () if entry.write_back_failed && entry.is_only_in(tier) => Rank::WriteBackFailed,
            () if entry.prefetched_at.is_some_and(|then| self.clock - then < PREFETCH_PATIENCE) => {
                Rank::Prefetched
            }
            // Evicting it would wait for its load, and so for the kernels ahead of that.
            () if entry.enqueued && entry.is_valid_in(0) => Rank::Prefetched,
            () if entry.leaving == Some(tier) => Rank::Leaving,
            () if !entry.is_valid_in(tier) && entry.moving.is_none() => Rank::Stale,
            () => Rank::Cached { expected_wait: self.policy.expected_wait(index, self.clock) },
        })
    }

    /// Clears each tensor's range, and claims them once all are clear.
    fn take(&mut self, indices: &[usize], offsets: &[u64], tier: usize) -> Outcome {
        let mut progress = Progress::Done;
        for (&index, &offset) in indices.iter().zip(offsets) {
            progress =
                progress.max(self.clear(tier, offset..offset + self.entries[index].footprint)?);
        }
        if progress == Progress::Done {
            for (&index, &offset) in indices.iter().zip(offsets) {
                self.claim(index, Place { tier, offset })?;
            }
            // Not before, so that the request finds the victims again that it has started to evict.
            if !indices.is_empty() && self.tiers[tier].occupants.len() > MAX_RANKED {
                self.tiers[tier].advance_hand(sample_size(indices.len()));
            }
        }
        Ok(progress)
    }

    fn clear(&mut self, tier: usize, range: Range<u64>) -> Outcome {
        let in_the_way: Vec<_> =
            self.tiers[tier].occupants_of(range).map(|(_, occupant)| occupant.tensor).collect();
        let mut progress = Progress::Done;
        for tensor in in_the_way {
            progress =
                progress.max(tensor.map_or(Ok(Progress::NoRoom), |index| self.evict(index, tier))?);
        }
        if progress == Progress::Pending && self.in_flight > 0 {
            self.crowded.push(tier);
        }
        Ok(progress)
    }

    fn claim(&mut self, index: usize, Place { tier, offset }: Place) -> Result<(), Error> {
        let entry = &mut self.entries[index];
        let end = offset + entry.footprint;
        let extent = self.tiers[tier]
            .space
            .claim(offset..end)
            .map_err(|cause| Error::transfer(&entry.name, cause))?;
        entry.replicas.push(Replica {
            tier,
            offset,
            extent: Some(extent.into()),
            valid: false,
            was_lent: false,
        });
        self.tiers[tier].occupants.insert(offset, Occupant { end, tensor: Some(index) });
        Ok(())
    }
}

fn sample_size(tensors: usize) -> usize {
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
