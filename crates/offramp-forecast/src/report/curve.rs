use offramp_plan::{CyclicPlanner, Machine, Planner, Trace, simulate};

const POINTS: u64 = 10;
const QUICK_ATTEMPTS: usize = 12;

/// Simulated passes per second at the first tier's own size, and at about ten others from the
/// largest step to all that is ever alive at once. Sizes that have no plan are left out.
pub fn speed_against_budget(trace: &Trace, machine: &Machine) -> Vec<(u64, f64)> {
    let Some(first) = machine.tiers().first() else { return Vec::new() };
    let (least, most) = (trace.largest_step_bytes(), trace.peak_bytes());
    let stride = most.saturating_sub(least) / POINTS;
    let mut budgets: Vec<_> = (0..POINTS).map(|point| least + point * stride).collect();
    budgets.extend([most, first.bytes]);
    budgets.sort_unstable();
    budgets.dedup();

    let (mut machine, mut fastest) = (machine.clone(), 0.0);
    let speeds = budgets.into_iter().filter_map(|bytes| {
        machine.set_tier_bytes(0, bytes);
        let planner = CyclicPlanner::default();
        let planner =
            if bytes == first.bytes { planner } else { planner.max_attempts(QUICK_ATTEMPTS) };
        let plan = planner.plan(trace, &machine).ok()?;
        // A plan for a smaller budget runs in a larger one too.
        fastest = f64::max(fastest, 1.0 / simulate(&plan, trace, &machine).ok()?.pass_seconds);
        Some((bytes, fastest))
    });
    speeds.collect()
}
