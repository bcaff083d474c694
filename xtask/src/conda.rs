//! Programs from conda-forge, installed under `target/`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

/// The prefix of the llama.cpp whose headers the ggml bindings come from.
pub(crate) fn llama_cpp() -> Result<PathBuf> {
    install("llama", "bin/llama-server", &["llama.cpp=9222=cpu*"])
}

/// The prefix `target/FOLDER`, with `packages` installed there unless it has the file `proof`.
pub(crate) fn install(folder: &str, proof: &str, packages: &[&str]) -> Result<PathBuf> {
    let prefix = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target").join(folder);
    if !prefix.join(proof).is_file() {
        let mut install = Command::new("micromamba");
        install.args(["create", "--yes", "--quiet", "--channel", "conda-forge"]).args(packages);
        let status = install.arg("--prefix").arg(&prefix).stdout(std::io::stderr()).status();
        ensure!(
            status.is_ok_and(|status| status.success()),
            "micromamba is missing, or could not install {}",
            packages.join(" ")
        );
    }
    Ok(prefix)
}
