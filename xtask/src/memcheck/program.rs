//! Building test programs, and running some of their tests.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::Value;

use super::Tool;
use super::exceptions::{LEAKING, names};
use crate::cargo::build_messages;

pub(super) struct Program {
    pub(super) package: String,
    pub(super) path: PathBuf,
    pub(super) tests: Vec<String>,
    target: String,
    folder: PathBuf,
}

#[derive(Serialize)]
pub(super) struct Row {
    pub(super) tool: Tool,
    pub(super) program: String,
    pub(super) tests: usize,
    pub(super) passed: bool,
    pub(super) seconds: u64,
}

/// Runs a build, and returns the test programs of `packages`.
pub(super) fn build(cargo: &mut Command, packages: &[&str]) -> Result<Vec<Program>> {
    let messages = build_messages(cargo)?;
    let mut programs = Vec::from_iter(messages.into_iter().filter_map(Program::announced_by));
    programs.retain(|program| packages.contains(&&*program.package));
    for package in packages {
        ensure!(programs.iter().any(|it| it.package == *package), "{package} has no test program");
    }
    for program in &mut programs {
        // The GPU's tests get the stand-in driver. The other ignored ones need a device.
        let ignored =
            if program.target == "cuda" { vec![] } else { program.list(&["--ignored"])? };
        program.tests = program.list(&[])?;
        program.tests.retain(|test| !ignored.contains(test));
    }
    Ok(programs)
}

impl Program {
    fn announced_by(message: Value) -> Option<Self> {
        let path = message["executable"].as_str().filter(|_| message["profile"]["test"] == true)?;
        let folder = Path::new(message["manifest_path"].as_str()?).parent()?;
        Some(Self {
            package: folder.file_name()?.to_str()?.into(),
            path: path.into(),
            tests: Vec::new(),
            target: message["target"]["name"].as_str()?.into(),
            folder: folder.into(),
        })
    }

    fn list(&self, filters: &[&str]) -> Result<Vec<String>> {
        let output = Command::new(&self.path).arg("--list").args(filters).output()?;
        ensure!(output.status.success(), "{} cannot list its tests", self.path.display());
        let listing = String::from_utf8(output.stdout)?;
        Ok(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(Into::into).collect())
    }

    /// Runs its tests, and shows the output of a failure. `command` is told whether to look for leaks.
    pub(super) fn check(&self, tool: Tool, command: impl Fn(bool) -> Command) -> Result<Row> {
        let (program, start) = (format!("{} {}", self.package, self.target), Instant::now());
        eprintln!("{tool:?}: {program}");
        let (leaking, others): (Vec<_>, _) = self.tests.iter().partition(|it| names(LEAKING, it));
        let mut passed = true;
        for (tests, finds_leaks) in [(others, true), (leaking, false)] {
            if tests.is_empty() {
                continue;
            }
            let mut command = command(finds_leaks);
            command.args(["--include-ignored", "--test-threads=1", "--exact"]).args(&tests);
            let output = command.current_dir(&self.folder).output()?;
            let [report, log] =
                [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
            if !output.status.success() || !report.contains(&format!("ok. {} passed", tests.len()))
            {
                eprintln!("{report}{log}{program} ended with {}", output.status);
                passed = false;
            }
        }
        let (tests, seconds) = (self.tests.len(), start.elapsed().as_secs());
        Ok(Row { tool, program, tests, passed, seconds })
    }
}
