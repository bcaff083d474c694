//! `offramp experts replay`, and `offramp plan` for a mixture of experts.

#[allow(dead_code, reason = "these tests have a command of their own")]
mod common;

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use common::{document, failure, scratch, tiny_model};
use offramp_testing::gguf::Gguf;
use serde_json::json;

const TOKEN: &str = "{\"experts\": [[70, 3], [3, 9]]}\r\n";

fn offramp(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_offramp"));
    command.args(arguments.split_whitespace()).current_dir(folder);
    command.env_clear().env("CUDA_VISIBLE_DEVICES", "").env("HF_HUB_OFFLINE", "1");
    command
}

fn text(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}

#[test]
fn a_replay_gives_the_hits_of_each_token() {
    let folder = scratch();
    let path = folder.path().join("trace");
    fs::write(&path, format!("\u{feff}{}", TOKEN.repeat(4))).unwrap();
    let replay = |arguments| offramp(folder.path(), &format!("experts replay {arguments}"));
    let report = document(&mut replay("trace --capacity 4"));
    assert_eq!(
        (&report["hits_by_token"], &report["hit_rate"]),
        (&json!([0, 4, 4, 4]), &json!(0.75))
    );
    assert_eq!(document(replay("- --capacity 4").stdin(File::open(&path).unwrap())), report);
    assert_eq!(document(&mut replay("trace --capacity 2"))["hits_by_token"], json!([0, 0, 0, 0]));
    let table = text(&mut replay("trace --capacity 4"));
    assert!(table.contains("75.0%") && table.contains("1.0 a token, of 4.0"), "{table}");

    assert!(failure(&mut replay("trace --capacity 1")).ends_with("the least is 2"));
    assert!(failure(&mut replay("absent --capacity 4")).contains("cannot read absent"));
    for (bytes, cause) in
        [(&b"\x1f\x8b\x08"[..], "decompress"), (b"\n{}", "trace: line 2: missing")]
    {
        fs::write(&path, bytes).unwrap();
        assert!(failure(&mut replay("trace --capacity 4")).contains(cause));
    }
}

#[test]
fn a_plan_shows_the_hit_rate_of_a_typical_router_or_of_a_trace() {
    let model = tiny_model();
    // Each expert is in several tensors, as in real files.
    let mut file = Gguf::mixture();
    for name in ["0.ffn_gate", "0.ffn_down", "1.ffn_down"] {
        file = file.tensor(&format!("blk.{name}_exps.weight"), &[512, 512, 4], Gguf::F16, 2 << 20);
    }
    file.save(model.path().join("m.gguf"));
    fs::write(model.path().join("trace"), "{\"experts\": [[2], [0]]}\n".repeat(16)).unwrap();
    let plan = |arguments| {
        let machine = "--gpu 4090 --host-memory 1GiB --disk sata --budget 60%";
        offramp(model.path(), &format!("plan {arguments} {machine}"))
    };
    let typical = &document(&mut plan("m.gguf"))["experts"];
    assert!(typical["count"] == 8 && typical["from_trace"] == false, "{typical}");
    assert!((0.3..0.95).contains(&typical["hit_rate"].as_f64().unwrap()), "{typical}");
    let table = text(&mut plan("m.gguf --expert-trace trace"));
    assert!(table.contains("of 8 stay in GPU, for a hit rate of 100.0%"), "{table}");

    assert!(failure(&mut plan(". --expert-trace trace")).ends_with("the model has none"));
    let overwriting = failure(&mut plan("m.gguf --expert-trace trace --report trace"));
    assert!(overwriting.contains("is an input"), "{overwriting}");
}
