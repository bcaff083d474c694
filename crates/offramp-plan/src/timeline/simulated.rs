use std::collections::HashMap;

use super::{Move, Stay, Timeline, cold_start};
use crate::error::require;
use crate::simulator::{Clock, Span};
use crate::{Action, Error, Machine, Place, Plan, Trace};

/// A longer timeline would take gigabytes to write out.
const MAX_OPS: usize = 10_000_000;
/// Nothing takes less, so that times alone tell what came first.
const MIN_SECONDS: f64 = 1e-8;

/// Simulates `passes` passes of a [checked](crate::check) plan from a cold start: the persistent
/// tensors begin in their homes, and go to their places before the first pass.
pub fn timeline(
    plan: &Plan,
    trace: &Trace,
    machine: &Machine,
    passes: usize,
) -> Result<Timeline, Error> {
    plan.validate(trace, machine)?;
    let max_passes = MAX_OPS / plan.ops.len().max(1);
    require!(
        (1..=max_passes).contains(&passes),
        InvalidData,
        "a timeline of this plan has from 1 to {max_passes} passes, not {passes}"
    );
    let tensors = trace.tensors.iter();
    let homes = tensors
        .map(|tensor| tensor.persistent.then(|| tensor.home.unwrap_or(machine.tiers.len() - 1)));
    let homes: Vec<_> = homes.collect();
    let timeline = cold_start::fill_tiers(plan, trace, machine, &homes)?;
    let placed = timeline.stays.iter().enumerate();
    let placed =
        placed.filter(|(_, stay)| stay.offset.is_some() || homes[stay.tensor] == Some(stay.tier));
    let open = placed.map(|(index, stay)| ((stay.tensor, stay.tier), index)).collect();
    let mut clock = Clock::new(plan, trace, machine, timeline.end_seconds()).at_least(MIN_SECONDS);
    let mut log = Log { timeline, homes, open };

    let mut moved = vec![false; trace.tensors.len()];
    for op in &plan.ops {
        if let Action::Move { tensor, .. } = op.action {
            moved[tensor] = true;
        }
    }
    for _ in 0..passes {
        let mut steps = trace.steps.iter();
        for (op, &span) in plan.ops.iter().zip(clock.run_pass()) {
            match &op.action {
                Action::Step { offsets } => {
                    let accesses = steps.next().into_iter().flat_map(|step| &step.accesses);
                    for (&(tensor, access), &offset) in accesses.zip(offsets) {
                        let resident = trace.tensors[tensor].persistent && !moved[tensor];
                        let anew = !access.reads() && !resident;
                        log.touch(tensor, Place { tier: 0, offset }, span, anew);
                    }
                    log.timeline.steps.push(span);
                }
                &Action::Move { tensor, from, to } => {
                    log.touch(tensor, from, span, false);
                    log.touch(tensor, to, span, true);
                    let Span { start, end } = span;
                    log.timeline.moves.push(Move {
                        tensor,
                        from: from.tier,
                        to: to.tier,
                        start,
                        end,
                    });
                }
            }
        }
    }
    Ok(log.finish(plan))
}

struct Log {
    timeline: Timeline,
    /// The tier in which each persistent tensor keeps room throughout.
    homes: Vec<Option<usize>>,
    /// The index of each tensor's latest stay in each tier.
    open: HashMap<(usize, usize), usize>,
}

impl Log {
    /// Makes a stay cover `span`: a new one if the contents are written `anew`.
    fn touch(&mut self, tensor: usize, Place { tier, offset }: Place, span: Span, anew: bool) {
        let goes_on = !anew || self.homes[tensor] == Some(tier);
        let stays = &mut self.timeline.stays;
        match self.open.get(&(tensor, tier)).map(|&index| &mut stays[index]) {
            Some(stay) if goes_on && stay.offset.is_none_or(|at| at == offset) => {
                (stay.end, stay.offset) = (stay.end.max(span.end), Some(offset));
            }
            _ => {
                self.open.insert((tensor, tier), stays.len());
                let Span { start, end } = span;
                stays.push(Stay { tensor, tier, start, end, offset: Some(offset) });
            }
        }
    }

    fn finish(mut self, plan: &Plan) -> Timeline {
        let end = self.timeline.end_seconds();
        for (tensor, places) in plan.between_passes.iter().enumerate() {
            for tier in places.iter().map(|place| place.tier).chain(self.homes[tensor]) {
                if let Some(&index) = self.open.get(&(tensor, tier)) {
                    self.timeline.stays[index].end = end;
                }
            }
        }
        self.timeline
    }
}
