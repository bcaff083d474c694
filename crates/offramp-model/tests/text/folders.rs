use offramp_model::ErrorKind;
use offramp_model::text::Tokenizer;
use serde_json::{Value, from_value, json};

use crate::{bytes_file, conclude, folder, reference, streamed};

#[test]
fn folders_mean_what_they_mean_to_transformers() {
    let file = reference("tokenizers.json");
    let (cases, mut differences, mut refusals) =
        (file["cases"].as_array().unwrap(), vec![], vec![]);
    for case in cases {
        let mut files = case["files"].clone();
        let model = file["models"][case["model"].as_u64().unwrap() as usize].as_object().unwrap();
        files["tokenizer.json"]["model"].as_object_mut().unwrap().extend(model.clone());
        let (folder, wanted) = (folder(&files), &case["answers"]);
        let got = match Tokenizer::open(&folder).and_then(|it| it.encode(" 中").map(|_| it)) {
            Ok(tokenizer) => answers(&tokenizer, from_value(case["texts"].clone()).unwrap()),
            Err(_) if wanted.is_null() => continue,
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                refusals.push(error.to_string());
                continue;
            }
            Err(error) => error.to_string().into(),
        };
        if got != *wanted {
            differences.push(format!("{case}\n  got {got}"));
        }
    }
    conclude(cases.len(), &differences, &refusals);
}

fn answers(tokenizer: &Tokenizer, texts: Vec<String>) -> Value {
    let ids: Vec<_> = texts.iter().map(|text| tokenizer.encode(text).unwrap()).collect();
    let decoded: Vec<_> = ids.iter().map(|ids| streamed(tokenizer, &[], ids)).collect();
    json!({"ids": ids, "decoded": decoded, "chat": tokenizer.encode_chat(&texts[0]).ok()})
}

#[test]
fn what_is_not_implemented_or_not_valid_is_refused_by_name() {
    let settings =
        |fields| json!({"tokenizer.json": bytes_file(), "tokenizer_config.json": fields});
    let beside = |name: &str, content| json!({"tokenizer.json": bytes_file(), name: content});
    let part = |name: &str, content| {
        let mut file = bytes_file();
        file[name] = content;
        json!({"tokenizer.json": file})
    };
    let insists = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";
    let lacking = json!({"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}], "pair": [], "special_tokens": {}});
    for (files, cause) in [
        (json!({}), "tokenizer.json"),
        (json!({"tokenizer.model": ""}), "tokenizer.model: only tokenizer.json"),
        (json!({"vocab.json": {}, "merges.txt": ""}), "vocab.json: only tokenizer.json"),
        (json!({"tokenizer.json": []}), "tokenizer.json"),
        (settings(json!("{")), "tokenizer_config.json"),
        (settings(json!({"tokenizer_class": "T5\x1b"})), r#""T5\u{1b}""#),
        (settings(json!({"auto_map": {"AutoTokenizer": ["a.B", null]}})), "auto_map"),
        (settings(json!({"fast_tokenizer_files": ["tokenizer.4.0.json"]})), "fast_tokenizer_files"),
        (settings(json!({"clean_up_tokenization_spaces": true, insists: true})), "clean_up"),
        (settings(json!({"sanitize_control_tokens": true})), "sanitize_control_tokens"),
        (settings(json!({"bos_token": 1})), "bos_token"),
        (settings(json!({"b_token": "<b>", "a_token": "<a>"})), "a_token"),
        (settings(json!({"added_tokens_decoder": []})), "added_tokens_decoder"),
        (settings(json!({})), "no chat template"),
        (settings(json!({"chat_template": [{"name": "rag", "template": ""}]})), "\"default\""),
        (beside("chat_template.json", json!({"chat_template": "a"})), "chat_template.json"),
        (beside("special_tokens_map.json", json!({"add_bos_token": true})), "add_bos_token"),
        (beside("config.json", json!({"model_type": "t5"})), "\"t5\""),
        (
            part("decoder", json!({"type": "WordPiece", "prefix": "##", "cleanup": true})),
            "WordPiece",
        ),
        (part("normalizer", json!({"type": "Precompiled"})), "Precompiled"),
        (part("post_processor", lacking), "post-processor"),
        (part("model", json!({"vocab": {"a": 0}, "merges": ["a a"]})), "\"aa\""),
        (part("model", json!({"vocab": {}, "merges": [], "dropout": 0.1})), "dropout"),
    ] {
        let folder = folder(&files);
        let got = Tokenizer::open(&folder).and_then(|it| it.encode_chat("hi"));
        assert!(got.as_ref().is_err_and(|it| it.to_string().contains(cause)), "{cause}: {got:?}");
    }
}

#[test]
fn words_are_still_cut_after_the_longest_run_of_spaces() {
    let model = json!({"vocab": {"1": 0, "11": 1}, "merges": ["1 1"]});
    let folder = folder(
        &json!({"tokenizer.json": {"model": model}, "config.json": {"model_type": "qwen2"}}),
    );
    let tokenizer = Tokenizer::open(&folder).unwrap();
    assert_eq!(tokenizer.encode(&(" ".repeat(500_000) + "11")).unwrap(), [0, 0]);
    let error = tokenizer.encode(&" ".repeat(500_001)).unwrap_err();
    assert!(error.to_string().contains("white space"), "{error}");
}
