//! Running other programs.

use std::io;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Runs `command` to a successful end. Its output goes to standard error, which leaves ours to `--json`.
pub fn complete(command: &mut Command) -> Result<()> {
    let status =
        command.stdout(io::stderr()).status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}
