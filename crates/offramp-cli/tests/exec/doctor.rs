//! What `offramp doctor` says of the library and of the llama.cpp on PATH.

use std::process::Command;

use serde_json::{Value, json};

use crate::programs::REMEDY;
use crate::rig::{EMPTY_MAIN, LIBRARY, OFFRAMP, Rig, printed};

/// With only the rig's programs on PATH.
fn doctor(rig: &Rig) -> Command {
    let mut command = rig.command(OFFRAMP);
    command.arg("doctor").env("PATH", rig.path(""));
    command
}

/// Requires the findings of `check` to be these, each as its status and a part of its message or remedy.
#[track_caller]
fn assert_finds(command: &mut Command, check: &str, wanted: &[(&str, &str)]) {
    let report: Value = serde_json::from_str(&printed(command.arg("--json"))).unwrap();
    let all = report["findings"].as_array().unwrap();
    let found = Vec::from_iter(all.iter().filter(|finding| finding["check"] == check));
    assert_eq!(found.len(), wanted.len(), "{found:?}");
    for (finding, &(status, part)) in found.into_iter().zip(wanted) {
        assert!(finding["status"] == status && finding.to_string().contains(part), "{finding}");
        assert_eq!(finding["remedy"].is_null(), status == "ok");
    }
}

#[test]
fn it_names_the_library_and_having_no_llama_cpp_is_no_fault() {
    let rig = Rig::new();
    assert_finds(&mut doctor(&rig), "exec", &[("ok", LIBRARY)]);
    assert_finds(&mut doctor(&rig), "llama_cpp", &[("ok", "no llama.cpp")]);
}

#[test]
fn a_missing_library_is_an_error_only_beside_a_llama_cpp() {
    let rig = Rig::new();
    let alone = rig.install("bin/offramp");
    let doctor = || {
        let mut command = rig.command(&alone);
        command.arg("doctor").env("PATH", rig.path("")).env_remove("OFFRAMP_PRELOAD");
        command
    };
    assert_finds(&mut doctor(), "exec", &[("warning", "cargo xtask install")]);
    rig.compile("llama-cli", "", EMPTY_MAIN);
    assert_finds(&mut doctor(), "exec", &[("error", "cargo xtask install")]);
    assert_finds(&mut doctor(), "llama_cpp", &[("unknown", "without Offramp's library")]);
}

#[test]
fn it_passes_on_the_librarys_answer() {
    let rig = Rig::new();
    rig.compile("llama-server", "", EMPTY_MAIN);
    for (answer, wanted) in [
        (json!({"ggml": "/g.so", "version": "1.0", "problem": null}), ("ok", "ggml 1.0 in /g.so")),
        (
            json!({"ggml": "/g.so", "version": null, "problem": "Update it."}),
            ("error", "Update it."),
        ),
        (json!({"ggml": null, "version": null, "problem": null}), ("unknown", "no shared ggml")),
        (json!({"other": 1}), ("error", "other")),
    ] {
        assert_finds(doctor(&rig).env("ANSWER", answer.to_string()), "llama_cpp", &[wanted]);
    }
    let table = printed(doctor(&rig).env("ANSWER", "\x1b[2J"));
    assert!(table.contains("[2J") && !table.contains('\x1b'), "{table:?}");
}

#[test]
fn each_program_that_cannot_answer_has_its_own_cause() {
    let rig = Rig::new();
    rig.compile("llama-server", "-static", EMPTY_MAIN);
    rig.compile("libgone.so", "-shared -fPIC", "int gone(void) { return 0; }");
    rig.compile("llama-cli", "-L. -lgone", "int gone(void); int main(void) { return gone(); }");
    rig.script("llama", "exit 1");
    let wanted = [("error", REMEDY), ("error", "libgone.so"), ("unknown", "script")];
    assert_finds(&mut doctor(&rig), "llama_cpp", &wanted);
}
