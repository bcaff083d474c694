//! The examples in `docs/examples`, which is a workspace of its own.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::cargo::{cargo, executables, metadata};

const FOLDER: &str = "docs/examples";

#[derive(clap::Args)]
pub(crate) struct Options {}

pub(crate) fn run(_: &Options, json: bool) -> Result<()> {
    // Cargo keeps these versions, drops what is not used and adds what is missing.
    fs::copy("Cargo.lock", Path::new(FOLDER).join("Cargo.lock"))?;
    let metadata = metadata()?;
    let folder = |name| metadata[name].as_str().map(Path::new).context("cargo names no folder");
    let (target, build) =
        (folder("target_directory")?.join("examples"), folder("build_directory")?);
    let outside = |words| {
        let mut command = cargo(words);
        command.current_dir(FOLDER);
        command.env("CARGO_TARGET_DIR", &target).env("CARGO_BUILD_BUILD_DIR", build);
        command
    };
    for words in ["fmt --check", "clippy -- -D warnings"] {
        let status = outside(words).stdout(std::io::stderr()).status()?;
        ensure!(status.success(), "`cargo {words}` failed in {FOLDER}");
    }

    let mut programs = executables(&mut outside("build"), false)?;
    ensure!(!programs.is_empty(), "{FOLDER} has no examples");
    programs.sort();
    let mut findings = Vec::new();
    for program in programs {
        let name = program.file_name().unwrap_or_default().display().to_string();
        let output = Command::new(&program).stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "the example `{name}` failed");
        findings.push((name, String::from_utf8(output.stdout)?.trim().to_owned()));
    }
    if json {
        let examples = findings.into_iter().map(|(name, finding)| (name, finding.into()));
        println!("{}", json!({"examples": serde_json::Map::from_iter(examples)}));
    } else {
        findings.iter().for_each(|(name, finding)| println!("{name:<14}{finding}"));
    }
    Ok(())
}
