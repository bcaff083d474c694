//! Programs from conda-forge, for the cells that need them.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

/// Installs `packages` in `prefix`, and returns the folder with their programs.
pub(super) fn install(prefix: &Path, packages: &[&str]) -> Result<PathBuf> {
    let mut install = Command::new("micromamba");
    install.args(["create", "--yes", "--quiet", "--channel", "conda-forge"]).args(packages);
    let status = install.arg("--prefix").arg(prefix).stdout(io::stderr()).status();
    ensure!(status.is_ok_and(|status| status.success()), "micromamba is missing or failed");
    Ok(prefix.join("bin"))
}
