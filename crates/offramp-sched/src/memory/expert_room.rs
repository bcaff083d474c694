//! Room for an expert's tensor, at a cost that does not grow with the tier.

use offramp_plan::{Expert, Place};

use super::{Memory, Need, Outcome, Progress, Round};

/// If this many experts have gone and left no hole that is large enough, neighbours have to go together.
const MAX_VICTIMS: usize = 8;
/// How many occupants each miss looks at, for tensors that have fallen out of use.
const IDLE_CHECKS: usize = 4;

impl Memory {
    /// Reserves the smallest hole that fits, after evicting the experts that are worth least.
    pub(super) fn reserve_among_experts(
        &mut self,
        index: usize,
        tier: usize,
        round: &mut Round,
    ) -> Outcome {
        let bytes = self.entries[index].footprint;
        for attempt in 0..=MAX_VICTIMS {
            let place = &self.tiers[tier];
            if let Some(hole) = place.space.free_ranges(bytes, place.planned_top(), 1).pop() {
                return self
                    .claim(index, Place { tier, offset: hole.start })
                    .map(|()| Progress::Done);
            }
            if attempt == 0 && self.evict_what_is_idle(tier) {
                continue;
            }
            // A search ranks guesses, so a real choice gets their room if there is no other.
            let Some(victim) = self.victim(tier, self.entries[index].expert) else { break };
            let mut progress = Progress::Done;
            for used in self.experts.group(victim).uses.clone().iter() {
                if self.entries[used.tensor.index].replica(tier).is_some() {
                    progress = progress.max(self.evict(used.tensor.index, tier, round)?);
                }
            }
            if progress != Progress::Done {
                round.crowd(tier);
                return Ok(progress);
            }
        }
        Ok(Progress::NoRoom)
    }

    pub(super) fn experts_lack_room(&self, tier: usize) -> bool {
        self.experts.bytes[tier] < self.experts.working_room(tier, self.tiers[tier].capacity())
    }

    /// Starts copying an expert's tensor to the mirror tier, from which it is then read next time.
    pub(crate) fn mirror(&mut self, index: usize) {
        let (entry, mirror) = (&self.entries[index], &self.tiers[self.last]);
        if mirror.mirrors_sources
            && mirror.lost.is_none()
            && entry.source.is_some()
            && !entry.write_back_failed
            && [mirror.inward(), self.last - 1].iter().any(|&tier| entry.is_valid_in(tier))
        {
            // Without it, the source serves.
            let _ = self.fill(index, self.last, &mut Round::new(Need::Guess));
        }
    }

    fn victim(&self, tier: usize, newcomer: Option<Expert>) -> Option<Expert> {
        let can_leave = |index: usize| {
            let entry = &self.entries[index];
            // One that is being written back is chosen again, so that a miss starts no second write.
            let is_still = entry.moving.is_none() || entry.leaving == Some(tier);
            let is_free = !self.is_fixed(index, tier) && entry.wanted == [0; 2];
            let is_stuck = entry.write_back_failed && entry.is_only_in(tier);
            entry.replica(tier).is_none() || is_still && is_free && !is_stuck
        };
        let may_go = |expert: Expert| {
            Some(expert) != newcomer
                && !self.is_expected_in(expert, tier)
                && !self.experts.is_guessed(expert)
                && self.experts.group(expert).uses.iter().all(|used| can_leave(used.tensor.index))
        };
        // The latest first, since a prompt's next pass wants the earliest again soonest.
        let mut passing = self.experts.passing[tier].iter().rev().map(|&(_, expert)| expert);
        passing
            .find(|&expert| may_go(expert))
            .or_else(|| self.experts.cache.borrow_mut().victim(tier, may_go))
    }

    /// Lets the experts have the room of tensors that nothing uses any more. Says whether any has gone.
    fn evict_what_is_idle(&mut self, tier: usize) -> bool {
        // Plans leave experts their working room, where other tensors may have stayed since.
        let is_owed = self.tiers[tier].planned_top() > 0 && self.experts_lack_room(tier);
        let mut has_gone = false;
        for _ in 0..IDLE_CHECKS {
            let place = &mut self.tiers[tier];
            let next = place.occupants.range(place.idle_hand.max(place.planned_top())..).next();
            let next = next.map(|(_, &occupant)| occupant);
            place.idle_hand = next.map_or(0, |occupant| occupant.end);
            let is_idle = |&index: &usize| {
                let entry = &self.entries[index];
                let is_unused = entry.used_at_routing < self.experts.idle_before;
                let is_expected = entry.prefetched_at.is_some()
                    || entry.wanted != [0; 2]
                    || entry.moving.is_some();
                entry.expert.is_none()
                    && (is_unused || is_owed && entry.source.is_some() && !is_expected)
                    && !entry.write_back_failed
                    && !entry.is_crossing(tier)
                    && !self.is_fixed(index, tier)
            };
            if let Some(index) = next.and_then(|occupant| occupant.tensor).filter(is_idle) {
                let evicted = self.evict(index, tier, &mut Round::new(Need::Hint));
                has_gone |= matches!(evicted, Ok(Progress::Done));
            }
        }
        has_gone
    }
}
