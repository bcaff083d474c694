//! How good the plans are, by the simulator, and what is refused.

use offramp_plan::{
    Access, CyclicPlanner, ErrorKind, Link, Machine, Planner, Simulation, Tensor, Trace, check,
    simulate,
};

const MB: u64 = 1_000_000;
const RATE: f64 = 1e9;

fn chain(tier_bytes: &[u64]) -> Machine {
    let mut machine = Machine::default();
    for &bytes in tier_bytes.iter().chain(&[u64::MAX]) {
        let tier = machine.add_tier("tier", bytes);
        if tier > 0 {
            machine.add_link(Link::new(tier, tier - 1, RATE, 0.0));
            machine.add_link(Link::new(tier - 1, tier, RATE, 0.0));
        }
    }
    machine
}

/// 400 MB in tensors of uneven sizes, each used once, computed on at `bytes_per_second`.
fn layers(access: Access, bytes_per_second: f64) -> Trace {
    let mut trace = Trace::default();
    for bytes in [MB / 2, MB / 4, MB / 4, MB, 3 * MB / 2, 3 * MB / 2].repeat(80) {
        let tensor = trace.add_tensor(Tensor::persistent(bytes));
        trace.add_step(bytes as f64 / bytes_per_second, [(tensor, access)]);
    }
    trace
}

fn run(trace: &Trace, machine: &Machine) -> Simulation {
    let plan = CyclicPlanner::default().plan(trace, machine).unwrap();
    check(&plan, trace, machine).unwrap();
    simulate(&plan, trace, machine).unwrap()
}

#[test]
fn a_slow_link_never_idles_and_carries_little_more_than_it_must() {
    for budget in [40 * MB, 100 * MB, 300 * MB] {
        let timing = run(&layers(Access::Read, 20.0 * RATE), &chain(&[budget]));
        assert!(timing.link_bytes[0] <= 400 * MB - budget + 11 * MB, "{timing:?}");
        assert!(timing.pass_seconds <= 1.01 * timing.link_seconds[0], "{timing:?}");
        assert_eq!(timing.link_bytes[1], 0, "clean data is never written back");
    }
}

#[test]
fn transfers_hide_behind_compute_that_takes_as_long() {
    for (access, budget) in [(Access::Read, 100), (Access::Read, 300), (Access::Update, 100)] {
        let streamed_share = (411 - budget) as f64 / 400.0;
        let timing = run(&layers(access, RATE / streamed_share), &chain(&[budget * MB]));
        assert!(timing.pass_seconds <= 1.02 * timing.compute_seconds, "{timing:?}");
    }
}

#[test]
fn overwritten_data_is_never_loaded_and_what_fits_never_moves() {
    let timing = run(&layers(Access::Overwrite, RATE), &chain(&[100 * MB]));
    assert!(timing.link_bytes[0] == 0 && timing.link_bytes[1] >= 300 * MB, "{timing:?}");
    assert_eq!(run(&layers(Access::Update, RATE), &chain(&[400 * MB])).link_bytes, [0, 0]);
}

#[test]
fn a_middle_tier_spares_the_last() {
    let timing = run(&layers(Access::Read, 20.0 * RATE), &chain(&[100 * MB, 200 * MB]));
    assert!(timing.link_bytes[2] <= 122 * MB, "{timing:?}");
    assert!(timing.pass_seconds <= 1.01 * timing.link_seconds[0], "{timing:?}");
}

#[test]
fn what_cannot_be_planned_is_refused_with_its_cause() {
    let refusal = |trace: &Trace, machine: &Machine| {
        CyclicPlanner::default().plan(trace, machine).unwrap_err()
    };
    let trace = layers(Access::Update, RATE);
    let error = refusal(&trace, &chain(&[MB]));
    assert!(
        error.kind() == ErrorKind::BudgetTooSmall && error.to_string().contains("1500000"),
        "{error}"
    );
    assert!(run(&trace, &chain(&[1_500_000])).pass_seconds > 0.0);

    let mut machine = Machine::default();
    let (near, far) = (machine.add_tier("near", 10 * MB), machine.add_tier("far", 400 * MB));
    assert_eq!(refusal(&trace, &machine).kind(), ErrorKind::NoRoute);
    machine.add_link(Link::new(far, near, RATE, 0.0));
    assert_eq!(refusal(&trace, &machine).kind(), ErrorKind::NoRoute);

    for (seconds, tensor) in [(-1.0, 0), (f64::NAN, 0), (1.0, 9999)] {
        let mut trace = trace.clone();
        trace.add_step(seconds, [(tensor, Access::Read)]);
        let error = refusal(&trace, &machine);
        assert!(
            error.kind() == ErrorKind::InvalidData && error.to_string().contains("step 480"),
            "{error}"
        );
    }
}
