//! `offramp estimate`, `catalog`, `calibrate`, and `plan` for a model.

#[allow(dead_code, reason = "these tests have a command of their own")]
mod common;

use std::fs;
use std::path::Path;
use std::process::Command;

use common::{document, failure, scratch, tiny_model};
use serde_json::{Value, json};

const PROFILE_V1: &str = include_str!("profile-v1.json");

/// The binary in `folder`, with its profile there. Arguments are separated by commas.
fn offramp(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_offramp"));
    command.args(arguments.split(", ")).current_dir(folder);
    command.env_clear().env("OFFRAMP_PROFILE", "profile.json").env("CUDA_VISIBLE_DEVICES", "");
    command
}

#[test]
fn an_overlay_changes_estimates_and_listings() {
    let folder = scratch();
    let estimate = |device: &str| {
        offramp(
            folder.path(),
            &format!("estimate, --device, {device}, --weight-bytes, 5GB, --layers, 32"),
        )
    };
    assert_eq!(document(&mut estimate("nvidia  geforce rtx4090"))["device"], "RTX 4090");
    assert!(failure(&mut estimate("RTX 4009")).contains("nearest are RTX 4090"));

    let notes = document(estimate("RTX 4009").args(["--memory", "4.3GB"]))["notes"].to_string();
    assert!(notes.contains("nearest are RTX 4090") && notes.contains("do not fit"), "{notes}");

    let device = json!({"name": "RTX 4009", "family": "nvidia-gddr", "bytes_per_second": 4e11});
    fs::write(
        folder.path().join("mine.json"),
        json!({"version": 1, "devices": [device]}).to_string(),
    )
    .unwrap();
    let speed =
        &document(estimate("RTX 4009").env("OFFRAMP_CATALOG", "mine.json"))["tokens_per_second"];
    assert!((50.0..80.0).contains(&speed.as_f64().unwrap()));
    let found = document(&mut offramp(folder.path(), "catalog, 4009, --catalog, mine.json"));
    assert_eq!(found["devices"][0]["bytes_per_second"]["basis"], "specified");
    assert!(failure(&mut offramp(folder.path(), "catalog, 4009")).contains("nearest"));
    let classes = document(&mut offramp(folder.path(), "catalog, --rigspark"));
    offramp::catalog::PerfDataset::parse(&classes.to_string()).unwrap();
}

#[test]
fn a_model_is_planned_for_a_named_machine_and_reported() {
    let model = tiny_model();
    let plan = |more: &str| {
        offramp(
            model.path(),
            &format!("plan, {more}, --gpu, 4090, --host-memory, 1GiB, --disk, sata"),
        )
    };
    let folder = document(&mut plan("., --budget, 50%, --gpu-link, 10MB/s, --report, plan.html"));
    assert_eq!(
        (&folder["limited_by"], &folder["resident"]),
        (&json!("host to gpu"), &json!(false))
    );
    assert!(folder["improvements"][0]["change"].as_str().unwrap().starts_with("a budget of"));
    assert!(fs::read_to_string(model.path().join("plan.html")).unwrap().contains("RTX 4090"));
    let bare = document(&mut plan("config.json, --bits, 16, --context, 10, --batch, 3"));
    assert_eq!(bare["weight_bytes"], folder["weight_bytes"]);
    assert_eq!((&bare["kv_bytes"], &bare["resident"]), (&json!(30 * 512), &json!(true)));

    let trace = r#"{"version": 1, "tensors": [{"name": "model_type", "bytes": 4096, "persistent": true}],
        "steps": [{"name": "s", "seconds": 0.5, "reads": ["model_type"], "writes": []}]}"#;
    fs::write(model.path().join("trace.json"), trace).unwrap();
    assert_eq!(document(&mut plan("trace.json"))["tiers"][0]["name"], "gpu");
    assert!(failure(&mut plan("., --timeline, ./config.json")).contains("overwritten"));
    assert!(failure(&mut plan("., --timeline, a, --report, ./a")).contains("two outputs"));
    assert!(failure(&mut plan("trace.json, --batch, 2")).contains("is a trace"));
    assert!(failure(&mut offramp(model.path(), "plan, ., --disk, 6Gb/s")).contains("bits"));
    assert!(
        failure(&mut offramp(model.path(), "plan, ., --gpu, M2 Ultra")).contains("give its size")
    );
    assert!(failure(&mut offramp(model.path(), "plan, absent.json")).contains("absent.json"));
}

#[test]
fn a_profile_is_used_here_and_ignored_elsewhere() {
    let model = tiny_model();
    let profile = document(&mut offramp(model.path(), "calibrate, --folder, ., --seconds, 0.2"));
    let machine = |expected_notice: &str| {
        let output = offramp(model.path(), "plan, ., --json").output().unwrap();
        let notice = String::from_utf8(output.stderr).unwrap();
        assert!(
            notice.contains(expected_notice) && notice.is_empty() == expected_notice.is_empty(),
            "{notice}"
        );
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["machine"].take()
    };
    let here = machine("");
    assert_eq!([&here["disk"]["basis"], &here["compute"]["basis"]], ["measured"; 2]);
    assert_eq!(here["disk"]["name"], profile["drives"][0]["name"]);

    assert_eq!(
        here["disk"]["bytes_per_second"],
        profile["drives"][0]["streaming"]["bytes_per_second"]
    );
    let long = document(&mut offramp(model.path(), "plan, ., --context, 2000"));
    assert!(
        long["prompt_is_floor"] == false
            && long["prompt_seconds"].as_f64() > long["seconds_per_token"].as_f64()
    );

    let run = "run, ., --budget, 50%, --prompt-ids, 1, --tokens, 1";
    assert_eq!(document(&mut offramp(model.path(), run))["calibrated"], true);

    let mut damaged = profile.clone();
    damaged["drives"][0]["link"]["inward"]["latency_seconds"] = json!(-1);
    for (text, notice) in [
        (PROFILE_V1.to_owned(), "is from other hardware"),
        (PROFILE_V1.replace("\"version\": 1", "\"version\": 2"), "its version is 2"),
        (damaged.to_string(), "out of range"),
        (PROFILE_V1[..100].to_owned(), "is ignored"),
    ] {
        fs::write(model.path().join("profile.json"), text).unwrap();
        assert_eq!(machine(notice)["disk"]["basis"], "specified");
    }
    assert_eq!(document(&mut offramp(model.path(), run))["calibrated"], false);
    assert!(
        failure(&mut offramp(model.path(), "calibrate, --output, config.json"))
            .contains("not a profile")
    );
    assert!(failure(&mut offramp(model.path(), "calibrate, --folder, absent")).contains("absent"));
}

#[test]
fn a_profile_is_written_back_the_same() {
    assert_eq!(offramp::calibration::Profile::from_json(PROFILE_V1).unwrap().to_json(), PROFILE_V1);
}
