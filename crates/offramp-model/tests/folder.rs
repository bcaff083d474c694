//! What a folder's small files say. The facade's `folders` test holds whole folders against transformers.

use std::fs;

use offramp_model::{Description, Error, ErrorKind, Role};
use serde_json::{Value, json};

/// A folder with a small Qwen2's config, with `changes`, and with other `files`.
fn open(changes: Value, files: &[(&str, Value)]) -> Result<Description, Error> {
    let mut config = json!({
        "model_type": "qwen2", "vocab_size": 50, "hidden_size": 128, "intermediate_size": 96,
        "num_hidden_layers": 3, "num_attention_heads": 64,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files.iter().chain(&[("config.json", config)]) {
        fs::write(folder.path().join(name), format!("\u{feff}{content:#}\r\n")).unwrap();
    }
    Description::open(&folder)
}

#[test]
fn the_generation_file_replaces_the_configs_fields_as_a_whole() {
    let config = json!({"eos_token_id": 7, "repetition_penalty": 1.5});
    let read = |file: Option<Value>| {
        let files = Vec::from_iter(file.map(|file| ("generation_config.json", file)));
        open(config.clone(), &files).unwrap().generation().clone()
    };
    let alone = read(None);
    assert_eq!((alone.stop_ids, alone.sampling.repetition_penalty), (vec![7], Some(1.5)));
    assert_eq!(read(Some(json!({}))), Default::default());
    assert_eq!(read(Some(json!({"eos_token_id": [2, -1, 3]}))).stop_ids, [2, 3]);

    let mut asks = json!({"temperature": 0.5, "top_p": 1.0, "typical_p": 0.5, "num_beams": 1, "suppress_tokens": []});
    assert_eq!(read(Some(asks.clone())), Default::default());
    (asks["do_sample"], asks["forced_bos_token_id"]) = (json!(true), json!(0));
    let asked = read(Some(asks));
    let sampling = asked.sampling;
    assert_eq!((sampling.temperature, sampling.top_k, sampling.top_p), (Some(0.5), Some(50), None));
    assert_eq!(asked.other_fields, ["forced_bos_token_id", "typical_p"]);
}

#[test]
fn what_the_decoder_lacks_is_named_and_can_still_be_planned() {
    for (changes, file, cause) in [
        (json!({"is_causal": false}), "", "is_causal"),
        (json!({"rope_scaling": {"type": "yarn"}}), "", "yarn"),
        (json!({"quantization": {"bits": 4}}), "", "quantization"),
        (json!({}), "adapter_config.json", "adapter_config.json"),
        (json!({}), "quantize_config.json", "quantize_config.json"),
        (json!({}), "hf_quant_config.json", "hf_quant_config.json"),
        (json!({}), "pytorch_model.bin", "safetensors"),
    ] {
        let files = Vec::from_iter(Some((file, json!({}))).filter(|_| !file.is_empty()));
        let model = open(changes, &files).unwrap();
        let error = model.decoder().unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains(cause),
            "{error}"
        );
        assert_eq!(model.weight_bytes().is_err(), cause.contains("quant"), "{cause}");
    }
}

#[test]
fn a_window_holds_in_just_the_layers_that_have_it() {
    for (changes, windows) in [
        (json!({"sliding_window": 8}), [None; 3]),
        (json!({"sliding_window": 8, "use_sliding_window": true}), [None; 3]),
        (json!({"use_sliding_window": true, "max_window_layers": 2}), [None, None, Some(4096)]),
        (json!({"model_type": "llama", "sliding_window": 8}), [Some(8); 3]),
        (json!({"model_type": "mistral"}), [Some(4096); 3]),
        (json!({"model_type": "mistral", "sliding_window": null}), [None; 3]),
    ] {
        let model = open(changes.clone(), &[]).unwrap();
        let found = model.parts().iter().filter_map(|part| match part.role {
            Role::Attention { window, .. } => Some(window),
            _ => None,
        });
        assert!(found.eq(windows), "{changes}");
        if let (Ok(decoder), Some(most)) = (model.decoder(), windows[2]) {
            assert!(decoder.check_length(most as usize).is_ok());
            let error = decoder.check_length(most as usize + 1).unwrap_err();
            assert!(error.to_string().contains("sliding_window"), "{error}");
        }
    }
}

#[test]
fn a_field_of_the_wrong_type_is_refused_and_never_taken_as_its_default() {
    for (field, value) in [
        ("tie_word_embeddings", json!("true")),
        ("use_sliding_window", json!(1)),
        ("head_dim", json!(2.5)),
        ("eos_token_id", json!("</s>")),
        ("layer_types", json!(["full_attention"])),
        ("rope_theta", json!("1e6")),
        ("rope_scaling", json!("linear")),
        ("transformers_weights", json!("../model.safetensors")),
        ("model_type", json!(["\x1b[2J"])),
    ] {
        let error = open(json!({field: value}), &[]).and_then(|model| model.decoder()).unwrap_err();
        assert!(
            error.to_string().contains("config.json") && error.to_string().contains(field),
            "{error}"
        );
    }
}
