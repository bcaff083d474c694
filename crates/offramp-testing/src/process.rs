//! Running other programs.

use std::ffi::OsStr;
use std::io;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

/// Runs `command` to a successful end. Its output goes to standard error, which leaves ours to `--json`.
pub fn complete(command: &mut Command) -> Result<()> {
    let status =
        command.stdout(io::stderr()).status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

/// A command that is stopped at `deadline`, with all that it has started.
pub fn until(deadline: Instant, program: impl AsRef<OsStr>) -> Command {
    let seconds = deadline.saturating_duration_since(Instant::now()).as_secs_f64().max(0.01);
    let mut command = Command::new("timeout");
    command.args(["--verbose", "--kill-after=2", &format!("{seconds:.2}")]).arg(program);
    command.stdin(Stdio::null());
    command
}
