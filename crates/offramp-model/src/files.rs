//! Reading a model's text files.

use std::fmt::Display;
use std::path::Path;

use crate::Error;

pub(crate) fn read(path: &Path, max_bytes: u64) -> Result<String, Error> {
    let text = offramp_transfer::read_text(path, max_bytes).map_err(|cause| bad(path, cause))?;
    if text.starts_with("version https://git-lfs") {
        return Err(bad(path, "a Git LFS pointer, not the file: run `git lfs pull`"));
    }
    Ok(text)
}

pub(crate) fn bad(path: &Path, cause: impl Display) -> Error {
    Error::invalid(cause).in_file(path)
}
