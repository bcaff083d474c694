//! The soak test notices each kind of defect that it is there to find.

use std::process::Command;

use serde_json::Value;

/// Why a short run with these options failed.
fn failure(options: &str) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_offramp-soak"))
        .args(["--json", "--seed=1", "--folder", env!("CARGO_TARGET_TMPDIR")])
        .args(options.split(' '))
        .output()
        .unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(!output.status.success() && report["passed"] == false, "{report}");
    report["failure"].as_str().unwrap().into()
}

#[test]
fn each_workload_notices_a_wrong_bit() {
    // Alone, only these have more than the budget holds.
    for (workload, name) in [("weights", "decoder"), ("optimizer", "optimizer"), ("kv", "KV cache")]
    {
        let failure = failure(&format!("--seconds=10 --sabotage=wrong-bit --only={workload}"));
        assert!(failure.starts_with(&format!("the {name} on")), "{failure}");
        assert!(failure.contains("wrong bytes in"), "{failure}");
    }
}

#[test]
fn a_transfer_that_never_ends_is_a_deadlock() {
    let failure = failure("--seconds=1 --sabotage=hang --patience=3 --only=optimizer");
    assert!(failure.starts_with("deadlock: waited on"), "{failure}");
    assert!(failure.contains("the optimizer"), "{failure}");
}

#[test]
fn what_is_left_behind_is_growth() {
    let failure = failure("--seconds=0 --sabotage=leak --only=leases");
    for measure in ["threads", "descriptors", "mappings", "heap_bytes", "resident_bytes"] {
        assert!(failure.contains(&format!("{measure} from")), "{failure}");
    }
}

#[test]
fn a_workload_that_makes_no_counted_transfer_still_ends() {
    let mut soak = Command::new(env!("CARGO_BIN_EXE_offramp-soak"));
    soak.args(["--seconds=1", "--only=tickets", "--folder", env!("CARGO_TARGET_TMPDIR")]);
    let output = soak.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
