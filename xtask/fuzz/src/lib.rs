//! What two targets share.

use offramp_plan::{
    CyclicPlanner, Machine, Planner, Tensor, Trace, check, lower_bound, simulate, timeline,
};

/// If there is a plan, it is safe, fits every tier, and is no faster than the lower bound.
pub fn check_planning(trace: &Trace, machine: &Machine) {
    let Ok(plan) = CyclicPlanner::default().max_attempts(4).plan(trace, machine) else { return };
    check(&plan, trace, machine).unwrap();
    let seconds = simulate(&plan, trace, machine).unwrap().pass_seconds;
    let bound = lower_bound(trace, machine).unwrap();
    assert!(seconds.is_finite() && bound <= seconds * 1.000_001 + 1e-9, "{seconds} < {bound}");
    let timeline = match timeline(&plan, trace, machine, 2) {
        Ok(timeline) => timeline,
        Err(refusal) => return assert!(has_a_narrow_tier(trace, machine), "{refusal}"),
    };
    for (peak, tier) in timeline.peak_bytes(trace, machine).into_iter().zip(machine.tiers()) {
        assert!(peak <= tier.bytes, "{peak} bytes in {tier:?}");
    }
}

/// A tensor that never moves in a pass still has to get to its place once, from a cold start.
fn has_a_narrow_tier(trace: &Trace, machine: &Machine) -> bool {
    let last = machine.tiers().len() - 1;
    let persistent = || trace.tensors().iter().filter(|tensor| tensor.persistent);
    machine.tiers().iter().enumerate().skip(1).any(|(index, tier)| {
        let (housed, visitors): (Vec<&Tensor>, Vec<_>) =
            persistent().partition(|tensor| tensor.home.unwrap_or(last) == index);
        let housed_bytes: u64 = housed.iter().map(|tensor| tensor.bytes).sum();
        visitors.iter().any(|tensor| housed_bytes + tensor.bytes > tier.bytes)
    })
}
