//! A new `Planner`, the simplest that is safe: load a step's tensors, run it, write back, and
//! overlap nothing.

use offramp_plan::{
    Access, Action, CyclicPlanner, Dependency, Error, Link, Machine, Op, Place, Plan, Planner,
    Tensor, Trace, check, simulate,
};
use offramp_sched::Runtime;
use offramp_transfer::{HostEngine, HostStore};

#[derive(Debug)]
struct OneAtATime;

impl Planner for OneAtATime {
    fn plan(&self, trace: &Trace, machine: &Machine) -> Result<Plan, Error> {
        let mut filled = vec![0; machine.tiers().len()];
        let mut place = |tier: usize, bytes: u64| {
            filled[tier] += bytes;
            Place { tier, offset: filled[tier] - bytes }
        };
        let (tensors, last) = (trace.tensors(), machine.tiers().len() - 1);
        let homes: Vec<_> =
            tensors.iter().map(|tensor| place(tensor.home.unwrap_or(last), tensor.bytes)).collect();

        let mut actions = Vec::new();
        for step in trace.steps() {
            let (mut offsets, mut write_backs, mut offset) = (Vec::new(), Vec::new(), 0);
            for &(tensor, access) in &step.accesses {
                let (home, slot) = (homes[tensor], Place { tier: 0, offset });
                if access.reads() {
                    actions.push(Action::Move { tensor, from: home, to: slot });
                }
                if access.writes() {
                    write_backs.push(Action::Move { tensor, from: slot, to: home });
                }
                offsets.push(offset);
                offset += tensors[tensor].bytes;
            }
            actions.push(Action::Step { offsets });
            actions.extend(write_backs);
        }

        // Each op waits for the one before it, and the first for the last of the previous pass.
        let count = actions.len();
        let ops = actions.into_iter().enumerate().map(|(index, action)| {
            let before = Dependency { op: (index + count - 1) % count, previous_pass: index == 0 };
            Op::new(action, vec![before])
        });
        let between_passes = (tensors.iter().zip(homes))
            .map(|(tensor, home)| if tensor.persistent { vec![home] } else { Vec::new() });
        Ok(Plan::new(between_passes.collect(), ops.collect()))
    }
}

/// The checker and the simulator judge a planner with no hardware.
fn on_paper() -> Result<(), Error> {
    let (mut machine, mut trace) = (Machine::default(), Trace::default());
    let (ram, disk) = (machine.add_tier("ram", 100_000_000), machine.add_tier("disk", 1 << 40));
    machine.add_link(Link::new(disk, ram, 2e9, 0.0));
    for _ in 0..200 {
        let weight = trace.add_tensor(Tensor::persistent(2_000_000));
        trace.add_step(0.001, [(weight, Access::Read)]);
    }
    let seconds = |planner: &dyn Planner| {
        let plan = planner.plan(&trace, &machine)?;
        check(&plan, &trace, &machine)?;
        simulate(&plan, &trace, &machine).map(|simulation| simulation.pass_seconds)
    };
    let (ours, default) = (seconds(&OneAtATime)?, seconds(&CyclicPlanner::default())?);
    assert!((ours - 0.4).abs() < 1e-6, "0.2 s of compute and 0.2 s of loads add up");
    println!("a simulated pass takes {ours:.2} s, against {default:.2} s with the default planner");

    let mut hasty = OneAtATime.plan(&trace, &machine)?;
    hasty.ops[1].after.clear();
    assert!(check(&hasty, &trace, &machine).is_err(), "a step must wait for its load");
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    on_paper()?;

    let runtime = Runtime::builder(HostStore::new(256 << 10)?)
        .tier(HostStore::new(4 << 20)?, HostEngine::new()?)
        .planner(OneAtATime)
        .build();
    let mut counters = Vec::new();
    for index in 0..16 {
        let counter = runtime.create(format!("counter {index}"), 64 << 10)?;
        runtime.acquire([counter.overwrite()])?.bytes_mut(0).fill(index);
        counters.push(counter);
    }
    for _ in 0..5 {
        let pass = runtime.pass();
        for counter in &counters {
            pass.acquire([counter.update()])?.bytes_mut(0)[0] += 1;
        }
    }
    assert_eq!(runtime.stats().planned_passes, 4, "the first pass is recorded");
    for (index, counter) in (0..).zip(counters) {
        assert_eq!(runtime.acquire([counter.read()])?.bytes(0)[0], index + 5);
    }
    Ok(())
}
