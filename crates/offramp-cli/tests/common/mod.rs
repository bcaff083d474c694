//! A tiny model with a tokenizer, and the binary.

use std::fs::{self, File};
use std::process::Command;

use offramp::candle::{Config, write_synthetic};
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Its words are `w0` to `w199`.
pub(crate) fn tiny_model() -> TempDir {
    let folder = scratch();
    let config = json!({
        "model_type": "llama", "vocab_size": 200, "hidden_size": 64, "intermediate_size": 128,
        "num_hidden_layers": 2, "num_attention_heads": 4,
    });
    let vocabulary: serde_json::Map<_, _> =
        (0..200).map(|id| (format!("w{id}"), id.into())).collect();
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"},
        "truncation": {"max_length": 1, "strategy": "LongestFirst", "stride": 0},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"},
    });
    let settings = json!({"chat_template": "w7 {{ messages[0].content }}{% if add_generation_prompt %} w8{% endif %}"});
    for (name, json) in [
        ("config.json", &config),
        ("tokenizer.json", &tokenizer),
        ("tokenizer_config.json", &settings),
    ] {
        fs::write(folder.path().join(name), serde_json::to_string_pretty(json).unwrap()).unwrap();
    }
    let weights = File::create(folder.path().join("model.safetensors")).unwrap();
    write_synthetic(&Config::from_json(&config.to_string()).unwrap(), "BF16", 1, weights).unwrap();
    folder
}

/// `offramp run`, with no way to reach a hub.
pub(crate) fn run() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_offramp"));
    command
        .arg("run")
        .env_clear()
        .env("HF_HUB_OFFLINE", "1")
        .env("HF_HOME", env!("CARGO_TARGET_TMPDIR"));
    command
}

#[track_caller]
pub(crate) fn document(command: &mut Command) -> Value {
    let output = command.arg("--json").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The one message of a run that fails with exit code 1.
#[track_caller]
pub(crate) fn failure(command: &mut Command) -> String {
    let output = command.arg("--json").output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    let lines: Vec<_> = log.lines().filter(|line| !line.starts_with("Downloading")).collect();
    assert!(
        output.status.code() == Some(1) && output.stdout.is_empty() && lines.len() == 1,
        "{log}"
    );
    lines[0].to_owned()
}
