//! What a report hands to other programs, against its golden file.

use offramp_forecast::report::Report;
use offramp_plan::{Access, CyclicPlanner, Link, Machine, Planner, Tensor, Trace};

#[test]
fn a_chrome_trace_is_written_as_its_golden_file() {
    let (mut trace, mut machine) = (Trace::default(), Machine::default());
    let (gpu, host) = (machine.add_tier("gpu", 1000), machine.add_tier("host", 2000));
    machine.add_link(Link::new(host, gpu, 4000.0, 0.0));
    let tensor = trace.add_named_tensor("weight", Tensor::persistent(1000));
    trace.add_named_step("forward", 0.5, [(tensor, Access::Read)]);
    let plan = CyclicPlanner::default().plan(&trace, &machine).unwrap();
    let timeline = offramp_plan::timeline(&plan, &trace, &machine, 1).unwrap();
    let written = Report::new("run", &trace, &machine, &timeline).unwrap().chrome_trace();
    let parse = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    assert_eq!(parse(&written), parse(include_str!("golden/chrome-trace.json")), "{written}");
}
