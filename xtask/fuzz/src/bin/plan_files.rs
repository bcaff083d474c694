//! A trace's JSON on the first line and a machine's after it, through to a timeline.
#![no_main]

use offramp_plan::{Machine, Trace};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    let (trace, machine) = text.split_once('\n').unwrap_or((&text, ""));
    let (Ok(trace), Ok(machine)) = (Trace::from_json(trace), Machine::from_json(machine)) else {
        return;
    };
    let tensors = |trace: &Trace| format!("{:?}", trace.tensors());
    let accesses =
        |trace: &Trace| Vec::from_iter(trace.steps().iter().map(|step| step.accesses.clone()));
    let saved = Trace::from_json(&trace.to_json()).unwrap();
    assert_eq!((tensors(&saved), accesses(&saved)), (tensors(&trace), accesses(&trace)));
    let saved = Machine::from_json(&machine.to_json()).unwrap();
    assert_eq!((saved.tiers(), saved.links().len()), (machine.tiers(), machine.links().len()));

    offramp_fuzz::check_planning(&trace, &machine);
});
