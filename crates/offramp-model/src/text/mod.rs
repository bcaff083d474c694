//! From a prompt to token ids, and back to text.

mod chat;
mod tokenizer;

use std::path::Path;

pub use tokenizer::{TextStream, Tokenizer};

use crate::Error;
use crate::files::bad;

const MAX_FILE_BYTES: u64 = 128 << 20;

fn read(path: &Path) -> Result<String, Error> {
    crate::files::read(path, MAX_FILE_BYTES)
}
