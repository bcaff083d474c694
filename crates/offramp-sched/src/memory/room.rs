//! Reserving room in a tier, and clearing it.

use std::cmp::Reverse;
use std::ops::Range;

use offramp_plan::Place;
use offramp_transfer::StoreKind;

use super::search::{MAX_RANKED, Search, sample_size};
use super::tier::Occupant;
use super::{Memory, Need, Outcome, Progress, Replica, Round};
use crate::{Error, Use};

impl Memory {
    /// Reserves room for the tensor anywhere in `tier`.
    pub(crate) fn reserve(&mut self, index: usize, tier: usize, round: &mut Round) -> Outcome {
        let has_room = self.entries[index].replica(tier).is_some();
        if !has_room && tier > self.last || self.could_lose(index, tier) {
            return Ok(Progress::NoRoom);
        }
        if has_room {
            return Ok(Progress::Done);
        }
        if round.queues_for(tier) {
            return Ok(Progress::Pending);
        }
        if self.entries[index].expert.is_some() && !self.stays_in(index, tier) {
            match self.reserve_among_experts(index, tier, round)? {
                Progress::NoRoom => {}
                progress => return Ok(progress),
            }
        }
        match self.searches(tier, round.need).find_map(|search| self.choose(&[index], search)) {
            Some(offsets) => self.take(&[index], &offsets, tier, round),
            None => {
                self.tiers[tier].advance_hand(sample_size(1));
                Ok(Progress::NoRoom)
            }
        }
    }

    /// Reserves room for the tensor at exactly `place`.
    pub(crate) fn reserve_at(&mut self, index: usize, place: Place, round: &mut Round) -> Outcome {
        let (Place { tier, offset }, entry) = (place, &self.entries[index]);
        if self.could_lose(index, tier) {
            return Ok(Progress::NoRoom);
        }
        if entry.offset_in(tier) == Some(offset) {
            return Ok(Progress::Done);
        }
        if round.queues_for_planned(tier) {
            return Ok(Progress::Pending);
        }
        let in_the_way = self.tiers[tier].occupants_of(offset..offset + entry.footprint);
        let in_the_way = in_the_way.map(|(_, occupant)| occupant.tensor);
        for occupant in in_the_way.chain(entry.replica(tier).map(|_| Some(index))) {
            match occupant.filter(|&other| !self.is_there_for_good(other, tier)) {
                None => {
                    self.intrusions += 1;
                    return Ok(Progress::NoRoom);
                }
                // An earlier request has priority over it.
                Some(other)
                    if self.entries[other].wanted.get(tier)
                        > Some(&usize::from(round.own.contains(&other))) =>
                {
                    return Ok(Progress::Pending);
                }
                Some(_) => {}
            }
        }
        let moved_away = match entry.replica(tier) {
            Some(_) => self.evict(index, tier, round)?,
            None => Progress::Done,
        };
        match moved_away {
            Progress::Done => self.take(&[index], &[offset], tier, round),
            waiting => Ok(waiting),
        }
    }

    /// Reserves room for all of a waiting request's tensors, or for none.
    pub(super) fn reserve_for_lease(&mut self, uses: &[Use], round: &mut Round) -> Outcome {
        let tier = self.tier_of(uses);
        let indices = || uses.iter().map(|used| used.tensor.index);
        let missing = self.missing(indices(), tier);
        if missing.is_empty() {
            return Ok(Progress::Done);
        }
        if round.queues_for(tier) {
            return Ok(Progress::Pending);
        }
        for search in self.searches(tier, round.need) {
            if let Some(offsets) = self.choose(&missing, search) {
                return self.take(&missing, &offsets, tier, round);
            }
            // The request's own tensors may be what splits the room, so look for one range for them all.
            let mut movable: Vec<_> =
                indices().filter(|&index| !self.entries[index].is_lent_in(tier)).collect();
            movable.sort_unstable();
            movable.dedup();
            let bytes = movable.iter().map(|&index| self.entries[index].footprint).sum();
            self.set_wanted(uses, false);
            let found = self.find(&[bytes], search);
            self.set_wanted(uses, true);
            let Some(&[mut offset]) = found.as_deref() else { continue };
            let cleared = self.clear(tier, offset..offset + bytes, round)?;
            if cleared == Progress::Done {
                for index in self.missing(movable, tier) {
                    self.claim(index, Place { tier, offset })?;
                    offset += self.entries[index].footprint;
                }
            }
            return Ok(cleared);
        }
        Ok(Progress::NoRoom)
    }

    /// Starts clearing room for `count` tensors of `footprint` in each tier that has another behind it.
    pub(crate) fn clear_ahead(&mut self, footprint: u64, count: usize) {
        for tier in (0..self.last).rev() {
            let (sizes, round) = (vec![footprint; count], &mut Round::new(Need::Hint));
            let found = self.find(&sizes, Search::outside_plans(tier, Need::Hint));
            for offset in found.unwrap_or_default() {
                // Whoever needs the room will meet the same error.
                let _ = self.clear(tier, offset..offset + footprint, round);
            }
        }
    }

    fn is_there_for_good(&self, index: usize, tier: usize) -> bool {
        let entry = &self.entries[index];
        entry.serial != 0 && entry.is_only_in(tier) && self.stays_in(index, tier)
    }

    /// Whether `tier` may evict on its own, and the tensor could not then be read again.
    fn could_lose(&self, index: usize, tier: usize) -> bool {
        self.entries[index].source.is_none() && self.tiers[tier].space.store().may_evict()
    }

    /// Whether the tensor's only copy could go no farther out than `tier`.
    pub(super) fn ends_in(&self, index: usize, tier: usize) -> bool {
        tier == self.last || tier + 1 == self.last && self.could_lose(index, self.last)
    }

    /// Whether that is so, and no source has its contents.
    pub(super) fn stays_in(&self, index: usize, tier: usize) -> bool {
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

    fn choose(&self, missing: &[usize], search: Search) -> Option<Vec<u64>> {
        // What can never leave a tier that also caches gathers at its top, out of a plan's way.
        let tier = search.tier;
        let caches = tier == 0 || self.tiers[tier].space.store().kind() == StoreKind::Host;
        let stays = missing.iter().any(|&index| self.stays_in(index, tier));
        let sizes: Vec<_> = missing.iter().map(|&index| self.entries[index].footprint).collect();
        self.find(&sizes, Search { from_top: caches && stays, ..search })
    }

    /// Clears each tensor's range, and claims them once all are clear.
    fn take(
        &mut self,
        indices: &[usize],
        offsets: &[u64],
        tier: usize,
        round: &mut Round,
    ) -> Outcome {
        let mut progress = Progress::Done;
        for (&index, &offset) in indices.iter().zip(offsets) {
            let range = offset..offset + self.entries[index].footprint;
            progress = progress.max(self.clear(tier, range, round)?);
        }
        if progress == Progress::Done {
            for (&index, &offset) in indices.iter().zip(offsets) {
                self.claim(index, Place { tier, offset })?;
            }
            // Not before, so that the request finds the victims again that it has started to evict.
            if round.need != Need::Plan && self.tiers[tier].occupants.len() > MAX_RANKED {
                self.tiers[tier].advance_hand(sample_size(indices.len()));
            }
        }
        Ok(progress)
    }

    fn clear(&mut self, tier: usize, range: Range<u64>, round: &mut Round) -> Outcome {
        let in_the_way: Vec<_> =
            self.tiers[tier].occupants_of(range).map(|(_, occupant)| occupant.tensor).collect();
        let mut progress = Progress::Done;
        for tensor in in_the_way {
            let evicted = tensor.map(|index| self.evict(index, tier, round));
            progress = progress.max(evicted.unwrap_or(Ok(Progress::NoRoom))?);
        }
        if progress == Progress::Pending {
            round.crowd(tier);
        }
        Ok(progress)
    }

    pub(super) fn claim(
        &mut self,
        index: usize,
        Place { tier, offset }: Place,
    ) -> Result<(), Error> {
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
        self.note_expert_came(index, tier);
        Ok(())
    }
}
