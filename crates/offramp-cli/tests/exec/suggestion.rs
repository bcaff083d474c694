//! The line that `offramp run` prints for a GGUF file.

use std::fs;
use std::path::Path;

use crate::rig::{OFFRAMP, Rig, assert_refused, printed};

const MODEL: &str = "it's a $(model).gguf";

/// Pastes the line into a shell, and returns the budget, the memory, and what llama.cpp is run with.
fn follow_the_advice(options: &[&str]) -> Vec<String> {
    let rig = Rig::new();
    fs::write(rig.path(MODEL), "GGUF").unwrap();
    let show = r#"printf '%s\n' "$OFFRAMP_EXEC_BUDGET" "$OFFRAMP_EXEC_MEMORY" "${0##*/}" "$@""#;
    rig.script("llama-server", show);
    rig.script("llama-completion", show);

    let output = rig.command(OFFRAMP).args(["run", MODEL]).args(options).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    let line = &message[message.find("offramp exec").unwrap()..];
    let folders = [&rig.path(""), Path::new(OFFRAMP).parent().unwrap()];
    let mut shell = rig.command("/bin/sh");
    shell.args(["-c", line]).env("PATH", std::env::join_paths(folders).unwrap());
    printed(&mut shell).lines().map(String::from).collect()
}

#[test]
fn without_a_prompt_it_starts_the_server_with_the_same_limits() {
    assert_eq!(follow_the_advice(&[]), ["", "", "llama-server", "-m", MODEL, "-c", "4096"]);
    assert_eq!(
        follow_the_advice(&["--budget", "1234567", "--memory", "1.5GiB", "--threads", "3"]),
        ["1234567", "1610612736", "llama-server", "-m", MODEL, "-c", "4096", "-t", "3"]
    );
}

#[test]
fn a_prompt_is_carried_over_as_text() {
    let start = ["25%", "", "llama-completion", "-m", MODEL, "-c", "4105", "-n", "9"];
    for (given, carried) in [
        (&["--prompt", "`a` \"b\"; c\\n\nd"][..], &["-p", r#"`a` "b"; c\\n\nd"#, "-no-cnv"][..]),
        (&["--prompt-file", "a b", "--chat"], &["-f", "a b", "-cnv", "-st"]),
        (&["--prompt", "-", "--system", "*"], &["-f", "/dev/stdin", "-cnv", "-st", "-sys", "*"]),
    ] {
        let options = [&["--budget", "25%", "--tokens", "9"], given].concat();
        assert_eq!(follow_the_advice(&options), [&start, carried].concat());
    }
}

#[test]
fn a_gguf_file_that_is_not_there_is_not_looked_for_on_the_hub() {
    let rig = Rig::new();
    let mut run = rig.command(OFFRAMP);
    run.args(["run", "gone.gguf"]).env("HF_HUB_OFFLINE", "1");
    assert_refused(&mut run, &["there is no gone.gguf"]);
}
