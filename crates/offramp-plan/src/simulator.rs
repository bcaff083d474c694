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

impl Simulation {
    /// The index of the link that is busy for longest, if any carries something.
    pub fn busiest_link(&self) -> Option<usize> {
        let used = self.link_seconds.iter().enumerate().filter(|(_, seconds)| **seconds > 0.0);
        used.max_by(|a, b| a.1.total_cmp(b.1)).map(|(link, _)| link)
    }
}

/// Times `plan`, with every op started as early as it may and one move at a time on each link.
pub fn simulate(plan: &Plan, trace: &Trace, machine: &Machine) -> Result<Simulation, Error> {
    plan.validate(trace, machine)?;
    let mut clock = Clock::new(plan, trace, machine, 0.0);
    let (mut busy, mut bytes) = (vec![0.0; clock.free_at.len()], vec![0u64; clock.free_at.len()]);
    for (op, &(lane, seconds)) in plan.ops.iter().zip(&clock.costs) {
        busy[lane] += seconds;
        if let Action::Move { tensor, .. } = op.action {
            bytes[lane] = bytes[lane].saturating_add(trace.tensors[tensor].bytes);
        }
    }
    let mut end_after = |passes| {
        (0..passes).for_each(|_| _ = clock.run_pass());
        clock.free_at[0]
    };
    let warm_at = end_after(WARM_UP_PASSES);
    let mean = (end_after(MEASURED_PASSES) - warm_at) / MEASURED_PASSES as f64;
    Ok(Simulation {
        pass_seconds: busy.iter().copied().fold(mean, f64::max),
        compute_seconds: busy[0],
        link_seconds: busy.split_off(1),
        link_bytes: bytes.split_off(1),
    })
}

/// Times one pass of a valid plan after another.
pub(crate) struct Clock<'a> {
    plan: &'a Plan,
    /// Each op's lane and duration.
    costs: Vec<(usize, f64)>,
    free_at: Vec<f64>,
    spans: Vec<Span>,
}

impl<'a> Clock<'a> {
    pub(crate) fn new(plan: &'a Plan, trace: &Trace, machine: &Machine, start: f64) -> Self {
        let mut steps = trace.steps.iter();
        let costs = plan.ops.iter().map(|op| match (op.action.lane(machine), &op.action) {
            (lane, Action::Step { .. }) => (lane, steps.next().map_or(0.0, |step| step.seconds)),
            (lane, &Action::Move { tensor, .. }) => {
                (lane, machine.links[lane - 1].seconds_for(trace.tensors[tensor].bytes))
            }
        });
        let free_at = vec![start; machine.links.len() + 1];
        Self { plan, costs: costs.collect(), free_at, spans: vec![Span::default(); plan.ops.len()] }
    }

    /// Makes every op take at least this long.
    pub(crate) fn at_least(mut self, seconds: f64) -> Self {
        self.costs.iter_mut().for_each(|(_, cost)| *cost = cost.max(seconds));
        self
    }

    /// When each op of the next pass runs.
    pub(crate) fn run_pass(&mut self) -> &[Span] {
        let earlier = self.spans.clone();
        for (index, (op, &(lane, seconds))) in self.plan.ops.iter().zip(&self.costs).enumerate() {
            let waits = op.after.iter().map(|on| match on.previous_pass {
                true => earlier[on.op].end,
                false => self.spans[on.op].end,
            });
            let start = waits.fold(self.free_at[lane], f64::max);
            self.free_at[lane] = start + seconds;
            self.spans[index] = Span { start, end: start + seconds };
        }
        &self.spans
    }
}

/// A stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    /// When it begins, in seconds.
    pub start: f64,
    /// When it ends.
    pub end: f64,
}
