//! The `valkey` cell. Its tests have `valkey::` in their path, and start their own servers on loopback.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use super::{Outcome, run_ignored, with_hardware_tests};
use crate::cargo::{cargo, executables};
use crate::conda;

/// The folder with the server's programs, if they are not on the path.
const FOLDER_VARIABLE: &str = "OFFRAMP_VALKEY_BIN";

pub(super) fn run() -> Result<Outcome> {
    let folder = match server_folder() {
        Ok(folder) => folder,
        Err(cause) => {
            let reason = format!("install Valkey or Redis, or set {FOLDER_VARIABLE} ({cause:#})");
            return Ok(Outcome::NotRun(reason));
        }
    };
    let mut shell = Command::new("bash");
    shell.env(FOLDER_VARIABLE, folder);
    let tests = with_hardware_tests(executables(&mut cargo("test --workspace --no-run"), true)?)?;
    run_ignored(shell, "valkey::", &tests)
}

/// Finds a server, or else installs conda-forge's under `target/`.
fn server_folder() -> Result<PathBuf> {
    if let Some(folder) = env::var_os(FOLDER_VARIABLE) {
        return Ok(fs::canonicalize(folder)?);
    }
    let has_server = |folder: &PathBuf| {
        ["valkey-server", "redis-server"].iter().any(|it| folder.join(it).is_file())
    };
    let path = env::var_os("PATH").unwrap_or_default();
    if let Some(folder) = env::split_paths(&path).find(has_server) {
        return Ok(folder);
    }
    Ok(conda::environment("valkey", &["valkey-server"], "bin/valkey-server")?.join("bin"))
}
