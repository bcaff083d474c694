//! A budget in, and a placement that fits or the budget that would.

use offramp_plan::Access::{Overwrite, Read, Update};
use offramp_plan::{
    CyclicPlanner, Error, ErrorKind, Link, Machine, Planner, Tensor, Trace, check, timeline,
};

/// Layers with weights, a KV cache for `tokens`, and scratch space that the next layer reads.
fn decoding(tokens: u64) -> Trace {
    let (mut trace, mut input) = (Trace::default(), None);
    for layer in 0..6 {
        let weights = trace.add_tensor(Tensor::persistent(4000 + 300 * layer));
        let cache = trace.add_tensor(Tensor::persistent(8 * tokens));
        let scratch = trace.add_tensor(Tensor::transient(500 + tokens));
        let own = [(weights, Read), (cache, Update), (scratch, Overwrite)];
        trace.add_step(0.001, own.into_iter().chain(input.replace((scratch, Read))));
    }
    trace
}

fn peak_bytes(trace: &Trace, budget: u64) -> Result<u64, Error> {
    let mut machine = Machine::default();
    let (gpu, host) = (machine.add_tier("gpu", budget), machine.add_tier("host", 1 << 30));
    machine.add_link(Link::new(host, gpu, 1e7, 0.0));
    machine.add_link(Link::new(gpu, host, 1e7, 0.0));
    let plan = CyclicPlanner::default().plan(trace, &machine)?;
    check(&plan, trace, &machine).unwrap();
    Ok(timeline(&plan, trace, &machine, 3).unwrap().peak_bytes(trace, &machine)[0])
}

#[test]
fn each_budget_holds_with_scratch_and_a_growing_cache_or_is_refused_with_the_smallest_that_would() {
    for trace in [1, 100, 1000, 5000].map(decoding) {
        let refusal = peak_bytes(&trace, 1).unwrap_err().to_string();
        let named = refusal.split_once("needs at least ").unwrap().1.split(',').next().unwrap();
        let smallest: u64 = named.parse().unwrap();
        let sweep = (1..=40).map(|step| trace.peak_bytes() * step / 32);
        for budget in sweep.chain([smallest - 1, smallest]) {
            match peak_bytes(&trace, budget) {
                Ok(peak) => assert!(smallest <= peak && peak <= budget, "{peak} in {budget}"),
                Err(refusal) => {
                    assert!(budget < smallest && refusal.kind() == ErrorKind::BudgetTooSmall);
                    assert!(refusal.to_string().contains(named), "{refusal}");
                }
            }
        }
    }
}
