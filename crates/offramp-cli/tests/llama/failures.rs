//! What cannot work ends with a message that names the cause or the remedy.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;

use offramp_testing::llama::Model;

use crate::rig::Way::{Alone, Exec};
use crate::rig::{LONG, Rig, SHORT, complete, own_lines, request, succeed};

const GENERATE: &str = "-p Lamp -n 4 -no-cnv --ignore-eos";

/// The one message of a run that ends with 1 before it has generated anything.
#[track_caller]
fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let (log, mut lines) = (String::from_utf8_lossy(&output.stderr), own_lines(&output.stderr));
    assert!(output.status.code() == Some(1) && lines.len() == 1, "{}\n{log}", output.status);
    assert!(!String::from_utf8_lossy(&output.stdout).contains("Lamp"), "{log}");
    lines.remove(0)
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_budget_that_is_too_small_is_refused() {
    for model in [Model::DENSE, Model::MIXTURE] {
        let rig = Rig::new(model);
        let mut command = rig.llama(Exec("--quiet --budget 8KiB"), "llama-completion", GENERATE);
        let message = refusal(&mut command);
        assert!(message.contains("budget"), "{message}");
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_memory_limit_that_the_context_fills_names_its_option() {
    let rig = Rig::new(Model::DENSE);
    let run = |context| {
        let arguments = format!("{GENERATE} -c {context}");
        rig.llama(Exec("--quiet --memory 400MiB"), "llama-completion", &arguments)
    };
    // Keys and values take 4 KiB a token.
    let message = refusal(&mut run(131_072));
    assert!(message.contains("-c"), "{message}");
    succeed(&mut run(512));
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_load_mode_other_than_mmap_is_refused() {
    let rig = Rig::new(Model::DENSE);
    let help = succeed(&mut rig.llama(Alone, "llama-completion", "--help")).stdout;
    let modes = match String::from_utf8_lossy(&help).contains("--load-mode") {
        true => ["--load-mode none", "--load-mode dio"],
        false => ["--no-mmap", "--direct-io"],
    };
    for mode in modes {
        let arguments = format!("{GENERATE} {mode}");
        let mut command = rig.llama(Exec("--quiet --budget 25%"), "llama-completion", &arguments);
        let message = refusal(&mut command);
        assert!(message.contains("mmap"), "{mode}: {message}");
    }
}

/// Damages the model's file between two requests, with and without the mapping readable.
#[track_caller]
fn assert_fails_by_name(damage: impl Fn(&File, u64)) {
    for (model, options) in
        [(Model::DENSE, "--budget 25%"), (Model::MIXTURE, "--strict --budget 25%")]
    {
        let rig = Rig::new(model);
        let mut server = rig.serve(Exec(&format!("--quiet {options}")), "");
        complete(&server, SHORT);
        let file = File::options().write(true).open(&rig.file).unwrap();
        damage(&file, file.metadata().unwrap().len());
        for prompt in [LONG, SHORT] {
            let reply = server.post("/completion", &request(prompt, 8));
            assert!(reply.is_err(), "{options}: {reply:?}");
        }
        let (status, log) = (server.terminate(), server.log());
        assert!(status.code().is_some(), "{options}: {status}\n{log}");
        assert!(own_lines(&log).iter().any(|line| line.contains("model.gguf")), "{log}");
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_file_that_changes_fails_the_token() {
    assert_fails_by_name(|file, bytes| file.write_all_at(&[0; 4096], bytes / 2).unwrap());
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_file_that_is_cut_short_fails_the_token() {
    assert_fails_by_name(|file, bytes| file.set_len(bytes / 2).unwrap());
}
