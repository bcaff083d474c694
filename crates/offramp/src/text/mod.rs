//! From a model's name and a prompt to token ids, and back to text.

mod chat;
mod hub;
mod tokenizer;

use std::fmt::Display;
use std::path::Path;

pub use hub::download;
use offramp_transfer::read_text;
pub use tokenizer::{TextStream, Tokenizer};

use crate::{Error, ErrorKind};

const MAX_FILE_BYTES: u64 = 128 << 20;

fn read(path: &Path) -> Result<String, Error> {
    let text = read_text(path, MAX_FILE_BYTES).map_err(|cause| bad(path, cause))?;
    if text.starts_with("version https://git-lfs") {
        return Err(bad(path, "a Git LFS pointer, not the file: run `git lfs pull`"));
    }
    Ok(text)
}

fn bad(path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidData, format!("{}: {cause}", path.display()))
}
