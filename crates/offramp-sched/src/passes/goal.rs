//! Getting one tensor to where a plan has it.

use offramp_plan::Place;

use crate::memory::{Memory, Outcome, Progress, Round};
use crate::planning::{Goal, Schedule};

impl Schedule {
    /// `goal`, or the place that its tensor already has outside this plan's room. Another thread
    /// may have loaded it there, and then it is not loaded twice.
    #[inline]
    pub(super) fn or_as_found(&self, goal: Goal, memory: &Memory) -> Goal {
        let found = memory.entry(goal.tensor).offset_in(goal.tier);
        match goal.offset.and(found) {
            Some(offset) if !self.regions[goal.tier].contains(&offset) => {
                Goal { offset: None, ..goal }
            }
            _ => goal,
        }
    }
}

impl Goal {
    #[inline]
    pub(super) fn has_room(self, memory: &Memory) -> bool {
        let found = memory.entry(self.tensor).offset_in(self.tier);
        found.is_some_and(|found| self.offset.is_none_or(|offset| offset == found))
    }

    #[inline]
    pub(super) fn is_reached(self, memory: &Memory) -> bool {
        self.has_room(memory) && memory.entry(self.tensor).is_valid_in(self.tier)
    }

    pub(super) fn reserve(self, memory: &mut Memory, round: &mut Round) -> Outcome {
        let Self { tensor, tier, offset } = self;
        match offset {
            Some(offset) => memory.reserve_at(tensor, Place { tier, offset }, round),
            None => memory.reserve(tensor, tier, round),
        }
    }

    #[inline]
    pub(super) fn reach(self, memory: &mut Memory, round: &mut Round) -> Outcome {
        if self.is_reached(memory) {
            return Ok(Progress::Done);
        }
        match self.reserve(memory, round)? {
            Progress::Done => memory.fill(self.tensor, self.tier, round),
            waiting => Ok(waiting),
        }
    }
}
