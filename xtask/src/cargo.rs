use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use serde_json::Value;

/// A cargo command, from words with no spaces in them.
pub(crate) fn cargo(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.args(words.split_whitespace());
    without_xtasks_variables(command)
}

/// `cargo run` set these for xtask itself, and build scripts that watch them would run again.
pub(crate) fn without_xtasks_variables(mut command: Command) -> Command {
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    command
}

/// The workspace's own packages and folders, as cargo describes them.
pub(crate) fn metadata() -> Result<Value> {
    let output = cargo("metadata --no-deps --format-version 1").output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

pub(crate) fn published(metadata: &Value) -> impl Iterator<Item = &Value> {
    let packages = metadata["packages"].as_array().into_iter().flatten();
    packages.filter(|package| package["publish"].is_null())
}

/// Runs a build, and returns what cargo reported of it.
pub(crate) fn build_messages(build: &mut Command) -> Result<Vec<Value>> {
    let output =
        build.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the build failed");
    Ok(serde_json::Deserializer::from_slice(&output.stdout).into_iter().flatten().collect())
}

/// Runs a build, and returns its test programs or else its other programs.
pub(crate) fn executables(build: &mut Command, tests: bool) -> Result<Vec<PathBuf>> {
    let messages = build_messages(build)?;
    let wanted = messages.iter().filter(|message| message["profile"]["test"] == tests);
    Ok(wanted.filter_map(|message| message["executable"].as_str().map(PathBuf::from)).collect())
}

/// Whether the toolchain has the standard library for `target`.
pub(crate) fn has_target(target: &str) -> bool {
    let folder =
        Command::new("rustc").args(["--print", "target-libdir", "--target", target]).output();
    folder.is_ok_and(|it| PathBuf::from(String::from_utf8_lossy(&it.stdout).trim()).is_dir())
}
