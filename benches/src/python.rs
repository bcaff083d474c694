//! The environment that the Python peers run in.

use std::path::{Path, PathBuf};

use anyhow::Result;
use offramp_testing::python::environment;

pub(crate) fn peers_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("peers")
}

/// The interpreter with torch and the peers that are built on it.
pub(crate) fn interpreter() -> Result<PathBuf> {
    environment("peers", &peers_folder().join("requirements.txt"))
}
