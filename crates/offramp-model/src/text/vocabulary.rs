//! A BPE vocabulary, read straight into its tables.
//!
//! The tokenizers library reads one through two trees of JSON values, and the process keeps that memory.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::{AddedToken, ModelWrapper, Result, Tokenizer};

pub(super) struct Tables {
    vocab: Vocab,
    merges: Vec<Merge>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Pair(String, String),
    Line(String),
}

#[derive(Deserialize)]
struct File {
    model: Model,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
struct Model {
    vocab: Vocab,
    merges: Vec<Merge>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// The fields of `tokenizer.json`. A BPE model's tables come apart from them, and are empty there.
pub(super) fn parse(text: &str) -> serde_json::Result<(Map<String, Value>, Option<Tables>)> {
    let Ok(File { model, rest: mut file }) = serde_json::from_str(text) else {
        return Ok((serde_json::from_str(text)?, None));
    };
    let Model { vocab, merges, mut rest } = model;
    rest.extend([("vocab".into(), json!({})), ("merges".into(), json!([]))]);
    file.insert("model".into(), rest.into());
    Ok((file, Some(Tables { vocab, merges })))
}

/// The tokenizer that the library would make of `file` with `tables` in it.
pub(super) fn build(mut file: Value, tables: Option<Tables>) -> Result<Tokenizer> {
    let Some(Tables { vocab, merges }) = tables else { return Ok(serde_json::from_value(file)?) };
    // Their ids depend on the vocabulary.
    let added = file.as_object_mut().and_then(|fields| fields.remove("added_tokens"));
    let added: Vec<AddedToken> = serde_json::from_value(added.unwrap_or(json!([])))?;
    let mut tokenizer: Tokenizer = serde_json::from_value(file)?;
    let ModelWrapper::BPE(options) = tokenizer.get_model() else {
        return Err("it has merges, and its model is not BPE".into());
    };
    let mut pairs = Vec::with_capacity(merges.len());
    for merge in merges {
        let (first, second) = match merge {
            Merge::Pair(first, second) => (first, second),
            Merge::Line(line) if line.starts_with("#version") => continue,
            Merge::Line(line) => match line.split(' ').collect::<Vec<_>>()[..] {
                [first, second] => (first.into(), second.into()),
                _ => return Err(format!("the merge {line:?} is not of two tokens").into()),
            },
        };
        // The library panics on some of these.
        let merged = [&first[..], &second].concat();
        if !vocab.contains_key(&merged) {
            return Err(format!("the merge {merged:?} is not in the vocabulary").into());
        }
        pairs.push((first, second));
    }
    let mut model = BPE::builder().vocab_and_merges(vocab, pairs).build()?;
    model.unk_token.clone_from(&options.unk_token);
    model.end_of_word_suffix.clone_from(&options.end_of_word_suffix);
    (model.fuse_unk, model.byte_fallback) = (options.fuse_unk, options.byte_fallback);
    model.ignore_merges = options.ignore_merges;
    tokenizer.with_model(model).add_tokens(added)?;
    Ok(tokenizer)
}
