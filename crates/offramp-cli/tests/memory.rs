//! `offramp run --memory`, and what a run says of the process's memory.

#[allow(dead_code, reason = "these tests have a model of their own")]
mod common;

use std::fs::{self, File};
use std::process::Command;

use common::{document, failure, run, tiny_model};
use offramp::candle::{Config, write_synthetic};
use serde_json::{Value, json};
use tempfile::TempDir;

const PROMPT_TOKENS: usize = 300;

/// Its keys and values take 64 KiB a token, and little compute.
fn model() -> TempDir {
    let folder = tiny_model();
    let config = json!({
        "model_type": "llama", "vocab_size": 200, "hidden_size": 32, "intermediate_size": 64,
        "num_hidden_layers": 16, "num_attention_heads": 8, "head_dim": 64, "max_position_embeddings": 16384,
    });
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let weights = File::create(folder.path().join("model.safetensors")).unwrap();
    write_synthetic(&Config::from_json(&config.to_string()).unwrap(), "BF16", 1, weights).unwrap();
    let words = (0..PROMPT_TOKENS).map(|index| format!("w{} ", index * index % 200));
    fs::write(folder.path().join("prompt"), String::from_iter(words)).unwrap();
    folder
}

fn on(model: &TempDir, options: &str) -> Command {
    let mut command = run();
    command.current_dir(model).env("TMPDIR", model.path()).env("XDG_CACHE_HOME", model.path());
    command.args(format!(". --prompt-file prompt --tokens 3 --ignore-eos {options}").split(' '));
    command
}

fn smallest(model: &TempDir, options: &str) -> u64 {
    let message = failure(&mut on(model, &format!("{options} --memory 1MiB")));
    assert!(message.contains("the smallest that works is"), "{message}");
    message.rsplit(' ').nth(1).unwrap().parse().unwrap()
}

fn number(report: &Value, name: &str) -> u64 {
    report[name].as_u64().unwrap()
}

#[test]
fn a_refusal_names_a_limit_that_holds_and_changes_no_token() {
    let model = model();
    let resident = document(&mut on(&model, "--budget 100%"));
    assert!(number(&resident, "peak_resident_bytes") > number(&resident, "kv_bytes"));
    let cached = "--kv-cache blocks --report page.html";
    for (options, restored) in [("--threads 5", 0), ("--budget 50%", 0), (cached, 0), (cached, 288)]
    {
        let limit = smallest(&model, options);
        let report = document(&mut on(&model, &format!("{options} --memory {limit}")));
        assert_eq!(report["tokens"], resident["tokens"], "{options}");
        assert!(number(&report, "peak_resident_bytes") <= limit, "{options}: {report}");
        assert!(number(&report, "kv_budget_bytes") < number(&report, "kv_bytes") / 4);
        assert_eq!(number(&report, "cached_prompt_tokens"), restored);
        if options.contains("50%") {
            assert_eq!(
                number(&report, "budget_bytes"),
                number(&report, "weight_bytes") / 2 / 4096 * 4096
            );
        }
        let less = format!("{options} --memory {}", limit - (3 << 20));
        assert!(failure(&mut on(&model, &less)).contains("too small"));
    }
    assert!(fs::read_to_string(model.path().join("page.html")).unwrap().contains("Token 3"));
}

#[test]
fn the_table_has_the_peak_and_says_where_keys_and_values_are() {
    let model = model();
    let tight = format!("--memory {}", smallest(&model, "--threads 1") + (1 << 20));
    for (options, place) in [
        ("--budget 1GB", "on top of the budget"),
        ("--memory 1GB", "of their own"),
        (&tight, "of RAM and on disk"),
    ] {
        let log = String::from_utf8(on(&model, options).output().unwrap().stderr).unwrap();
        assert!(log.contains("for the whole process") && log.contains(place), "{log}");
        assert_eq!(log.contains("from KV spill"), options == tight, "{log}");
    }
}

#[test]
fn a_full_disk_ends_the_run_with_its_cause() {
    let model = model();
    let limit = smallest(&model, "--threads 1");
    let mut shell = Command::new("sh");
    shell.current_dir(&model).env("TMPDIR", model.path());
    shell.args(["-c", r#"ulimit -f 1024; exec "$0" "$@""#, env!("CARGO_BIN_EXE_offramp")]);
    let options = format!("run . --prompt-file prompt --threads 1 --memory {}", limit + (1 << 20));
    let output = shell.args(options.split(' ')).output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && log.contains("keys and values\""), "{log}");
}

#[test]
fn a_default_budget_spills_a_sequence_that_could_outgrow_the_free_memory() {
    let model = model();
    let mut shell = Command::new("sh");
    shell.current_dir(&model).env("TMPDIR", model.path());
    shell.args(["-c", r#"ulimit -d 400000; exec "$0" "$@""#, env!("CARGO_BIN_EXE_offramp")]);
    let first = document(&mut on(&model, "--threads 1"))["tokens"][0].clone();
    fs::write(
        model.path().join("generation_config.json"),
        json!({"eos_token_id": first}).to_string(),
    )
    .unwrap();
    let report =
        document(shell.args("run . --prompt-file prompt --threads 1 --tokens 10000".split(' ')));
    assert_eq!(report["tokens"], json!([first]));
    assert!(number(&report, "kv_budget_bytes") + number(&report, "budget_bytes") < 300 << 20);
}
