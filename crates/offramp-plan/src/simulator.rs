use crate::{Action, Error, Machine, Plan, Trace};

/// The first passes run ahead of their links, so they are left out of the mean.
const WARM_UP_PASSES: usize = 2;
const MEASURED_PASSES: usize = 2;

/// How one pass of a plan would run in its steady state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Simulation {
    /// From the end of one pass to the end of the next.
    pub pass_seconds: f64,
    /// The part of that in which a step computes.
    pub compute_seconds: f64,
    /// The part of it in which each link carries a move, by the link's index.
    pub link_seconds: Vec<f64>,
    /// What each link carries, by the link's index.
    pub link_bytes: Vec<u64>,
}

/// Times `plan`, with every op started as early as it may and one move at a time on each link.
pub fn simulate(plan: &Plan, trace: &Trace, machine: &Machine) -> Result<Simulation, Error> {
    plan.validate(trace, machine)?;
    let lanes = machine.links.len() + 1;
    let (mut busy, mut bytes) = (vec![0.0; lanes], vec![0u64; lanes]);
    let mut steps = trace.steps.iter();
    let mut costs = Vec::with_capacity(plan.ops.len());
    for op in &plan.ops {
        let lane = op.action.lane(machine);
        let seconds = match op.action {
            Action::Step { .. } => steps.next().map_or(0.0, |step| step.seconds),
            Action::Move { tensor, .. } => {
                bytes[lane] = bytes[lane].saturating_add(trace.tensors[tensor].bytes);
                machine.links[lane - 1].seconds_for(trace.tensors[tensor].bytes)
            }
        };
        busy[lane] += seconds;
        costs.push((lane, seconds));
    }

    let (mut free_at, mut ends, mut warm_at) =
        (vec![0.0f64; lanes], vec![0.0; plan.ops.len()], 0.0);
    for pass in 1..=WARM_UP_PASSES + MEASURED_PASSES {
        let earlier = ends.clone();
        for (index, (op, &(lane, seconds))) in plan.ops.iter().zip(&costs).enumerate() {
            let waits = op
                .after
                .iter()
                .map(|on| if on.previous_pass { earlier[on.op] } else { ends[on.op] });
            free_at[lane] = waits.fold(free_at[lane], f64::max) + seconds;
            ends[index] = free_at[lane];
        }
        if pass == WARM_UP_PASSES {
            warm_at = free_at[0];
        }
    }
    let mean = (free_at[0] - warm_at) / MEASURED_PASSES as f64;
    Ok(Simulation {
        pass_seconds: busy.iter().copied().fold(mean, f64::max),
        compute_seconds: busy[0],
        link_seconds: busy.split_off(1),
        link_bytes: bytes.split_off(1),
    })
}
