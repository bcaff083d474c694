//! The official OpenAI client against `llama-server`, and llama-cpp-python under `exec`.

use std::env;
use std::ffi::OsStr;
use std::process::Command;

use offramp_testing::llama::{Kind, Model};
use serde_json::Value;

use crate::rig::Way::{Alone, Exec};
use crate::rig::{LONG, Rig, Way, own_lines, stop, succeed};

fn python(rig: &Rig, way: Way, script: &str) -> Command {
    let python = env::var_os("OFFRAMP_LLAMA_PYTHON").expect("$OFFRAMP_LLAMA_PYTHON");
    let mut command = rig.launch(way, python);
    command.args(["-c", script]);
    command
}

/// Runs a script, which prints one JSON document.
#[track_caller]
fn run(rig: &Rig, way: Way, script: &str, arguments: &[&OsStr]) -> Value {
    serde_json::from_slice(&succeed(python(rig, way, script).args(arguments)).stdout).unwrap()
}

#[test]
#[ignore = "needs llama.cpp and Python"]
fn the_openai_client_gets_the_same_replies_in_parallel_and_after_cancelling_one() {
    // Timing chooses which requests share a batch. In float32 that is too little to change a token.
    let rig = Rig::new(Model { kind: Kind::F32, layers: 2, vocabulary: 515, ..Model::MIXTURE });
    let [alone, under] = [Alone, Exec("--strict --budget 30%")].map(|way| {
        let server = rig.serve(way, "-np 4 -c 32768 -ctk f32 -ctv f32 -fa off");
        let replies = run(&rig, Alone, include_str!("openai_client.py"), &[server.url().as_ref()]);
        stop(server);
        replies
    });
    assert!(alone["parallel"][0] != alone["parallel"][1], "{alone}");
    assert_eq!(under, alone);
    rig.assert_offloaded();
}

/// Python loads ggml late, and does not make its symbols global.
#[test]
#[ignore = "needs llama-cpp-python"]
fn llama_cpp_python_gives_the_same_logits_each_time_it_loads_a_model() {
    // It has no switch for repacking, which leaves float32 alone.
    for model in [Model::DENSE, Model::MIXTURE] {
        let rig = Rig::new(Model { kind: Kind::F32, layers: 2, ..model });
        let [alone, under] = [Alone, Exec("--strict --budget 25%")].map(|way| {
            run(&rig, way, include_str!("bindings.py"), &[rig.file.as_ref(), LONG.as_ref()])
        });
        assert!(alone[0]["tokens"][7].is_u64() && alone[0] == alone[1], "{alone}");
        assert_eq!(under, alone);
        rig.assert_offloaded();
    }
}

/// Unless it is verbose, it points standard error at `/dev/null` while it loads a model.
#[test]
#[ignore = "needs llama-cpp-python"]
fn a_refusal_is_heard_through_llama_cpp_python() {
    let rig = Rig::new(Model { layers: 2, ..Model::DENSE });
    let mut command = python(&rig, Exec("--memory 32MiB"), include_str!("bindings.py"));
    let output = command.arg(&rig.file).arg(LONG).output().unwrap();
    let names_the_option = own_lines(&output.stderr).iter().any(|line| line.contains("--memory"));
    assert!(output.status.code() == Some(1) && names_the_option, "{output:?}");
}

/// Closing any descriptor of a file releases the process's locks on it, on which SQLite relies.
#[test]
#[ignore = "needs llama-cpp-python"]
fn the_programs_own_mappings_keep_their_locks_and_are_no_models() {
    let rig = Rig::new(Model { layers: 2, ..Model::DENSE });
    let found =
        run(&rig, Exec("--budget 25%"), include_str!("own_mappings.py"), &[rig.file.as_ref()]);
    assert_eq!(found, serde_json::json!({"locked": true, "starts": ["rows", "GGUF", "GGUF"]}));
    assert!(rig.stat("weight_bytes") < rig.file.metadata().unwrap().len());
    rig.assert_offloaded();
}
