//! Timelines and lower bounds, held against physics.

mod common;

use common::{Case, case};
use offramp_plan::{
    Access, CyclicPlanner, ErrorKind, Link, Machine, Planner, Stay, Tensor, Trace, lower_bound,
    simulate, timeline,
};

const SLACK: f64 = 1e-9;

#[test]
fn a_timeline_fits_its_tiers_and_links_and_covers_every_use() {
    for seed in 0..600 {
        let Case { trace, machine, plan } = case(seed);
        let timeline = timeline(&plan, &trace, &machine, 3).unwrap();
        let bytes = |tensor: usize| trace.tensors()[tensor].bytes;
        let is_covered = |tensor, tier, start: f64, end: f64| {
            let mut stays = timeline.stays.iter();
            stays.any(|stay| {
                (stay.tensor, stay.tier) == (tensor, tier) && stay.start <= start && end <= stay.end
            })
        };
        assert_eq!(timeline.steps.len(), 3 * trace.steps().len());
        assert!(timeline.steps.is_sorted_by(|a, b| a.end <= b.start), "seed {seed}");
        for (step, span) in trace.steps().iter().cycle().zip(&timeline.steps) {
            assert!(span.end - span.start >= step.seconds - SLACK, "seed {seed}");
            let mut tensors = step.accesses.iter();
            assert!(
                tensors.all(|&(tensor, _)| is_covered(tensor, 0, span.start, span.end)),
                "seed {seed}"
            );
        }
        let mut free_at = vec![0.0; machine.links().len()];
        for copy in &timeline.moves {
            let index = machine.link_between(copy.from, copy.to).unwrap();
            let link = machine.links()[index];
            let least = link.latency_seconds + bytes(copy.tensor) as f64 / link.bytes_per_second;
            assert!(
                copy.start >= free_at[index] && copy.end - copy.start >= least - SLACK,
                "seed {seed}"
            );
            free_at[index] = copy.end;
            let ends = [copy.from, copy.to];
            assert!(
                ends.iter().all(|&tier| is_covered(copy.tensor, tier, copy.start, copy.end)),
                "seed {seed}"
            );
        }
        for (peak, tier) in timeline.peak_bytes(&trace, &machine).into_iter().zip(machine.tiers()) {
            assert!(peak <= tier.bytes, "seed {seed}: {peak} bytes in {tier:?}");
        }
        let first: Vec<_> = timeline.stays.iter().filter(|stay| stay.tier == 0).collect();
        let top = |stay: &Stay| stay.offset.unwrap() + bytes(stay.tensor);
        for (index, a) in first.iter().enumerate() {
            for b in first[..index].iter().filter(|b| a.start < b.end && b.start < a.end) {
                assert!(top(a) <= b.offset.unwrap() || top(b) <= a.offset.unwrap(), "seed {seed}");
            }
        }
    }
}

#[test]
fn no_plan_beats_the_lower_bound() {
    for seed in 0..600 {
        let Case { trace, machine, plan } = case(seed);
        let (timing, bound) =
            (simulate(&plan, &trace, &machine).unwrap(), lower_bound(&trace, &machine).unwrap());
        assert!(
            timing.compute_seconds - SLACK <= bound && bound <= timing.pass_seconds + SLACK,
            "seed {seed}"
        );
    }
}

#[test]
fn the_bound_counts_the_way_out_and_the_way_back() {
    let (mut trace, mut machine) = (Trace::default(), Machine::default());
    let (near, far) = (machine.add_tier("near", 20), machine.add_tier("far", 100));
    machine.add_link(Link::new(near, far, 2.0, 0.0));
    machine.add_link(Link::new(far, near, 5.0, 0.0));
    let tensors = [(); 5].map(|()| trace.add_tensor(Tensor::transient(10)));
    tensors.iter().for_each(|&tensor| trace.add_step(0.0, [(tensor, Access::Overwrite)]));
    tensors.iter().rev().for_each(|&tensor| trace.add_step(0.0, [(tensor, Access::Read)]));
    assert_eq!(lower_bound(&trace, &machine).unwrap(), 30.0 / 2.0 + 30.0 / 5.0);
}

#[test]
fn a_timeline_that_is_empty_or_endless_is_refused() {
    let Case { trace, machine, plan } = case(0);
    for passes in [0, usize::MAX] {
        let error = timeline(&plan, &trace, &machine, passes).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
    }
}

#[test]
fn a_cold_start_goes_through_a_tier_that_a_link_skips() {
    let (mut trace, mut machine) = (Trace::default(), Machine::default());
    for (name, bytes) in [("gpu", 10), ("host", 40), ("disk", 100)] {
        machine.add_tier(name, bytes);
    }
    for (from, to, rate) in [(1, 0, 100.0), (2, 1, 10.0), (2, 0, 1.0)] {
        machine.add_link(Link::new(from, to, rate, 0.0));
    }
    for _ in 0..4 {
        let tensor = trace.add_tensor(Tensor::persistent(10));
        trace.add_step(0.0, [(tensor, Access::Read)]);
    }
    let plan = CyclicPlanner::default().plan(&trace, &machine).unwrap();
    let timeline = timeline(&plan, &trace, &machine, 1).unwrap();
    assert_eq!(timeline.moves.iter().filter(|copy| (copy.from, copy.to) == (2, 1)).count(), 4);
    assert!(timeline.steps.iter().all(|step| 4.0 < step.start && step.start < step.end));
}
