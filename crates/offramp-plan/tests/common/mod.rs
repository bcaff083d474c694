//! Small random problems, and their plans.

use fastrand::Rng;
use offramp_plan::{Access, CyclicPlanner, Link, Machine, Plan, Planner, Tensor, Trace};

pub(crate) struct Case {
    pub(crate) trace: Trace,
    pub(crate) machine: Machine,
    pub(crate) plan: Plan,
}

/// Two to four tiers in a chain, with a read-only store on one of them.
pub(crate) fn case(seed: u64) -> Case {
    let rng = &mut Rng::with_seed(seed);
    let mut tier_bytes: Vec<_> =
        (0..rng.usize(1..4)).map(|tier| rng.u64(if tier == 0 { 24..70 } else { 8..50 })).collect();
    tier_bytes.extend([400, 400]);
    let (mut machine, mut trace) = (Machine::default(), Trace::default());
    let (spill, source) = (tier_bytes.len() - 2, tier_bytes.len() - 1);
    for (tier, &bytes) in tier_bytes.iter().enumerate() {
        machine.add_tier(format!("tier {tier}"), bytes);
        let mut link =
            |from, to| machine.add_link(Link::new(from, to, 1.0 + 9.0 * rng.f64(), rng.f64()));
        if tier == source {
            link(source, seed as usize % spill);
        } else if tier > 0 {
            link(tier, tier - 1);
            link(tier - 1, tier);
        }
    }
    let count = rng.usize(1..25);
    for _ in 0..count {
        let bytes = rng.u64(1..9);
        trace.add_tensor(match rng.u8(..3) {
            0 => Tensor::persistent(bytes).homed_in(source),
            1 => Tensor::persistent(bytes).homed_in(spill),
            _ => Tensor::transient(bytes).homed_in(spill),
        });
    }
    let mut filled: Vec<_> = trace.tensors().iter().map(|tensor| tensor.persistent).collect();
    for _ in 0..rng.usize(1..40) {
        let used = rng.usize(..4);
        let accesses: Vec<_> = (rng.choose_multiple(0..count, used).into_iter())
            .map(|tensor| {
                match (
                    trace.tensors()[tensor].home == Some(source),
                    std::mem::replace(&mut filled[tensor], true),
                ) {
                    (true, _) => (tensor, Access::Read),
                    (_, false) => (tensor, Access::Overwrite),
                    _ => {
                        (tensor, [Access::Read, Access::Update, Access::Overwrite][rng.usize(..3)])
                    }
                }
            })
            .collect();
        trace.add_step(rng.f64(), accesses);
    }
    let planner = CyclicPlanner::with_lookahead(rng.u64(..20)).max_attempts(rng.usize(..24));
    let plan =
        planner.plan(&trace, &machine).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    Case { trace, machine, plan }
}
