//! Traces and machines of any shape. Few changes to their JSON would still parse.
#![no_main]

use offramp_plan::Access::{Overwrite, Read, Update};
use offramp_plan::{Link, Machine, Tensor, Trace};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut bytes = input.iter().map(|&byte| usize::from(byte));
    let mut below = |end: usize| bytes.next().unwrap_or(0) % end;
    let unit = 1u64 << below(52);

    let (mut machine, tiers) = (Machine::default(), 1 + below(4));
    for tier in 0..tiers {
        let units = (1 + below(256) as u64) << if tier + 1 == tiers { 3 } else { 0 };
        machine.add_tier(format!("tier {tier}"), units * unit);
    }
    for (from, to) in (0..tiers).flat_map(|from| (0..tiers).map(move |to| (from, to))) {
        let is_linked = from != to && (from.abs_diff(to) == 1) != (below(8) == 7);
        if is_linked {
            let rate = (1 + below(64)) as f64 * unit as f64;
            machine.add_link(Link::new(from, to, rate, below(4) as f64 / 8.0));
        }
    }

    let (mut trace, mut is_filled) = (Trace::default(), Vec::new());
    for _ in 0..=below(16) {
        let (size, is_persistent) = ((1 + below(64) as u64) * unit, below(2) == 0);
        let tensor = if is_persistent { Tensor::persistent(size) } else { Tensor::transient(size) };
        trace.add_tensor(if below(8) == 7 { tensor.homed_in(below(tiers)) } else { tensor });
        is_filled.push(is_persistent);
    }
    for _ in 0..below(32) {
        let mut tensors = Vec::from_iter((0..below(4)).map(|_| below(is_filled.len())));
        tensors.sort_unstable();
        tensors.dedup();
        let seconds = below(16) as f64 / 4.0;
        let accesses = tensors.into_iter().map(|tensor| {
            let access = [Read, Read, Update, Overwrite][below(4)];
            (
                tensor,
                if std::mem::replace(&mut is_filled[tensor], true) { access } else { Overwrite },
            )
        });
        trace.add_step(seconds, accesses);
    }
    offramp_fuzz::check_planning(&trace, &machine);
});
