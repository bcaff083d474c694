//! Tokenizers, chat templates and the text stream, through the public API.

#![cfg(feature = "tokenizer")]

mod folders;
mod limits;
mod stream;
mod templates;

use std::path::{Path, PathBuf};

use offramp_model::Error;
use offramp_model::text::Tokenizer;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

/// transformers' answers: the committed ones, or fresh ones in `OFFRAMP_REFERENCE_DIR`.
fn reference(name: &str) -> Value {
    let committed = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reference");
    let folder = std::env::var_os("OFFRAMP_REFERENCE_DIR").map_or(committed, PathBuf::from);
    serde_json::from_slice(&std::fs::read(folder.join(name)).unwrap()).unwrap()
}

/// A folder with these files. A string is written as it is, and anything else as JSON.
fn folder(files: &Value) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files.as_object().unwrap() {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content.as_str().map_or(content.to_string(), str::to_owned)).unwrap();
    }
    folder
}

/// A `tokenizer.json` in which each byte is its own id.
fn bytes_file() -> Value {
    let vocab: Map<_, _> = (0..=255).map(|byte| (format!("<0x{byte:02X}>"), byte.into())).collect();
    json!({
        "model": {"type": "BPE", "byte_fallback": true, "vocab": vocab, "merges": []},
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
    })
}

/// Shows the text that a template renders.
struct Renderer {
    folder: TempDir,
    tokenizer: Tokenizer,
}

impl Renderer {
    fn new(mut settings: Value) -> Self {
        settings["split_special_tokens"] = true.into();
        let folder =
            folder(&json!({"tokenizer.json": bytes_file(), "tokenizer_config.json": settings}));
        Self { tokenizer: Tokenizer::open(&folder).unwrap(), folder }
    }

    fn render(&self, template: &str, turns: &[(&str, &str)]) -> Result<String, Error> {
        std::fs::write(self.folder.path().join("chat_template.jinja"), template).unwrap();
        let ids = self.tokenizer.encode_conversation(turns)?;
        Ok(String::from_utf8(ids.iter().map(|&id| id.try_into().unwrap()).collect()).unwrap())
    }
}

fn streamed(tokenizer: &Tokenizer, prompt: &[u32], ids: &[u32]) -> String {
    let mut stream = tokenizer.stream(prompt);
    let text: String = ids.iter().map(|&id| stream.push(id).unwrap()).collect();
    text + &stream.finish()
}

/// Fails with all the differences, or if more than one case in 50 was refused as unsupported.
fn conclude(cases: usize, differences: &[String], refusals: &[String]) {
    assert!(cases > 0);
    assert!(
        differences.is_empty(),
        "{} of {cases} differ:\n{}",
        differences.len(),
        differences.join("\n")
    );
    println!("{} of {cases} were refused:\n{}", refusals.len(), refusals.join("\n"));
    assert!(refusals.len() * 50 <= cases);
}
