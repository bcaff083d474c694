//! What the options become, and what is refused before the program starts.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};

use crate::rig::{EMPTY_MAIN, LIBRARY, Rig, assert_refused, printed, variables};

/// Each variable that is meant for the library or for llama.cpp.
fn settings(command: &mut Command) -> Vec<String> {
    let is_setting = |name: &str| name.starts_with("OFFRAMP_EXEC_") || name.starts_with("LLAMA_");
    let all = variables(command).into_iter().filter(|(name, _)| is_setting(name));
    all.map(|(name, value)| format!("{}={value}", name.trim_start_matches("OFFRAMP_EXEC_")))
        .collect()
}

#[test]
fn every_option_reaches_the_library_and_none_is_inherited() {
    let rig = Rig::new();
    fs::write(rig.path("secret"), "sesame").unwrap();
    // Nothing connects: only the real library would.
    let all = "--budget 12.5% --memory 2KiB --strict --quiet --stats s --report r --chrome-trace c \
        --save-routing e --io threads --numa-node none --nic mlx5_1 --remote rdma://127.0.0.1:7471 \
        --token-file secret --";
    let file = |variable: &str, name| format!("{variable}={}", rig.path(name).display());
    assert_eq!(
        settings(rig.exec(all).arg("env")),
        [
            "LLAMA_ARG_CACHE_RAM=0",
            "LLAMA_ARG_CTX_CHECKPOINTS=3",
            "LLAMA_ARG_LOAD_MODE=mmap",
            "BUDGET=12.5%",
            &file("CHROME_TRACE", "c"),
            "IO=threads",
            "MEMORY=2048",
            "NIC=mlx5_1",
            "NUMA_NODE=none",
            "QUIET=1",
            "REMOTE=rdma://127.0.0.1:7471",
            &file("REPORT", "r"),
            &file("SAVE_ROUTING", "e"),
            &file("STATS", "s"),
            "STRICT=1",
        ]
    );
    let outer = variables(rig.exec(all).arg("env"));
    assert_eq!(outer["OFFRAMP_TOKEN"], "sesame");
    let outer = outer.into_iter().filter(|(name, _)| name.starts_with("OFFRAMP_EXEC_"));
    assert_eq!(
        settings(rig.exec("--budget 1.5MB -- env").envs(outer)),
        ["LLAMA_ARG_LOAD_MODE=mmap", "BUDGET=1500000"]
    );
}

#[test]
fn the_users_own_settings_for_llama_cpp_stay() {
    let own = [("LLAMA_ARG_CACHE_RAM", "64"), ("LLAMA_ARG_LOAD_MODE", "dio")];
    assert_eq!(
        settings(Rig::new().exec("--memory 1 -- env").envs(own)),
        [
            "LLAMA_ARG_CACHE_RAM=64",
            "LLAMA_ARG_CTX_CHECKPOINTS=3",
            "LLAMA_ARG_LOAD_MODE=dio",
            "MEMORY=1"
        ]
    );
}

#[test]
fn a_bad_url_or_token_is_refused_before_anything_is_written() {
    let rig = Rig::new();
    fs::write(rig.path("blank"), "\n").unwrap();
    fs::write(rig.path("binary"), "a\0b").unwrap();
    fs::write(rig.path("secret"), "sesame").unwrap();
    for (options, cause) in [
        ("ftp://127.0.0.1 --token-file secret", "ftp://"),
        ("rdma://127.0.0.1:7471", "OFFRAMP_TOKEN"),
        ("rdma://127.0.0.1:7471 --token-file gone", "gone"),
        ("rdma://127.0.0.1:7471 --token-file blank", "empty"),
        ("rdma://127.0.0.1:7471 --token-file binary", "zero byte"),
    ] {
        assert_refused(&mut rig.exec(&format!("--stats s --remote {options} -- echo")), &[cause]);
        assert!(!rig.path("s").exists());
    }
}

#[test]
fn a_program_that_loads_no_model_leaves_stats_of_zero_and_no_other_file() {
    let rig = Rig::new();
    fs::write(rig.path("real"), "from an earlier run").unwrap();
    symlink("real", rig.path("link")).unwrap();
    let named = printed(&mut rig.exec("--stats link --report r -- printenv OFFRAMP_EXEC_STATS"));
    assert_eq!(named.trim_end(), rig.path("real").as_os_str());
    assert!(!rig.path("r").exists());
    assert_eq!(
        serde_json::from_slice::<Value>(&fs::read(rig.path("real")).unwrap()).unwrap(),
        json!({
            "weight_bytes": 0, "budget_bytes": 0, "peak_bytes": 0, "read_bytes": 0,
            "expert_hits": 0, "expert_misses": 0, "stall_seconds": 0.0,
            "stats": {
                "total_cpu_memory_bytes": 0, "total_gpu_memory_bytes": 0,
                "transfers_to_cpu": 0, "transfers_to_gpu": 0, "transfer_time_ms": 0.0,
            },
        })
    );
}

#[test]
fn no_output_replaces_a_model_or_anything_that_the_program_may_read() {
    let rig = Rig::new();
    rig.compile("program", "", EMPTY_MAIN);
    for (name, text) in [("model.gguf", "GGUF"), ("blob", "GGUF"), ("prompt", "Once")] {
        fs::write(rig.path(name), text).unwrap();
    }
    fs::hard_link(rig.path("prompt"), rig.path("alias")).unwrap();
    let contents = || {
        ["model.gguf", "blob", "prompt", "program", LIBRARY]
            .map(|it| fs::read(rig.path(it)).unwrap())
    };
    let before = contents();
    for option in ["--stats", "--report", "--chrome-trace", "--save-routing"] {
        let exec = |rest: &str| rig.exec(&format!("{option} {rest}"));
        for (rest, cause) in [
            ("model.gguf -- echo", "GGUF"),
            ("blob -- echo", "GGUF"),
            ("prompt -- echo -f prompt", "is an input"),
            ("alias -- echo --file=./prompt", "is an input"),
            ("prompt --token-file prompt -- echo", "is an input"),
            ("program -- ./program", "is an input"),
            ("libofframp_preload.so -- echo", "is an input"),
            ("no/folder -- echo", "cannot write"),
            (". -- echo", "not a regular file"),
        ] {
            assert_refused(&mut exec(rest), &[cause]);
        }
        assert_refused(exec("prompt -- echo").env("LLAMA_ARG_X", "prompt"), &["is an input"]);
        let prompt = File::open(rig.path("prompt")).unwrap();
        assert_refused(exec("prompt -- echo").stdin(prompt), &["is an input"]);
    }
    assert_refused(&mut rig.exec("--stats s --report ./s -- echo"), &["two outputs"]);
    assert!(before == contents() && !rig.path("s").exists());
    assert_eq!(printed(&mut rig.exec("--stats s -- echo . prompt")), ". prompt\n");
}
