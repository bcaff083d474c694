//! Which tracks should have a plan, and putting new plans in place.
//!
//! Plans have no tensor in common, since a tensor has one place in a tier. Of two tracks that share
//! one, the first keeps its plan while it runs, and the other reads ahead in room that plans leave.

use std::sync::Arc;

use super::departure::Reason;
use super::track::Track;
use super::{IDLE_PASSES, Passes, read_ahead};
use crate::Error;
use crate::memory::Memory;
use crate::order::Order;
use crate::planning::Schedule;
use crate::tensor::next_serial;

/// All that the division of the budget depends on, besides the orders.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Terms {
    /// The tracks with a plan: how many, and the sum of their ids.
    members: (usize, u64),
    set_aside_bytes: u64,
    expert_bytes: [u64; 2],
    pub(crate) read_ahead_bytes: u64,
    intrusions: u64,
}

/// One round of planning.
#[derive(Debug)]
pub(crate) struct Agenda {
    /// The tracks that keep a plan, with the one that they have.
    pub(crate) members: Vec<(u64, Arc<Schedule>)>,
    /// A track that gets its first plan for this order.
    pub(crate) newcomer: Option<(u64, Arc<Order>)>,
    /// The tracks that lose theirs.
    leavers: Vec<(u64, Reason)>,
    pub(crate) terms: Terms,
}

impl Agenda {
    /// How many uses there are to plan.
    pub(crate) fn size(&self) -> usize {
        let members = self.members.iter().map(|(_, schedule)| &schedule.outline.order);
        members
            .chain(self.newcomer.iter().map(|(_, order)| order))
            .map(|order| order.uses().len())
            .sum()
    }

    /// Takes out a member whose order can no longer be run, as when one of its tensors has been removed.
    pub(crate) fn drop_member(&mut self, position: usize, cause: Error) {
        self.leavers.push((self.members.remove(position).0, Reason::Failed(cause)));
    }

    /// Makes `order` the newcomer, in place of the members that `must_leave`.
    pub(crate) fn give(&mut self, order: &Arc<Order>, must_leave: impl Fn(&Schedule) -> bool) {
        let leavers = self.members.extract_if(.., |(_, schedule)| must_leave(schedule));
        self.leavers.extend(leavers.map(|(id, _)| (id, Reason::Replaced)));
        self.newcomer = Some((next_serial(), order.clone()));
    }
}

impl Passes {
    /// Whether [`agenda`](Self::agenda) has anything to do.
    pub(crate) fn is_planning_due(&self, memory: &Memory) -> bool {
        let has_plans = self.tracks.iter().any(|track| track.schedule.is_some());
        self.newcomer(memory).is_some()
            || has_plans
                && self.terms(
                    |track| track.schedule.is_some() && !self.has_lapsed(track, memory),
                    None,
                    memory,
                ) != self.terms
    }

    /// The present plans again, and with `learns` one for a track that has shown its order.
    pub(crate) fn agenda(&self, learns: bool, memory: &Memory) -> Agenda {
        let newcomer = learns.then(|| self.newcomer(memory)).flatten();
        let (mut members, mut leavers) = (Vec::new(), Vec::new());
        for track in
            self.tracks.iter().filter(|track| newcomer.is_none_or(|new| new.id != track.id))
        {
            match &track.schedule {
                Some(_) if self.has_lapsed(track, memory) => {
                    leavers.push((track.id, Reason::Idle(IDLE_PASSES)))
                }
                Some(schedule)
                    if newcomer.is_some_and(|new| schedule.outline.shares_with(&new.last)) =>
                {
                    leavers.push((track.id, Reason::Replaced))
                }
                Some(schedule) => members.push((track.id, schedule.clone())),
                None => {}
            }
        }
        let is_member = |track: &Track| members.iter().any(|(id, _)| *id == track.id);
        let terms = self.terms(is_member, newcomer, memory);
        let newcomer = newcomer.map(|track| (track.id, Arc::new(track.last.clone())));
        Agenda { members, newcomer, leavers, terms }
    }

    /// Whether it is idle, and experts or a track that is not could use its room.
    fn has_lapsed(&self, track: &Track, memory: &Memory) -> bool {
        let could_use_it = |other: &Track| !other.is_idle(self.clock) && other.has_evicted;
        track.is_idle(self.clock)
            && (memory.experts.bytes.iter().any(|&bytes| bytes > 0)
                || self.tracks.iter().any(could_use_it))
    }

    fn terms(
        &self,
        is_member: impl Fn(&Track) -> bool,
        newcomer: Option<&Track>,
        memory: &Memory,
    ) -> Terms {
        let reads_ahead = |track: &&Track| {
            track.schedule.is_none()
                && newcomer.is_none_or(|new| new.id != track.id)
                && track.has_repeated
                && track.is_regular(self.clock)
        };
        let room = |track: &Track| 2 * read_ahead::window_bytes(track.largest_step_bytes);
        let members = self.tracks.iter().filter(|track| is_member(track));
        Terms {
            members: members.fold((0, 0), |(count, sum), track| (count + 1, sum + track.id)),
            set_aside_bytes: memory.set_aside_bytes,
            expert_bytes: [0, 1].map(|tier| memory.experts.working_room(tier, u64::MAX)),
            read_ahead_bytes: self.tracks.iter().filter(reads_ahead).map(room).sum(),
            intrusions: memory.intrusions,
        }
    }

    fn newcomer(&self, memory: &Memory) -> Option<&Track> {
        self.tracks.iter().find(|track| {
            let others = || self.tracks.iter().filter(|other| other.id != track.id);
            // One pass is evidence enough for the first plan. Otherwise it takes two alike.
            let is_known = || {
                track.has_repeated
                    || track.setbacks == 0 && others().all(|other| other.schedule.is_none())
            };
            let keeps_it_out = |other: &Track| {
                (other.open.is_some() || other.ended_at[1] > track.ended_at[0])
                    && other
                        .schedule
                        .as_ref()
                        .is_some_and(|schedule| schedule.outline.shares_with(&track.last))
            };
            track.has_evicted
                && track.executor.is_none()
                && !track.is_untried
                && track.passes_to_sit_out == 0
                && track.is_regular(self.clock)
                && is_known()
                && !track.is_served(memory)
                && !others().any(keeps_it_out)
        })
    }

    /// Adds a track for an order that was given. Its passes read ahead even if it gets no plan.
    pub(crate) fn add_given(&mut self, id: Option<u64>, order: &Order, memory: &Memory) {
        let Some(first_step) = order.step(0) else { return };
        self.tracks.retain(|track| {
            track.open.is_some() || track.schedule.is_some() || !track.starts_with(first_step)
        });
        let mut track = Track::new(order.clone(), first_step, self.clock, memory);
        track.id = id.unwrap_or(track.id);
        self.add(track);
    }

    /// Takes the leavers' plans away. With `is_asked_for`, those are not departures.
    pub(crate) fn dismiss(&mut self, agenda: &Agenda, is_asked_for: bool, memory: &mut Memory) {
        for (id, reason) in &agenda.leavers {
            let Some(position) = self.tracks.iter().position(|track| track.id == *id) else {
                continue;
            };
            if !is_asked_for || matches!(reason, Reason::Idle(_)) {
                self.depart(position, reason, memory);
            }
            let track = &mut self.tracks[position];
            track.stop(memory);
            (track.schedule, track.is_untried, track.has_evicted, track.has_repeated) =
                (None, false, false, false);
        }
    }

    /// Gives the members and the newcomer their schedules. An open pass ends on its old one.
    pub(crate) fn install(
        &mut self,
        agenda: Agenda,
        schedules: Vec<Arc<Schedule>>,
        memory: &mut Memory,
    ) {
        let newcomer = agenda.newcomer.map(|(id, _)| id);
        let ids = agenda.members.iter().map(|(id, _)| *id).chain(newcomer);
        let mut members = (0, 0);
        for (id, schedule) in ids.zip(schedules) {
            members = (members.0 + 1, members.1 + id);
            // A tensor may have been removed while the plan was being made.
            let is_whole = schedule.outline.tensors.iter().all(|&id| memory.lookup(id).is_ok());
            let Some(track) = self.tracks.iter_mut().find(|track| track.id == id) else { continue };
            track.schedule = is_whole.then_some(schedule);
            let is_due =
                track.is_untried || track.follows_an_old_schedule() || Some(id) == newcomer;
            track.is_untried = is_whole && is_due;
            if track.open.is_none() && track.follows_an_old_schedule() {
                track.stop(memory);
            }
        }
        self.plan_error.take_if(|_| newcomer.is_some());
        self.terms = Terms { members, ..agenda.terms };
    }

    /// Notes that a round which nobody asked for has failed.
    pub(crate) fn fail_planning(&mut self, agenda: &Agenda, error: Error, memory: &mut Memory) {
        match &agenda.newcomer {
            Some((id, _)) => {
                self.tracks.iter_mut().filter(|track| track.id == *id).for_each(Track::back_off)
            }
            None => {
                self.depart_all(&Reason::NoPlan(error.clone()), memory);
                self.tracks
                    .iter_mut()
                    .for_each(|track| (track.schedule, track.is_untried) = (None, false));
            }
        }
        self.plan_error = Some(error);
    }
}
