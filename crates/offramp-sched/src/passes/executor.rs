//! Runs a schedule: once it has settled, it starts each move as its dependencies end.
//!
//! Others may borrow a plan's room, or hold its tensors. So a move that is blocked when a step
//! needs to go on is left out, and each step fetches whatever it finds missing.

use std::collections::VecDeque;
use std::iter::zip;
use std::sync::Arc;

use super::settling::Settling;
use crate::Error;
use crate::memory::{Attempts, Memory, Moving, Need, Outcome, Progress, Round};
use crate::planning::{Goal, Schedule};

#[derive(Debug)]
pub(crate) struct Executor {
    pub(crate) schedule: Arc<Schedule>,
    settling: Option<Settling>,
    /// How many tasks have ended on each lane, over all passes: the steps, then each link.
    ended: Vec<u64>,
    /// For each link, the moves that have started and not yet ended in order.
    started: Vec<VecDeque<(usize, Option<Moving>)>>,
    /// For each link, those at its next move.
    attempts: Vec<Attempts>,
    steps_begun: u64,
}

impl Executor {
    pub(super) fn new(schedule: Arc<Schedule>) -> Self {
        let links = schedule.links.len();
        Self {
            settling: Some(Settling::new(&schedule)),
            schedule,
            ended: vec![0; links + 1],
            started: vec![VecDeque::new(); links],
            attempts: vec![Attempts::default(); links],
            steps_begun: 0,
        }
    }

    /// Hands the plan's room back.
    pub(super) fn stop(self, memory: &mut Memory) {
        zip(&mut memory.tiers, &self.schedule.regions)
            .for_each(|(tier, region)| tier.take_from_plan(region));
    }

    pub(super) fn is_settling(&self) -> bool {
        self.settling.is_some()
    }

    #[inline]
    pub(super) fn has_moves(&self) -> bool {
        self.is_settling() || !self.started.is_empty()
    }

    /// Ends the steps so far, and begins the next.
    #[inline]
    pub(super) fn begin_step(&mut self) {
        self.end_step();
        self.steps_begun += 1;
    }

    #[inline]
    pub(super) fn end_step(&mut self) {
        self.ended[0] = self.steps_begun;
    }

    /// Takes back the step that has begun.
    pub(super) fn undo_step(&mut self) {
        self.steps_begun -= 1;
        self.end_step();
    }

    /// Whether what the step that has begun depends on has ended.
    #[inline]
    pub(crate) fn is_ready_for_step(&self) -> bool {
        let (pass, index) = self.step_position();
        !self.is_settling() && self.is_free_to_start(&self.schedule.steps[index].after, pass)
    }

    /// Whether that step is ready, and its tensors have their places.
    #[inline]
    pub(crate) fn has_placed_step(&self, memory: &Memory) -> bool {
        self.is_ready_for_step()
            && self
                .step_goals()
                .iter()
                .all(|&goal| self.schedule.or_as_found(goal, memory).has_room(memory))
    }

    /// Reserves their places for the tensors of a step that is ready.
    pub(crate) fn place_step(&self, memory: &mut Memory, round: &mut Round) -> Outcome {
        self.step_goals().iter().try_fold(Progress::Done, |worst, &goal| {
            Ok(self.schedule.or_as_found(goal, memory).reserve(memory, round)?.max(worst))
        })
    }

    /// Counts the moves that have ended.
    pub(super) fn retire(&mut self, memory: &Memory) {
        for (started, ended) in self.started.iter_mut().zip(&mut self.ended[1..]) {
            while started
                .pop_front_if(|(tensor, transfer)| {
                    let entry = memory.entry(*tensor);
                    transfer.is_none() || entry.moving != *transfer || entry.enqueued
                })
                .is_some()
            {
                *ended += 1;
            }
        }
    }

    /// Starts whatever may start, and says whether that moved the schedule on without a transfer.
    pub(super) fn start_moves(
        &mut self,
        has_a_step_waiting: bool,
        memory: &mut Memory,
        round: &mut Round,
    ) -> Result<bool, Error> {
        let mut moved_on = self.is_settling();
        if let Some(settling) = &mut self.settling
            && !settling.advance(&self.schedule, memory, round)?
        {
            return Ok(false);
        }
        self.settling = None;
        let holds_up_a_step = has_a_step_waiting && !self.is_ready_for_step();
        for (link, tasks) in
            self.schedule.links.iter().enumerate().filter(|(_, tasks)| !tasks.is_empty())
        {
            loop {
                let number = self.ended[link + 1] + self.started[link].len() as u64;
                let (pass, task) =
                    (number / tasks.len() as u64, &tasks[number as usize % tasks.len()]);
                // The plan may allow more, but a prefetch reaches only into the next pass.
                let too_early = pass > self.steps_begun.div_ceil(self.schedule.lane_len(0));
                if too_early || !self.is_free_to_start(&task.after, pass) {
                    break;
                }
                let (goal, round) =
                    (self.schedule.or_as_found(task.target, memory), round.next(Need::Plan));
                // A discarded or unwritten tensor has nothing to move. A step that reads it says so.
                let is_empty = !memory.entry(goal.tensor).has_contents();
                let arrived = is_empty
                    || self.attempts[link].make(memory, |memory| goal.reach(memory, round))?
                        == Progress::Done;
                let moving = memory.entry(goal.tensor).moving;
                let transfer = moving
                    .filter(|moving| !arrived && goal.has_room(memory) && moving.to == goal.tier);
                let is_left_out = holds_up_a_step
                    && self.started[link].is_empty()
                    && !round.waits_for_a_transfer()
                    || self.attempts[link].are_used_up();
                if !arrived && transfer.is_none() && !is_left_out {
                    break;
                }
                moved_on |= transfer.is_none();
                self.attempts[link] = Attempts::default();
                self.started[link].push_back((goal.tensor, transfer));
            }
        }
        Ok(moved_on)
    }

    /// The pass and the index of the step that has begun.
    #[inline]
    fn step_position(&self) -> (u64, usize) {
        let (number, count) = (self.steps_begun.saturating_sub(1), self.schedule.lane_len(0));
        (number / count, (number % count) as usize)
    }

    #[inline]
    fn step_goals(&self) -> &[Goal] {
        &self.schedule.steps[self.step_position().1].target
    }

    #[inline]
    fn is_free_to_start(&self, after: &[(usize, u64)], pass: u64) -> bool {
        after.iter().all(|&(lane, count)| {
            let len = self.schedule.lane_len(lane);
            self.ended[lane] + len >= pass * len + count
        })
    }
}
