//! From a model's name and a prompt to token ids, and back to text.

mod chat;
mod hub;
mod tokenizer;

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use hub::download;
pub use tokenizer::{TextStream, Tokenizer};

use crate::{Error, ErrorKind};

const MOST_FILE_BYTES: u64 = 128 << 20;

fn read(path: &Path) -> Result<String, Error> {
    let mut text = String::new();
    let read =
        File::open(path).and_then(|file| file.take(MOST_FILE_BYTES + 1).read_to_string(&mut text));
    if read.map_err(|cause| bad(path, cause))? as u64 > MOST_FILE_BYTES {
        return Err(bad(path, "larger than the limit of 128 MiB"));
    }
    if text.starts_with("version https://git-lfs") {
        return Err(bad(path, "a Git LFS pointer, not the file: run `git lfs pull`"));
    }
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

fn bad(path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::Model, format!("{}: {cause}", path.display()))
}
