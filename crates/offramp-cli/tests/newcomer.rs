//! `offramp run` and `plan` as someone meets them first: prompts, sampling, reasons and outputs.

mod common;

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use common::{document, failure, run, scratch, tiny_model};
use offramp_testing::gguf::Gguf;
use serde_json::{Value, json};

/// `offramp run .` in the model's folder.
fn on(model: impl AsRef<Path>, options: &str) -> Command {
    let mut command = run();
    command.current_dir(model).arg(".").args(options.split_whitespace());
    command
}

fn plan(folder: impl AsRef<Path>, options: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_offramp"));
    command
        .current_dir(folder)
        .env_clear()
        .env("HF_HUB_OFFLINE", "1")
        .env("CUDA_VISIBLE_DEVICES", "");
    command.arg("plan").args(options.split_whitespace());
    command
}

/// Standard output and then standard error, of a command that succeeds.
#[track_caller]
fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{text}");
    text
}

fn edit(file: impl AsRef<Path>, changes: Value) {
    let mut fields: Value =
        fs::read(&file).map_or(json!({}), |old| serde_json::from_slice(&old).unwrap());
    fields.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    fs::write(file, fields.to_string()).unwrap();
}

#[test]
fn a_prompt_is_the_same_typed_piped_or_saved_on_windows() {
    let (model, file) = (tiny_model(), scratch());
    let file = file.path().join("prompt.txt");
    let wanted = printed(on(&model, "--tokens 3 --prompt").arg("w3\nw4"));
    let reply = |text: &str| text.lines().take(2).collect::<String>();
    for saved in ["w3\nw4", "w3\nw4\n", "\u{feff}w3\r\nw4\r\n"] {
        fs::write(&file, saved).unwrap();
        for options in
            ["", "--prompt -", "--prompt-file -", &format!("--prompt-file {}", file.display())]
        {
            let mut command = on(&model, &format!("--tokens 3 {options}"));
            assert_eq!(reply(&printed(command.stdin(File::open(&file).unwrap()))), reply(&wanted));
        }
    }
    let chat = document(on(&model, "--tokens 3 --chat").stdin(File::open(&file).unwrap()));
    assert_eq!(
        chat["tokens"],
        document(&mut on(&model, "--tokens 3 --prompt-ids 7,3,4,8"))["tokens"]
    );
    assert!(failure(&mut on(&model, "--chat --prompt-file /dev/null")).contains("is empty"));
    for options in ["", "--prompt-file /dev/zero"] {
        let message = failure(on(&model, options).stdin(File::open("/dev/zero").unwrap()));
        assert!(message.contains("16 MiB"), "{message}");
    }
}

#[test]
fn a_system_prompt_is_a_turn_before_the_users() {
    let model = tiny_model();
    let template =
        "{% for turn in messages %}w{{ turn.role | length }} {{ turn.content }} {% endfor %}";
    fs::write(model.path().join("chat_template.jinja"), template).unwrap();
    assert_eq!(
        document(&mut on(&model, "--system w9 --prompt w3"))["tokens"],
        document(&mut on(&model, "--prompt-ids 6,9,4,3"))["tokens"]
    );
}

#[test]
fn the_models_sampling_is_named_once_and_followed_on_request() {
    let model = tiny_model();
    let command =
        |options: &str| on(&model, &format!("--prompt w3 --tokens 12 --seed 1 {options}"));
    let tokens = |options: &str| document(&mut command(options))["tokens"].clone();
    let (greedy, flags) =
        (tokens(""), "--temperature 2 --top-k 50 --top-p 0.9 --repetition-penalty 1.5");
    assert!(["--top-k 1", "--top-p 0", "--min-p 1"].map(tokens).iter().all(|it| *it == greedy));
    assert!(
        ["--top-k 50", "--repeat-penalty 0.1", flags].map(tokens).iter().all(|it| *it != greedy)
    );

    let file = model.path().join("generation_config.json");
    edit(
        &file,
        json!({"do_sample": true, "temperature": 2, "top_p": 0.9, "repetition_penalty": 1.5}),
    );
    assert_eq!((tokens(""), tokens("--model-sampling")), (greedy, tokens(flags)));
    assert_eq!(printed(&mut command("")).matches(flags).count(), 1);
    assert!(!printed(&mut command("--model-sampling")).contains("asks for"));

    edit(&file, json!({"no_repeat_ngram_size": 2}));
    assert!(printed(&mut command(flags)).contains("no_repeat_ngram_size"));
    assert!(failure(&mut command("--model-sampling")).contains("no_repeat_ngram_size"));
}

#[test]
fn a_run_says_why_it_stopped_and_when_it_outgrew_the_model() {
    let model = tiny_model();
    edit(model.path().join("config.json"), json!({"max_position_embeddings": 4}));
    for (options, is_past) in
        [("1,2 --tokens 3", false), ("1,2 --tokens 9", true), ("1,2,3,4,5 --tokens 2", true)]
    {
        let options = format!("--prompt-ids {options}");
        let (report, log) =
            (document(&mut on(&model, &options)), printed(&mut on(&model, &options)));
        assert_eq!(
            (&report["stop_reason"], &report["past_context"]),
            (&json!("token_limit"), &json!(is_past))
        );
        assert!(
            log.contains("--tokens") && log.matches("context of 4").count() == usize::from(is_past),
            "{log}"
        );
    }
    let first = document(&mut on(&model, "--prompt-ids 1"))["tokens"][0].clone();
    edit(model.path().join("config.json"), json!({"eos_token_id": first}));
    assert_eq!(
        document(&mut on(&model, "--prompt-ids 1 --tokens 1"))["stop_reason"],
        "end_of_sequence"
    );

    edit(model.path().join("config.json"), json!({"sliding_window": 4}));
    document(&mut on(&model, "--prompt-ids 1,2 --tokens 3"));
    assert!(
        failure(&mut on(&model, "--prompt-ids 1,2 --tokens 4")).contains("sliding_window of 4")
    );
}

#[test]
fn a_second_turn_finds_the_first_ones_reply_in_the_cache() {
    let (model, cache) = (tiny_model(), scratch());
    let turn = |ids: &str, more: &str| {
        document(
            on(&model, &format!("--tokens 40 --prompt-ids {ids} {more}"))
                .env("XDG_CACHE_HOME", cache.path()),
        )
    };
    let cached = format!("--kv-cache {}", cache.path().display());
    let reply = turn("1,2,3", &cached)["tokens"].to_string();
    let ids = format!("1,2,3,{},4", reply.trim_matches(['[', ']']));
    let second = turn(&ids, &cached);
    assert_eq!(
        (&second["cached_prompt_tokens"], &second["tokens"]),
        (&json!(32), &turn(&ids, "")["tokens"])
    );
}

#[test]
fn no_output_replaces_or_becomes_an_input_and_a_bad_one_is_refused_before_the_run() {
    let (model, beside) = (tiny_model(), scratch());
    let at = |name: &str| beside.path().join(name).display().to_string();
    fs::write(at("prompt"), "w1").unwrap();
    fs::hard_link(model.path().join("tokenizer.json"), at("hard")).unwrap();
    symlink(model.path().join("config.json"), at("soft")).unwrap();
    symlink(model.path().join("adapter_config.json"), at("dangling")).unwrap();
    let contents = || {
        let files = fs::read_dir(&model).unwrap().map(|entry| entry.unwrap().path());
        std::collections::BTreeMap::from_iter(
            files.map(|path| (path.clone(), fs::read(path).unwrap())),
        )
    };
    let before = contents();
    let inputs =
        ["chat_template.jinja", "./generation_config.json", "model.safetensors"].map(String::from);
    for output in inputs.into_iter().chain(["hard", "soft", "dangling", "prompt"].map(at)) {
        let message =
            failure(&mut on(&model, &format!("--prompt-file {} --report {output}", at("prompt"))));
        assert!(message.contains("is an input"), "{output}: {message}");
    }
    let piped = failure(
        on(&model, &format!("--report {}", at("prompt"))).stdin(File::open(at("prompt")).unwrap()),
    );
    assert!(piped.contains("is an input"), "{piped}");
    for output in [at("no/folder/r.html"), at("")] {
        assert!(
            failure(&mut on(&model, &format!("--prompt w1 --report {output}")))
                .contains("cannot write")
        );
    }
    assert!(
        failure(&mut plan(&model, "config.json --report chat_template.jinja"))
            .contains("is an input")
    );
    assert!(contents() == before);

    for _ in ["new", "replaced"] {
        document(&mut on(&model, "--prompt w1 --tokens 3 --report r.html"));
    }
    let page = fs::read_to_string(model.path().join("r.html")).unwrap();
    for words in [
        r#"["Prompt","Token 2","Token 3"]"#,
        r#""steps":["model.layers.0.input"#,
        r#""name":"RAM""#,
    ] {
        assert!(page.contains(words), "{words}");
    }
}

#[test]
fn the_hubs_files_are_inputs_and_standard_output_is_an_output() {
    let (model, home) = (tiny_model(), scratch());
    fs::create_dir_all(home.path().join("hub/models--a/snapshots")).unwrap();
    for name in ["token", "hub/models--a/refs"] {
        fs::write(home.path().join(name), "kept").unwrap();
        let mut command = on(&model, "--prompt w1 --report");
        assert!(
            failure(command.arg(home.path().join(name)).env("HF_HOME", home.path()))
                .contains("is an input")
        );
    }
    let printed_to = File::create(model.path().join("out")).unwrap();
    assert!(
        failure(on(&model, "--prompt w1 --report out").stdout(printed_to)).contains("two outputs")
    );
}

#[test]
fn a_pipe_in_a_models_folder_is_refused_and_not_waited_for() {
    for name in ["generation_config.json", "chat_template.jinja"] {
        let model = tiny_model();
        assert!(Command::new("mkfifo").arg(model.path().join(name)).status().unwrap().success());
        let output = on(&model, "--chat --prompt w1").output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("not a regular file"), "{name}");
    }
}

fn under_ulimit(limit: &str, folder: &std::path::Path, words: &str) -> std::process::Output {
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        &format!(r#"ulimit {limit}; exec "$0" "$@""#),
        env!("CARGO_BIN_EXE_offramp"),
    ]);
    shell.args(words.split(' ')).current_dir(folder).output().unwrap()
}

#[test]
fn a_prompt_whose_keys_and_values_cannot_be_mapped_is_refused_before_it_runs() {
    let model = tiny_model();
    // They take 1 KiB a token, and this prompt has 400,000.
    fs::write(model.path().join("prompt"), "w1 ".repeat(400_000)).unwrap();
    let output = under_ulimit(
        "-d 400000",
        model.path(),
        "run . --budget 100% --prompt-file prompt --threads 1",
    );
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(1) && log.contains("no memory for 400000 tokens"),
        "{log}"
    );
}

#[test]
fn a_shard_is_an_input_whatever_its_name() {
    let model = tiny_model();
    fs::rename(model.path().join("model.safetensors"), model.path().join("w.dat")).unwrap();
    edit(model.path().join("model.safetensors.index.json"), json!({"weight_map": {"a": "w.dat"}}));
    assert!(failure(&mut on(&model, "--prompt w1 --report w.dat")).contains("is an input"));
    assert!(failure(&mut plan(&model, ". --report w.dat")).contains("is an input"));
}

#[test]
fn a_limit_on_file_sizes_is_an_error_that_keeps_the_result() {
    let model = tiny_model();
    let output =
        under_ulimit("-f 1", model.path(), "run . --prompt w1 --tokens 2 --report r.html --json");
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && log.contains("cannot write r.html"), "{log}");
    assert_eq!(
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["stop_reason"],
        "token_limit"
    );
}

#[test]
fn names_from_files_do_not_reach_the_terminal_as_commands() {
    let header = r#"{"a": {"dtype": "\u001b[2J", "shape": [], "data_offsets": [0, 0]}}"#;
    let weights = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    let index = r#"{"weight_map": {"a": "\u001b[2J.safetensors"}}"#;
    for (file, contents) in
        [("model.safetensors", weights), ("model.safetensors.index.json", index.into())]
    {
        let model = tiny_model();
        fs::remove_file(model.path().join("model.safetensors")).unwrap();
        fs::write(model.path().join(file), contents).unwrap();
        let message = failure(&mut on(&model, "--prompt w1"));
        assert!(message.contains("[2J") && !message.contains('\x1b'), "{message:?}");
    }
}

#[test]
fn plan_says_what_can_run_a_model_and_counts_its_kv_cache_as_run_does() {
    let model = tiny_model();
    Gguf::mixture().save(model.path().join("m.gguf"));
    let ask = |options: &str| plan(&model, &format!("{options} --host-memory 64MiB --disk 1MB/s"));
    let runs = document(&mut ask(". --context 100"));
    assert_eq!(
        [&runs["obstacle"], &runs["kv_bits"], &runs["kv_bytes"]],
        [&json!(null), &json!(32), &json!(102_400)]
    );
    for (options, obstacle) in [
        (". --bits q4_k_m", "4.89 bits"),
        (". --batch 2", "one sequence"),
        (". --kv-bits 8", "32 bits"),
        (". --gpu M2Max", "NVIDIA"),
        (". --context 100000", "KV cache"),
    ] {
        let found = document(&mut ask(options))["obstacle"].to_string();
        assert!(found.contains(obstacle), "{options}: {found}");
        assert!(printed(&mut ask(options)).contains("not with Offramp"));
    }
    let gguf = document(&mut ask("m.gguf"));
    assert!(gguf["weight_bytes"] == 58_112 && gguf["obstacle"].to_string().contains("GGUF"));
    let table = printed(&mut ask("m.gguf"));
    assert!(table.contains("`offramp exec`") && !table.contains("another engine"), "{table}");
    assert!(
        failure(run().current_dir(&model).args(["m.gguf", "--prompt", "a"]))
            .contains("offramp exec")
    );
    let tables = Gguf::default().text("general.architecture", "a").number("a.block_count", 1);
    tables.tensor("position_embd.weight", &[8], Gguf::F16, 16).save(model.path().join("m.gguf"));
    assert!(failure(&mut ask("m.gguf")).contains("no weights"));
    assert_eq!(ask(". --bits Q9").output().unwrap().status.code(), Some(2));
}
