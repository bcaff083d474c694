//! The `valkey` cell. Its tests have `valkey::` in their path, and start their own servers on loopback.

use std::process::Command;

use anyhow::Result;

use super::{Outcome, run_ignored, with_hardware_tests};
use crate::cargo::{cargo, executables};
use crate::valkey::{FOLDER_VARIABLE, server_folder};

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
