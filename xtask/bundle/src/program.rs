//! Running a program that may crash or hang.

use std::process::Command;

use anyhow::{Context, Result, ensure};

/// How many lines of a failure's output are kept.
const KEPT_LINES: usize = 60;

pub(crate) struct Ended {
    pub(crate) succeeded: bool,
    pub(crate) output: String,
    pub(crate) log: String,
}

pub(crate) fn run(command: &mut Command) -> Result<Ended> {
    let ended = command
        .output()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let [output, log] =
        [&ended.stdout, &ended.stderr].map(|it| String::from_utf8_lossy(it).into_owned());
    let status = if ended.status.success() { String::new() } else { ended.status.to_string() };
    Ok(Ended { succeeded: ended.status.success(), output, log: log + &status })
}

impl Ended {
    pub(crate) fn into_output(self) -> Result<String> {
        ensure!(self.succeeded, "{}", self.tail());
        Ok(self.output)
    }

    pub(crate) fn tail(&self) -> String {
        let lines = Vec::from_iter(self.output.lines().chain(self.log.lines()));
        lines[lines.len().saturating_sub(KEPT_LINES)..].join("\n")
    }
}
