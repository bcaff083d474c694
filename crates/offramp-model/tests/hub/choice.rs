//! Which files are fetched, and which repositories are refused.

use std::fs;

use offramp_testing::hub::{Files, MODEL, Style};
use serde_json::json;

use crate::user::{User, WEIGHTS, config, model, weights};

const INDEX: &str = "model.safetensors.index.json";

fn index(shards: [&str; 2]) -> Vec<u8> {
    json!({"weight_map": {"a": shards[0], "b": shards[1]}}).to_string().into()
}

fn sharded() -> Files {
    let mut files = model();
    files.remove(WEIGHTS);
    files.insert(INDEX.into(), index(["./a.safetensors", "more/b #1.safetensors"]));
    files.insert("a.safetensors".into(), weights(2));
    files.insert("more/b #1.safetensors".into(), weights(3));
    files
}

fn with_config(mut files: Files, key: &str, value: &str) -> Files {
    let mut config = config();
    config[key] = value.into();
    files.insert("config.json".into(), config.to_string().into());
    files
}

#[track_caller]
fn assert_refused(files: Files, message: &str) {
    let user = User::new(Style::Real, files);
    user.fetch().assert_fails(message);
    assert!(!user.downloaded().iter().any(|name| name.ends_with(".safetensors")));
}

#[test]
fn only_the_files_that_transformers_reads_are_fetched() {
    let mut wanted = sharded();
    for name in
        ["tokenizer", "tokenizer_config", "special_tokens_map", "added_tokens", "chat_template"]
    {
        wanted.insert(format!("{name}.json"), json!({name: 1}).to_string().into());
    }
    wanted.insert("chat_template.jinja".into(), Vec::new());
    let mut all = wanted.clone();
    for name in ["README.md", "consolidated.safetensors", "onnx/config.json", "q4.gguf"] {
        all.insert(name.into(), name.into());
    }
    all.insert("additional_chat_templates/../../x.jinja".into(), b"x".into());
    let user = User::new(Style::Mirror, all);
    user.fetch().assert_holds(&wanted);
    assert_eq!(user.downloaded().len(), wanted.len());
    // Git's name for an empty file.
    assert!(user.path("blobs/e69de29bb2d1d6434b8b29ae775ad8c2e48c5391").exists());

    fs::remove_file(user.snapshot().join("a.safetensors")).unwrap();
    user.offline().assert_fails("lacks \"a.safetensors\"");
}

#[test]
fn the_config_names_the_weights_before_the_single_file_and_the_index() {
    let mut both = sharded();
    both.insert(WEIGHTS.into(), weights(1));
    let named = |name| with_config(both.clone(), "transformers_weights", name);
    for (files, wanted) in [
        (both.clone(), &[WEIGHTS][..]),
        (named("a.safetensors"), &["a.safetensors"]),
        (named(INDEX), &[INDEX, "a.safetensors", "more/b #1.safetensors"]),
    ] {
        let user = User::new(Style::Mirror, files);
        assert_eq!(user.fetch().folder(), user.offline().folder());
        let mut names = user.downloaded();
        names.retain(|name| name.contains(".safetensors"));
        assert_eq!(names, wanted);
    }
}

#[test]
fn a_name_that_escapes_or_is_not_listed_is_refused_before_any_weights() {
    for name in ["../x.safetensors", "/x.safetensors", "\u{1b}[2J.safetensors", "z.safetensors"] {
        let mut files = sharded();
        if !name.starts_with('z') {
            files.insert(name.into(), weights(4));
        }
        let quoted = format!("{name:?}");
        assert_refused(with_config(files.clone(), "transformers_weights", name), &quoted);
        files.insert(INDEX.into(), index(["a.safetensors", name]));
        assert_refused(files, &quoted);
    }
}

#[test]
fn a_model_that_cannot_run_is_refused_before_its_weights() {
    assert_refused(with_config(model(), "model_type", "mamba"), "mamba");
    let only = |names: &[&str]| names.iter().map(|&name| (name.into(), b"{}".into())).collect();
    assert_refused(only(&["config.json", "pytorch_model.bin"]), "model.safetensors");
    assert_refused(only(&["adapter_config.json", "adapter_model.safetensors"]), "adapter");
    let gguf: Files = only(&["config.json", "tiny-Q4_K_M.gguf", "tiny-Q8_0.gguf"]);
    let list = r#""tiny-Q4_K_M.gguf", "tiny-Q8_0.gguf""#;
    assert_refused(gguf.clone(), list);
    User::new(Style::Real, gguf).describe(&[]).assert_fails(list);
}

#[test]
fn a_description_has_the_configs_and_the_size_of_any_model() {
    let mut files = with_config(sharded(), "model_type", "mamba");
    for name in ["adapter_config", "quantize_config", "quant_config", "hf_quant_config"] {
        files.insert(format!("{name}.json"), json!({name: 1}).to_string().into());
    }
    let mut small = files.clone();
    small.retain(|name, _| name.ends_with(".json"));
    files.insert("tokenizer.json".into(), b"{}".into());
    files.insert("consolidated.safetensors".into(), weights(4));
    for style in [Style::Real, Style::Mirror] {
        let user = User::new(style, files.clone());
        let outcome = user.describe(&[]);
        outcome.assert_holds(&small);
        assert_eq!(outcome.result.unwrap().1, Some(2 * weights(2).len() as u64));
        assert_eq!(user.downloaded().len(), small.len());
        assert_eq!(user.describe(&[("HF_HUB_OFFLINE", "1")]).result, Ok((user.snapshot(), None)));
    }
}

#[test]
fn a_description_of_a_newer_commit_leaves_the_model_whole_offline() {
    let user = User::with_cache(Style::Real);
    user.hub.publish(sharded());
    assert_eq!(user.describe(&[]).folder(), user.snapshot());
    user.offline().assert_holds(&model());
    let size = user.describe(&[("HF_HUB_OFFLINE", "1")]).result.unwrap().1;
    assert_eq!(size, Some(weights(1).len() as u64));
}

#[test]
fn a_name_may_carry_a_revision() {
    let user = User::new(Style::Real, model());
    let call = format!("fetch {MODEL}@{}", user.hub.commit());
    user.hub.publish(sharded());
    user.start(&call, &[]).finish().assert_holds(&model());
    user.start(&call, &[("HF_HUB_OFFLINE", "1")]).finish().assert_holds(&model());
    assert!(!user.path("refs").exists());
}

#[test]
fn a_bad_name_is_refused_without_a_request() {
    let user = User::new(Style::Real, model());
    for name in ["", "a/b/c", "../a", "a/b@", "a/b@../c", "a/b@c@d", "a b", "a/\u{1b}"] {
        user.start(&format!("fetch {name}"), &[]).finish().assert_fails("neither a folder nor");
    }
    assert!(user.hub.requests().is_empty());
    user.start("fetch owner/other", &[]).finish().assert_fails("404: check the name");
}
