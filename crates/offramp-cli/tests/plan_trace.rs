//! `offramp plan TRACE`.

use std::fs;
use std::process::{Command, Output};

use offramp::plan::{Link, Machine, Trace};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder with `trace.json`, and `machine.json` whose first tier holds a third of it.
fn inputs() -> TempDir {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (trace, mut machine) = (Trace::synthetic_training(20, 0), Machine::default());
    let (gpu, host) =
        (machine.add_tier("gpu", trace.peak_bytes() / 3), machine.add_tier("host", 1 << 30));
    machine.add_link(Link::new(host, gpu, 1e8, 0.0));
    machine.add_link(Link::new(gpu, host, 1e9, 0.0));
    fs::write(folder.path().join("trace.json"), trace.to_json()).unwrap();
    fs::write(folder.path().join("machine.json"), machine.to_json()).unwrap();
    folder
}

fn plan(folder: &TempDir, flags: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_offramp"));
    command.current_dir(folder).args(["plan", "trace.json", "--machine", "machine.json"]);
    command.args(flags.split_whitespace()).output().unwrap()
}

#[test]
fn a_trace_is_planned_summarised_and_written_out() {
    let folder = inputs();
    let output =
        plan(&folder, "--json --passes 2 --timeline t.json --report r.html --chrome-trace c.json");
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    let seconds = ["compute_seconds", "lower_bound_seconds", "pass_seconds"];
    assert!(seconds.map(|key| summary[key].as_f64().unwrap()).is_sorted(), "{summary}");
    assert_eq!(summary["limited_by"], "host to gpu");
    assert!(summary["tiers"][0]["peak_bytes"].as_u64() <= summary["tiers"][0]["bytes"].as_u64());
    let remedy = &summary["would_help"][0];
    assert!(remedy["speedup"].as_f64().unwrap() > 1.3, "{summary}");

    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    let timeline: Value = serde_json::from_str(&read("t.json")).unwrap();
    assert_eq!(timeline["steps"].as_array().unwrap().len(), 2 * 60);
    // The page names the tensors that move, and the first activation is needed last.
    assert!(read("r.html").contains("activation 0") && read("c.json").contains("backward 19"));
    let table = String::from_utf8(plan(&folder, "").stdout).unwrap();
    assert!(table.contains("limited by   host to gpu") && table.contains("would help"), "{table}");
}

#[test]
fn the_limit_is_the_link_that_steps_wait_for_and_not_the_busiest() {
    let folder = inputs();
    // The write-back of `early` holds `late` up for 1 s. Its load takes 10 s, behind `long`.
    let trace = json!({"version": 1,
        "tensors": [
            {"name": "early", "bytes": 1000, "persistent": false},
            {"name": "late", "bytes": 1001, "persistent": false},
        ],
        "steps": [
            {"seconds": 1, "reads": [], "writes": ["early"]},
            {"seconds": 1, "reads": [], "writes": ["late"]},
            {"name": "long", "seconds": 18, "reads": [], "writes": []},
            {"seconds": 0, "reads": ["early"], "writes": []},
        ],
    });
    let link = |from, to, rate| json!({"from": from, "to": to, "bytes_per_second": rate, "latency_seconds": 0});
    let machine = json!({"version": 1,
        "tiers": [{"name": "gpu", "bytes": 2000}, {"name": "host", "bytes": 9000}],
        "links": [link("host", "gpu", 100), link("gpu", "host", 1000)],
    });
    for (name, file) in [("trace.json", trace), ("machine.json", machine)] {
        fs::write(folder.path().join(name), file.to_string()).unwrap();
    }
    let table = String::from_utf8(plan(&folder, "").stdout).unwrap();
    assert!(table.contains("compute, with 5% waiting, most for gpu to host"), "{table}");
}

#[test]
fn a_failure_is_one_line_that_names_the_file_and_the_entry() {
    let folder = inputs();
    let failure = |flags| {
        let output = plan(&folder, flags);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{message}");
        assert_eq!(message.lines().count(), 1, "{message}");
        message
    };
    assert!(failure("--timeline missing/t.json").contains("cannot write missing/t.json"));
    assert!(failure("--timeline trace.json").contains("trace.json is an input"));
    let path = folder.path().join("trace.json");
    fs::write(&path, fs::read_to_string(&path).unwrap().replacen("batch", "input", 1)).unwrap();
    assert!(
        failure("").contains(r#"trace.json: step 0 ("forward 0") uses unknown tensor "batch""#)
    );
    fs::remove_file(folder.path().join("machine.json")).unwrap();
    assert!(failure("").contains("cannot read machine.json"));
}
