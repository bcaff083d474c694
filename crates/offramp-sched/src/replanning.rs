//! Making plans, outside the lock. Leases are served meanwhile, on the old plans or on none.

use std::borrow::Borrow;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use offramp_plan::Planner;

use crate::order::Order;
use crate::passes::Agenda;
use crate::planning::{Outline, Room, Schedule, check_steps, machine_of};
use crate::shared::Shared;
use crate::state::State;
use crate::tensor::gather;
use crate::{Error, Runtime, Use};

/// Opening a pass waits for plans of up to this many uses in all. Larger ones get a thread.
const MAX_USES_PLANNED_IN_PLACE: usize = 1024;

impl Runtime {
    /// Plans for passes with these steps, so that the first need not be spent learning them.
    ///
    /// A step is its compute time, or zero if that is unknown, and everything that is leased during
    /// it. The plan replaces any that has one of its tensors, and shares the budget with the others.
    /// No steps at all replace every plan.
    pub fn set_trace(
        &self,
        steps: impl IntoIterator<Item = (Duration, impl IntoIterator<Item = impl Borrow<Use>>)>,
    ) -> Result<(), Error> {
        let mut order = Order::default();
        for (time, uses) in steps {
            order.push(&[], &gather(uses), time.as_secs_f64());
        }
        let (order, shared) = (Arc::new(order), &self.shared);
        check_steps(&order, &**shared)?;
        let planner = shared.planner.lock();
        let (mut agenda, fits) = shared.read(|State { passes, memory, .. }| {
            (passes.agenda(false, memory), memory.everything_fits())
        });
        agenda.give(&order, |schedule| order.len() == 0 || schedule.outline.shares_with(&order));
        agenda.newcomer.take_if(|_| fits || order.len() == 0);
        let schedules = make(&mut agenda, shared, &**planner).or_else(|error| {
            if agenda.members.is_empty() || agenda.newcomer.is_none() {
                return Err(error);
            }
            // There is no room for a plan beside the others, whose passes will read ahead.
            agenda.give(&order, |_| true);
            make(&mut agenda, shared, &**planner)
        })?;
        shared.change(|State { passes, memory, .. }| {
            passes.dismiss(&agenda, true, memory);
            passes.add_given(agenda.newcomer.as_ref().map(|(id, _)| *id), &order, memory);
            passes.install(agenda, schedules, memory);
        });
        Ok(())
    }

    /// Makes the present plans again, for the room that there is now.
    pub(crate) fn plan_again(&self) -> Result<(), Error> {
        let planner = self.shared.planner.lock();
        let mut agenda = self.shared.read(|state| state.passes.agenda(false, &state.memory));
        let schedules = make(&mut agenda, &self.shared, &**planner)?;
        install(agenda, schedules, &self.shared);
        Ok(())
    }

    /// Does the planning that earlier passes have made due, unless another thread is planning.
    pub(crate) fn plan_if_due(&self) {
        let is_due = |state: &State| {
            !state.passes.is_planning && state.passes.is_planning_due(&state.memory)
        };
        let Some(planner) =
            self.shared.read(is_due).then(|| self.shared.planner.try_lock()).flatten()
        else {
            return;
        };
        let agenda = self.shared.read(|state| state.passes.agenda(true, &state.memory));
        if agenda.size() <= MAX_USES_PLANNED_IN_PLACE {
            return carry_out(agenda, &self.shared, &**planner);
        }
        self.shared.change(|state| state.passes.is_planning = true);
        let shared = self.shared.clone();
        let spawned = thread::Builder::new().name("offramp-plan".into()).spawn(move || {
            let planner = shared.planner.lock();
            let agenda = shared.read(|state| state.passes.agenda(true, &state.memory));
            carry_out(agenda, &shared, &**planner);
            shared.change(|state| state.passes.is_planning = false);
        });
        if spawned.is_err() {
            self.shared.change(|state| state.passes.is_planning = false);
            carry_out(agenda, &self.shared, &**planner);
        }
    }
}

fn carry_out(mut agenda: Agenda, shared: &Arc<Shared>, planner: &dyn Planner) {
    match make(&mut agenda, shared, planner) {
        Ok(schedules) => install(agenda, schedules, shared),
        Err(error) => {
            tracing::info!(target: "offramp_sched", %error, "no plan could be made");
            shared.change(|state| state.passes.fail_planning(&agenda, error, &mut state.memory));
        }
    }
}

fn install(agenda: Agenda, schedules: Vec<Arc<Schedule>>, shared: &Arc<Shared>) {
    shared.change(|State { passes, memory, .. }| {
        passes.dismiss(&agenda, false, memory);
        passes.install(agenda, schedules, memory);
    });
}

/// A schedule for each member and then the newcomer, one above the other in each tier.
fn make(
    agenda: &mut Agenda,
    shared: &Shared,
    planner: &dyn Planner,
) -> Result<Vec<Arc<Schedule>>, Error> {
    let mut outlines = Vec::new();
    while let Some((_, old)) = agenda.members.get(outlines.len()) {
        match Outline::new(old.outline.order.clone(), shared) {
            Ok(outline) => outlines.push(outline),
            Err(cause) => agenda.drop_member(outlines.len(), cause),
        }
    }
    if let Some((_, order)) = &agenda.newcomer {
        outlines.push(Outline::new(order.clone(), shared)?);
    }
    let shares = Vec::from_iter((0..=shared.read(|state| state.memory.last)).map(|tier| {
        let room =
            shared.read(|state| Room::of(&state.memory, tier, agenda.terms.read_ahead_bytes));
        room.divide(tier, &outlines)
    }));
    let (mut bases, mut schedules) = (vec![0; shares.len()], Vec::new());
    for (member, outline) in outlines.into_iter().enumerate() {
        let share = |tier: usize| shares.get(tier).map_or(0, |shares| shares[member]);
        let tier_bytes = Vec::from_iter(
            (0..outline.tiers.len()).map(|tier| outline.homed_bytes(tier) + share(tier)),
        );
        let is_as_before = |old: &&Arc<Schedule>| {
            old.tier_bytes == tier_bytes
                && old.regions.iter().map(|region| region.start).eq(bases.iter().copied())
                && shared.read(|state| old.outline.fits(&outline.order, &state.memory))
        };
        let schedule = match agenda.members.get(member).map(|(_, old)| old).filter(is_as_before) {
            Some(old) => old.clone(),
            None => {
                let machine = shared.read(|state| machine_of(&state.memory, &outline.tiers, true));
                let (began, steps, bytes) = (Instant::now(), outline.order.len(), tier_bytes[0]);
                let schedule = Schedule::new(outline, machine, (&bases, tier_bytes), planner)?;
                tracing::debug!(target: "offramp_sched", steps, bytes, took = ?began.elapsed(), "a plan was made");
                Arc::new(schedule)
            }
        };
        bases = schedule.regions.iter().map(|region| region.end).collect();
        schedules.push(schedule);
    }
    Ok(schedules)
}
