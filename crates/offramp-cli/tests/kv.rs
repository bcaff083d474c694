//! `offramp kv replay`, `offramp run --kv-cache`, and Valkey as `--remote`.

mod common;

use std::fs;
use std::path::Path;
use std::process::Command;

use common::{document, failure, run, scratch, tiny_model};
use offramp_testing::valkey::{Server, free_port};
use serde_json::{Value, json};

fn replay(folder: &Path, lines: &str, capacities: &str) -> Command {
    fs::write(folder.join("trace"), lines).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_offramp"));
    command.args(["kv", "replay", "trace", "--capacity", capacities]).current_dir(folder);
    command
}

/// A run on a prompt of `tokens`, of which the first 40 are always the same.
fn prompt(model: &Path, tokens: u32) -> Command {
    let ids: Vec<_> = (0..tokens).map(|at| if at < 40 { at } else { tokens }.to_string()).collect();
    let mut command = run();
    command.arg(model).args(["--tokens", "6", "--ignore-eos", "--prompt-ids", &ids.join(",")]);
    command.env("XDG_CACHE_HOME", model);
    command
}

/// How many tokens were skipped, after checking the result against a run with no cache.
fn skipped(model: &Path, tokens: u32, place: &str) -> Value {
    let cached = document(prompt(model, tokens).args(["--kv-cache", place, "--budget", "50%"]));
    assert_eq!(cached["tokens"], document(&mut prompt(model, tokens))["tokens"]);
    cached["cached_prompt_tokens"].clone()
}

fn check_sharing(place: &str) {
    let model = tiny_model();
    assert_eq!([48, 48, 60, 5].map(|tokens| skipped(model.path(), tokens, place)), [0, 47, 32, 0]);
    assert_eq!(skipped(tiny_model().path(), 48, place), 47, "a copy is the same model");

    let weights = model.path().join("model.safetensors");
    let mut bytes = fs::read(&weights).unwrap();
    let middle = bytes.len() / 4 * 2;
    bytes[middle] ^= 1;
    fs::write(&weights, bytes).unwrap();
    assert_eq!(skipped(model.path(), 48, place), 0, "one other bit is another model");
}

#[test]
fn a_replay_compares_each_capacity_with_lru_and_the_optimum() {
    let (folder, lines) =
        (scratch(), "{\"hash_ids\": [1, 2]}\r\n\r\n{\"hash_ids\": [3, 4]}\r\n".repeat(2));
    let report = document(&mut replay(folder.path(), &lines, "4, 2"));
    assert_eq!(report["hits_by_request"], json!([0, 0, 2, 2]));
    let small = &report["capacities"][1];
    assert_eq!([&small["lru_hit_ratio"], &small["optimal_hit_ratio"]], [0.0, 0.25]);
    let table = replay(folder.path(), &lines, "4").output().unwrap().stdout;
    assert!(table.ends_with(b"         4     50.0%     50.0%     50.0%\n"));
    assert!(
        failure(&mut replay(folder.path(), &(lines + "{"), "4"))
            .starts_with("error: trace: line 7: ")
    );
}

#[test]
fn a_second_process_skips_the_prefix_in_a_folder() {
    check_sharing(scratch().path().join("new/folder").to_str().unwrap());
}

#[test]
fn an_unreachable_server_is_one_warning_and_a_bad_url_an_error_without_the_password() {
    let model = tiny_model();
    let wanted = document(&mut prompt(model.path(), 48))["tokens"].to_string();
    let url = format!("redis://:hunter2@127.0.0.1:{}", free_port());
    for flag in ["--kv-cache", "--remote"] {
        let with = |url: &str| {
            let mut command = prompt(model.path(), 48);
            command.args(["--budget", "25%", flag, url]);
            command
        };
        let output = with(&url).output().unwrap();
        let [tokens, log] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert_eq!(format!("[{}]", tokens.trim().replace(' ', ",")), wanted, "{log}");
        assert!(log.matches("warning").count() == 1 && !log.contains("hunter2"), "{log}");
        for url in [
            "redis://:hunter2@:1",
            "redsi://:hunter2@127.0.0.1",
            "redis:/:hunter2@127.0.0.1",
            "default:hunter2@127.0.0.1:1",
        ] {
            assert!(!failure(&mut with(url)).contains("hunter2"));
        }
    }
}

mod valkey {
    use super::*;

    #[test]
    #[ignore = "needs a Valkey server"]
    fn a_second_process_skips_the_prefix_in_a_cluster() {
        let servers = Server::cluster();
        check_sharing(&servers[1].url());
    }

    #[test]
    #[ignore = "needs a Valkey server"]
    fn weights_stream_from_a_server_that_is_left_empty() {
        let (server, model) = (Server::start(&[]), tiny_model());
        server.ask::<()>("ACL SETUSER reader on >secret ~* +@all");
        let url = server.url().replace("//", "//reader@");
        let mut command = prompt(model.path(), 5);
        command
            .args(["--budget", "25%", "--remote", &url])
            .env("OFFRAMP_VALKEY_PASSWORD", "secret");
        let report = document(&mut command);
        assert_eq!(report["tokens"], document(&mut prompt(model.path(), 5))["tokens"]);
        assert_eq!(report["runtime"]["tiers"][1]["lost"], Value::Null);
        let links = report["runtime"]["links"].as_array().unwrap();
        assert!(links.iter().any(|link| link["from"] == 1 && link["bytes"].as_u64() > Some(0)));
        assert_eq!(server.ask::<u64>("DBSIZE"), 0);
    }
}
