//! Programs from conda-forge, installed under `target/`.

use std::io;
use std::path::{self, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

/// The prefix of the llama.cpp that the `llama` cell runs, and whose headers the ggml bindings come
/// from. Its build is fixed, so that the bindings do not change by themselves.
pub(crate) fn llama_cpp() -> Result<PathBuf> {
    environment("llama/programs", &["llama.cpp=9222=cpu*"], "bin/llama-server")
}

/// The prefix `target/FOLDER`, with `packages` installed there unless it has `file`.
pub(crate) fn environment(folder: &str, packages: &[&str], file: &str) -> Result<PathBuf> {
    let prefix = path::absolute("target")?.join(folder);
    if !prefix.join(file).exists() {
        let mut install = Command::new("micromamba");
        install.args(["create", "--yes", "--quiet", "--channel", "conda-forge"]).args(packages);
        let status = install.arg("--prefix").arg(&prefix).stdout(io::stderr()).status();
        ensure!(
            status.is_ok_and(|status| status.success()),
            "micromamba is missing, or could not install {}",
            packages.join(" ")
        );
    }
    Ok(prefix)
}
