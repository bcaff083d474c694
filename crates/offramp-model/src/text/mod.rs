//! From a prompt to token ids, and back to text, as transformers does it for the same folder.

mod chat;
mod class;
mod decoder;
mod jinja;
mod quirks;
mod settings;
mod stream;
mod tokenizer;
mod vocabulary;

use std::path::Path;

use serde::de::DeserializeOwned;
pub use stream::TextStream;
pub use tokenizer::Tokenizer;

use crate::Error;
use crate::files::{bad, is_present};

const MAX_FILE_BYTES: u64 = 128 << 20;

fn read(path: &Path) -> Result<String, Error> {
    crate::files::read(path, MAX_FILE_BYTES)
}

/// A JSON file that a folder need not have. A link to nothing is an error.
fn read_optional<T: DeserializeOwned + Default>(path: &Path) -> Result<T, Error> {
    if !is_present(path) {
        return Ok(T::default());
    }
    serde_json::from_str(&read(path)?).map_err(|cause| bad(path, cause))
}

fn unsupported(path: &Path, what: impl std::fmt::Display) -> Error {
    Error::unsupported(format_args!("{what} is not supported")).in_file(path)
}

const TOKENIZER_FILE: &str = "tokenizer.json";
