//! A checked plan in the runtime's own terms.

use std::collections::BTreeMap;
use std::ops::Range;

use offramp_plan::{
    Action, Machine, Place, Plan, Planner, Simulation, Tensor, Trace, check, simulate,
};
use offramp_transfer::ALIGNMENT;

use super::machine::with_sizes;
use super::outline::Outline;
use crate::{Error, ErrorKind};

#[derive(Debug)]
pub(crate) struct Schedule {
    pub(crate) outline: Outline,
    /// What the planner was given of each of the outline's tiers.
    pub(crate) tier_bytes: Vec<u64>,
    plan: Plan,
    pub(crate) steps: Vec<Task<Vec<Goal>>>,
    /// The moves on each link, in order.
    pub(crate) links: Vec<Vec<Task<Goal>>>,
    /// The good copies that a pass begins with, by tensor and each one's nearest first, and whether
    /// the plan counts on their contents.
    pub(crate) between_passes: Vec<(Goal, bool)>,
    /// The plan's part of each writable tier.
    pub(crate) regions: Vec<Range<u64>>,
}

/// Where a tensor should be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Goal {
    pub(crate) tensor: usize,
    pub(crate) tier: usize,
    /// `None` where any will do, as in its home tier.
    pub(crate) offset: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Task<T> {
    pub(crate) target: T,
    /// For a lane (the steps, then each link), how many of its tasks must have ended, counted from
    /// the start of the previous pass.
    pub(crate) after: Vec<(usize, u64)>,
}

impl Schedule {
    /// Plans for `tier_bytes` of the `machine`, which start at `bases` in the writable tiers.
    pub(crate) fn new(
        outline: Outline,
        machine: Machine,
        (bases, tier_bytes): (&[u64], Vec<u64>),
        planner: &dyn Planner,
    ) -> Result<Self, Error> {
        let (trace, machine) = (&outline.trace, with_sizes(machine, &tier_bytes));
        let plan = planner.plan(trace, &machine)?;
        check(&plan, trace, &machine)?;

        let mut regions = Vec::from_iter(bases.iter().map(|&base| base..base));
        let mut goal = |tensor: usize, Place { tier, offset }: Place| {
            let Tensor { bytes, home, .. } = trace.tensors()[tensor];
            let offset = (home != Some(tier)).then(|| {
                let region = regions.get_mut(tier).filter(|_| offset.is_multiple_of(ALIGNMENT));
                let region = region.ok_or_else(|| {
                    Error::new(ErrorKind::Plan, "the plan uses a source or an unaligned offset")
                })?;
                region.end = region.end.max(region.start + offset + bytes);
                Ok::<_, Error>(region.start + offset)
            });
            let (tensor, tier) = (outline.tensors[tensor].index, outline.tiers[tier]);
            Ok::<_, Error>(Goal { tensor, tier, offset: offset.transpose()? })
        };
        let (mut between_passes, is_needed) = (Vec::new(), needs_contents(&plan, trace));
        for (tensor, places) in plan.between_passes.iter().enumerate() {
            // A second copy is fetched from the home, since the tiers before it are full by then.
            let home = trace.tensors()[tensor].home.filter(|_| places.len() > 1);
            let home = home.filter(|&home| places.iter().all(|place| place.tier != home));
            for place in places.iter().copied().chain(home.map(|tier| Place { tier, offset: 0 })) {
                between_passes.push((goal(tensor, place)?, is_needed[tensor]));
            }
        }
        let (mut steps, mut links) = (Vec::new(), Vec::new());
        for (op, (lane, after)) in plan.ops.iter().zip(lanes_and_waits(&plan, &machine)) {
            match &op.action {
                Action::Step { offsets } => {
                    let accesses = trace.steps()[steps.len()].accesses.iter().zip(offsets);
                    let goals = accesses
                        .map(|(&(tensor, _), &offset)| goal(tensor, Place { tier: 0, offset }));
                    steps.push(Task { target: goals.collect::<Result<_, _>>()?, after });
                }
                &Action::Move { tensor, to, .. } => {
                    links.resize_with(links.len().max(lane), Vec::new);
                    links[lane - 1].push(Task { target: goal(tensor, to)?, after });
                }
            }
        }
        Ok(Self { outline, tier_bytes, plan, steps, links, between_passes, regions })
    }

    pub(crate) fn goals_between_passes(&self, tensor: usize) -> impl Iterator<Item = Goal> {
        let first = self.between_passes.partition_point(|(goal, _)| goal.tensor < tensor);
        self.between_passes[first..]
            .iter()
            .map(|&(goal, _)| goal)
            .take_while(move |goal| goal.tensor == tensor)
    }

    #[inline]
    pub(crate) fn lane_len(&self, lane: usize) -> u64 {
        lane.checked_sub(1).map_or(self.steps.len(), |link| self.links[link].len()) as u64
    }

    /// Simulates the plan with these step times, on a `machine` of its outline's tiers.
    pub(crate) fn simulate(&self, step_seconds: &[f64], machine: Machine) -> Option<Simulation> {
        let mut trace = self.outline.trace.clone();
        trace
            .steps_mut()
            .iter_mut()
            .zip(step_seconds)
            .for_each(|(step, &seconds)| step.seconds = seconds);
        simulate(&self.plan, &trace, &with_sizes(machine, &self.tier_bytes)).ok()
    }
}

/// For each tensor, whether the plan counts on its copies between passes: it reads one, or has
/// several and so may drop one.
fn needs_contents(plan: &Plan, trace: &Trace) -> Vec<bool> {
    let (mut reads_first, mut steps) = (vec![None; trace.tensors().len()], trace.steps().iter());
    for op in &plan.ops {
        match op.action {
            Action::Move { tensor, .. } => _ = reads_first[tensor].get_or_insert(true),
            Action::Step { .. } => {
                for &(tensor, access) in steps.next().into_iter().flat_map(|step| &step.accesses) {
                    reads_first[tensor].get_or_insert(access.reads());
                }
            }
        }
    }
    let tensors = reads_first.into_iter().zip(&plan.between_passes);
    tensors.map(|(reads, places)| reads == Some(true) || places.len() > 1).collect()
}

/// Each op's lane, and its dependencies as [`Task::after`] has them.
fn lanes_and_waits(plan: &Plan, machine: &Machine) -> Vec<(usize, Vec<(usize, u64)>)> {
    let mut lane_lens = BTreeMap::<usize, u64>::new();
    let positions = plan.ops.iter().map(|op| {
        let lane = op.action.lane(machine);
        let len = lane_lens.entry(lane).or_default();
        *len += 1;
        (lane, *len)
    });
    let positions: Vec<_> = positions.collect();
    let ops = plan.ops.iter().zip(&positions).map(|(op, &(lane, _))| {
        let waits = op.after.iter().map(|on| {
            let (lane, count) = positions[on.op];
            (lane, if on.previous_pass { count } else { lane_lens[&lane] + count })
        });
        (lane, waits.collect())
    });
    ops.collect()
}
