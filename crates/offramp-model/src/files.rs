//! Reading a model's text files.

use std::fmt::Display;
use std::path::Path;

use crate::Error;

/// A file of a model's folder. Opening a pipe there would wait for ever.
pub(crate) fn read(path: &Path, max_bytes: u64) -> Result<String, Error> {
    match path.metadata().is_ok_and(|entry| !entry.is_file()) {
        true => Err(bad(path, "not a regular file")),
        false => read_named(path, max_bytes),
    }
}

/// A file that the user named, which may be a pipe.
pub(crate) fn read_named(path: &Path, max_bytes: u64) -> Result<String, Error> {
    let text = offramp_util::read_text(path, max_bytes).map_err(|cause| bad(path, cause))?;
    if text.starts_with("version https://git-lfs") {
        return Err(bad(path, "a Git LFS pointer, not the file: run `git lfs pull`"));
    }
    Ok(text)
}

pub(crate) fn bad(path: &Path, cause: impl Display) -> Error {
    Error::invalid(cause).in_file(path)
}

/// A link to nothing counts, so that a file that went missing is an error and not a default.
pub(crate) fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
