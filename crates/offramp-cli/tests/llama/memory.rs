//! The size of the whole process, by the kernel's accounts.

use std::fs;

use offramp_testing::llama::{Kind, Model, Server};

use crate::rig::Way::{Alone, Exec};
use crate::rig::{LARGE_MIXTURE, LONG, Rig, SHORT, Way, complete, reply, request, stop};

const MIB: u64 = 1 << 20;
/// The library's code, threads and bookkeeping.
const MOST_EXTRA_BYTES: u64 = 32 * MIB;

/// The text of a short run, and the peak of the process's resident memory.
fn text_and_peak(rig: &Rig, way: Way, arguments: &str, prompt: &str) -> (String, u64) {
    let server = rig.serve(way, arguments);
    let found = (complete(&server, prompt), server.resident_bytes("VmHWM:"));
    stop(server);
    found
}

#[test]
#[ignore = "needs llama.cpp"]
fn the_process_holds_the_budget_in_place_of_the_weights() {
    let dense = Model { kind: Kind::Q8_0, hidden: 1024, feed_forward: 4096, ..Model::DENSE };
    for model in [dense, LARGE_MIXTURE] {
        let rig = Rig::new(model);
        let (wanted, resident) = text_and_peak(&rig, Alone, "", SHORT);
        let (text, peak) = text_and_peak(&rig, Exec("--budget 16MiB"), "", SHORT);
        assert_eq!(text, wanted);
        rig.assert_offloaded();
        let most = resident - model.weight_bytes() + 16 * MIB + MOST_EXTRA_BYTES;
        assert!(peak <= most, "{} MiB, over {} for {model:?}", peak / MIB, most / MIB);
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_memory_limit_bounds_the_peak_and_weights_get_what_the_context_leaves() {
    let (rig, prompt) = (Rig::new(LARGE_MIXTURE), LONG.repeat(4));
    // The larger context's keys and values take 60 MiB more. A small batch keeps its mask small.
    let (small, large) = ("-c 2048 -ub 64", "-c 32768 -ub 64");
    let (wanted, resident) = text_and_peak(&rig, Alone, large, &prompt);
    let limit = resident - rig.model.weight_bytes() / 2;
    let budgets = [small, large].map(|context| {
        let (text, peak) =
            text_and_peak(&rig, Exec(&format!("--memory {limit}")), context, &prompt);
        assert!(peak <= limit, "{} MiB, over {} with {context}", peak / MIB, limit / MIB);
        assert_eq!(text, wanted);
        rig.assert_offloaded();
        rig.stat("budget_bytes")
    });
    assert!(budgets[0] > budgets[1] + 40 * MIB, "{budgets:?}");
}

/// Resident KiB, threads, descriptors and mappings.
fn holdings(server: &Server) -> [usize; 4] {
    let entries = |name| fs::read_dir(server.accounts().join(name)).unwrap().count();
    let mappings = fs::read_to_string(server.accounts().join("maps")).unwrap().lines().count();
    [(server.resident_bytes("VmRSS:") >> 10) as usize, entries("task"), entries("fd"), mappings]
}

/// Runs `work` until allocators and caches have settled, and then for as long again.
#[track_caller]
pub(crate) fn assert_flat(server: &Server, times: usize, mut work: impl FnMut(usize)) {
    (0..times).for_each(&mut work);
    let before = holdings(server);
    (times..2 * times).for_each(&mut work);
    let after = holdings(server);
    // A connection may still be closing, and each of the server's threads may start an arena.
    let slack = [3 << 10, 1, 1, 12];
    let is_flat = (0..4).all(|index| after[index] <= before[index] + slack[index]);
    assert!(is_flat, "KiB, threads, descriptors and mappings grew from {before:?} to {after:?}");
}

#[test]
#[ignore = "needs llama.cpp"]
fn memory_stays_flat_over_many_requests() {
    let rig = Rig::new(Model { layers: 2, vocabulary: 515, ..Model::MIXTURE });
    let server = rig.serve(Exec("--strict --budget 30%"), "--cache-ram 0 -np 1");
    let first = complete(&server, LONG);
    // Each length of prompt is a graph of another shape.
    assert_flat(&server, 62, |turn| _ = reply(&server, &request(&LONG[..=turn * 37 % 62], 3)));
    assert_eq!(complete(&server, LONG), first);
    stop(server);
    rig.assert_offloaded();
}
