//! Each file that the command reads, past the limits that docs/reference/limits.md states.

#[allow(dead_code, reason = "these tests have a command of their own")]
mod common;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::thread;

use common::{document, failure, scratch, tiny_model};

const RUN: &str = "run . --budget 50% --tokens 1 --chat --prompt w1";
const INDEX: &str = "model.safetensors.index.json";

/// Each file, a command that reads it, and its limit as the refusal gives it.
const READERS: [(&str, &str, &str); 13] = [
    ("input", "topo --from input", "32 MiB"),
    ("input", "doctor --from input", "32 MiB"),
    ("input", "plan input --machine machine.json", "256 MiB"),
    ("machine.json", "plan input --machine machine.json", "256 MiB"),
    ("input", "catalog --catalog input", "16 MiB"),
    ("input", "kv replay input --capacity 1", "64 MiB"),
    ("config.json", "plan . --cpu M1", "1 MiB"),
    ("config.json", RUN, "1 MiB"),
    ("generation_config.json", RUN, "1 MiB"),
    ("tokenizer.json", RUN, "128 MiB"),
    ("tokenizer_config.json", RUN, "128 MiB"),
    ("chat_template.jinja", RUN, "128 MiB"),
    (INDEX, RUN, "95 MiB"),
];

fn offramp(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_offramp"));
    command.args(arguments.split(' ')).current_dir(folder);
    command.env_clear().env("CUDA_VISIBLE_DEVICES", "").env("HF_HUB_OFFLINE", "1");
    command
}

/// The message of a command for which `write` has made `file`, and whose other files are good.
fn refusal(file: &str, arguments: &str, write: impl Fn(&Path)) -> String {
    let model = tiny_model();
    let machine = r#"{"version": 1, "tiers": [{"name": "ram", "bytes": 1}], "links": []}"#;
    fs::write(model.path().join("machine.json"), machine).unwrap();
    if file == INDEX {
        fs::remove_file(model.path().join("model.safetensors")).unwrap();
    }
    write(&model.path().join(file));
    failure(&mut offramp(model.path(), arguments))
}

/// A terabyte that takes no disk space. A reader with no limit would run out of memory.
fn make_huge(path: &Path) {
    File::create(path).unwrap().set_len(1 << 40).unwrap();
}

#[test]
fn a_huge_file_is_refused_with_its_name_and_the_limit() {
    let token = ("token", "serve --bytes 1MiB --listen 127.0.0.1:0 --token-file token", "4 KiB");
    for (file, arguments, limit) in READERS.into_iter().chain([token]) {
        let message = refusal(file, arguments, make_huge);
        assert!(message.contains(file) && message.contains(limit), "{arguments}: {message}");
    }
}

#[test]
fn endless_standard_input_is_refused_with_the_limit() {
    for (arguments, limit) in [("topo --from -", "32 MiB"), ("kv replay - --capacity 1", "64 MiB")]
    {
        let endless = File::open("/dev/zero").unwrap();
        let message = failure(offramp(".".as_ref(), arguments).stdin(endless));
        assert!(message.contains(limit), "{arguments}: {message}");
    }
}

#[test]
fn nesting_without_end_is_refused_and_overflows_no_stack() {
    for (file, arguments, _) in READERS {
        let text = match file {
            "chat_template.jinja" => format!("{{{{ {}", "(".repeat(100_000)),
            _ => format!(r#"{{"numa_nodes": {}"#, "[".repeat(100_000)),
        };
        let message = refusal(file, arguments, |path| fs::write(path, &text).unwrap());
        assert!(message.contains(file), "{arguments}: {message}");
    }
}

#[test]
fn a_huge_profile_is_ignored_with_a_notice() {
    let model = tiny_model();
    make_huge(&model.path().join("profile.json"));
    let output =
        offramp(model.path(), RUN).env("OFFRAMP_PROFILE", "profile.json").output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && log.contains("limit of 1 MiB"), "{log}");
}

#[test]
fn a_huge_file_in_a_copy_of_sys_counts_as_unreadable() {
    let root = scratch();
    let setting = root.path().join("sys/kernel/mm/transparent_hugepage/enabled");
    fs::create_dir_all(setting.parent().unwrap()).unwrap();
    let mut file = File::create(setting).unwrap();
    file.write_all(b"always madvise [never]").unwrap();
    for (bytes, status) in [(16 << 20, "warning"), ((16 << 20) + 1, "unknown")] {
        file.set_len(bytes).unwrap();
        let report = document(&mut offramp(root.path(), "doctor --from ."));
        let mut findings = report["findings"].as_array().unwrap().iter();
        assert_eq!(findings.find(|it| it["check"] == "huge_pages").unwrap()["status"], status);
    }
}

#[test]
fn a_hub_that_answers_without_end_is_refused_with_the_limit() {
    let listing = r#"{"sha": "1", "siblings": [{"rfilename": "config.json"}, {"rfilename": "model.safetensors"}]}"#;
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", hub.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in hub.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            assert!(!request.concat().contains("Bearer"), "a token past its limit was sent");
            stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n").unwrap();
            match request[0].contains("api/models/listed") {
                true => stream.write_all(listing.as_bytes()).unwrap(),
                // It ends when the command hangs up.
                false => _ = io::copy(&mut io::repeat(b' '), &mut stream),
            }
        }
    });
    let home = scratch();
    fs::write(home.path().join("token"), "a".repeat(4097)).unwrap();
    for (model, limit) in [("unlisted", "limit of 10 MiB"), ("listed", "limit of 128 MiB")] {
        let mut run = offramp(home.path(), &format!("run {model} --prompt w1"));
        run.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &endpoint).env("HF_HOME", home.path());
        let output = run.output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && log.contains("limit of 4 KiB"), "{log}");
        assert!(log.lines().last().unwrap().contains(limit), "{log}");
    }
}
