//! Putting every tensor where a plan's first pass expects it.

use crate::Error;
use crate::memory::{Attempts, Memory, Need, Progress, Round};
use crate::planning::{Goal, Schedule};

/// It has at most this many tensors on their way, so that no turn under the lock is long.
const MAX_ACTIVE: usize = 128;

/// What a lease is in the way of is left out. The plan fetches it when it is needed.
#[derive(Debug)]
pub(super) struct Settling {
    stage: Stage,
    /// The stage's goals that have not been started, the next one last.
    waiting: Vec<Goal>,
    /// Those that have, each with the tensor whose transfer it waits for.
    active: Vec<(Goal, Attempts, usize)>,
}

/// It goes outward, because filling a tier passes through, and disturbs, those beyond it.
#[derive(Clone, Copy, Debug)]
enum Stage {
    FillHomes,
    /// Writes back what is in the way. Clean tensors go when their room is taken.
    Clear {
        tier: usize,
    },
    Fill {
        tier: usize,
    },
}

impl Settling {
    pub(super) fn new(schedule: &Schedule) -> Self {
        Self::at(Stage::FillHomes, to_fill(schedule, |goal| goal.offset.is_none()))
    }

    fn at(stage: Stage, waiting: Vec<Goal>) -> Self {
        Self { stage, waiting, active: Vec::new() }
    }

    /// Does what it can, and says whether all is done.
    pub(super) fn advance(
        &mut self,
        schedule: &Schedule,
        memory: &mut Memory,
        round: &mut Round,
    ) -> Result<bool, Error> {
        loop {
            self.run_stage(memory, round)?;
            if !self.active.is_empty() {
                return Ok(false);
            }
            let tier = match self.stage {
                Stage::FillHomes => 0,
                Stage::Fill { tier } if tier == memory.last => return Ok(true),
                Stage::Fill { tier } => tier + 1,
                Stage::Clear { tier } => {
                    let goals =
                        to_fill(schedule, |goal| goal.tier == tier && goal.offset.is_some());
                    *self = Self::at(Stage::Fill { tier }, goals);
                    continue;
                }
            };
            memory.tiers[tier].give_to_plan(schedule.regions[tier].clone());
            *self = Self::at(Stage::Clear { tier }, written_strays(schedule, tier, memory));
        }
    }

    fn run_stage(&mut self, memory: &mut Memory, round: &mut Round) -> Result<(), Error> {
        for (goal, attempts, awaited) in std::mem::take(&mut self.active) {
            match memory.entry(awaited).moving {
                Some(_) => self.active.push((goal, attempts, awaited)),
                None => self.attempt(goal, attempts, memory, round)?,
            }
        }
        // In batches, which an engine can merge.
        if self.active.len() <= MAX_ACTIVE / 2 {
            while self.active.len() < MAX_ACTIVE
                && let Some(goal) = self.waiting.pop()
            {
                self.attempt(goal, Attempts::default(), memory, round)?;
            }
        }
        Ok(())
    }

    fn attempt(
        &mut self,
        goal: Goal,
        mut attempts: Attempts,
        memory: &mut Memory,
        round: &mut Round,
    ) -> Result<(), Error> {
        let round = round.next(Need::Plan);
        let progress =
            attempts.make(memory, |memory| match (self.stage, memory.entry(goal.tensor)) {
                (Stage::Clear { tier }, entry) if entry.is_only_in(tier) => {
                    memory.evict(goal.tensor, tier, round)
                }
                (Stage::FillHomes | Stage::Fill { .. }, entry) if entry.has_contents() => {
                    goal.reach(memory, round)
                }
                _ => Ok(Progress::Done),
            })?;
        if progress == Progress::Pending && round.waits_for_a_transfer() && !attempts.are_used_up()
        {
            self.active.push((
                goal,
                attempts,
                round.awaited.first().copied().unwrap_or(goal.tensor),
            ));
        }
        Ok(())
    }
}

fn to_fill(schedule: &Schedule, is_due: impl Fn(&Goal) -> bool) -> Vec<Goal> {
    let needed = schedule.between_passes.iter().rev().filter(|(_, is_needed)| *is_needed);
    needed.map(|&(goal, _)| goal).filter(is_due).collect()
}

/// The tensors whose only copy is in `tier`, and is not where the plan has it.
fn written_strays(schedule: &Schedule, tier: usize, memory: &Memory) -> Vec<Goal> {
    if tier == memory.last {
        return Vec::new();
    }
    let occupants = memory.tiers[tier].occupants.iter().rev();
    let strays = occupants.filter_map(|(&offset, occupant)| {
        let tensor = occupant.tensor.filter(|&tensor| memory.entry(tensor).is_only_in(tier))?;
        let region = &schedule.regions[tier];
        let in_the_way = offset < region.end && region.start < occupant.end;
        let goals = || schedule.goals_between_passes(tensor);
        // Its goal in this tier decides, or else its nearest.
        let is_astray = match goals().find(|goal| goal.tier == tier).or_else(|| goals().next()) {
            Some(goal) if goal.tier == tier => {
                goal.offset.map_or(in_the_way, |planned| planned != offset)
            }
            Some(goal) => in_the_way || goal.tier > tier,
            None => in_the_way,
        };
        is_astray.then_some(Goal { tensor, tier, offset: None })
    });
    strays.collect()
}
