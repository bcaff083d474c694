//! The `llama` cell: `offramp exec` on an unmodified llama.cpp, with models that the tests generate.

use std::env;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Outcome, count_passes};
use crate::cargo::{cargo, executables};
use crate::conda;

const FOLDER_VARIABLE: &str = "OFFRAMP_LLAMA_BIN";
const PYTHON_VARIABLE: &str = "OFFRAMP_LLAMA_PYTHON";

pub(super) fn run() -> Result<Outcome> {
    let (folder, python) = match program_folder().and_then(|folder| Ok((folder, python()?))) {
        Ok(found) => found,
        Err(cause) => return Ok(Outcome::NotRun(format!("{cause:#}"))),
    };
    let left_out = left_out(&folder);
    let reasons = Vec::from_iter(left_out.iter().map(|(name, why)| format!("{name} ({why})")));
    // Only a user's own build may run part of the cell, so that CI runs all of it.
    if !left_out.is_empty() && env::var_os(FOLDER_VARIABLE).is_none() {
        return Ok(Outcome::NotRun(format!("cannot test {}", reasons.join(", "))));
    }

    // `--lib` leaves the preload library beside the command.
    let program = executables(&mut cargo("build --workspace --lib --test llama"), true)?.pop();
    let mut tests = Command::new(program.context("the build made no test program")?);
    tests.args(["--ignored", "--test-threads=1"]);
    tests.args(left_out.iter().map(|(name, _)| format!("--skip={name}")));
    Ok(match count_passes(tests.env(FOLDER_VARIABLE, folder).env(PYTHON_VARIABLE, python))? {
        Outcome::Passed { tests } if !left_out.is_empty() => {
            Outcome::PassedInPart { tests, left_out: reasons.join(", ") }
        }
        outcome => outcome,
    })
}

fn program_folder() -> Result<PathBuf> {
    let folder = match env::var_os(FOLDER_VARIABLE) {
        Some(folder) => path::absolute(folder)?,
        None => conda::llama_cpp()
            .map(|prefix| prefix.join("bin"))
            .with_context(|| format!("set {FOLDER_VARIABLE} to llama.cpp's programs"))?,
    };
    for name in ["llama-completion", "llama-results", "llama-server"] {
        ensure!(folder.join(name).is_file(), "{} has no {name}", folder.display());
    }
    Ok(folder)
}

/// llama-cpp-python pins an older llama.cpp, so it has an environment of its own.
fn python() -> Result<PathBuf> {
    if let Some(python) = env::var_os(PYTHON_VARIABLE) {
        return Ok(path::absolute(python)?);
    }
    let prefix = conda::environment(
        "llama/python",
        &["llama.cpp=*=cpu*", "llama-cpp-python", "openai"],
        "bin/python",
    );
    let remedy = format!("set {PYTHON_VARIABLE} to a Python with llama-cpp-python and openai");
    Ok(prefix.context(remedy)?.join("bin/python"))
}

/// The tests that this build of llama.cpp cannot run, by a word in their names, and why.
fn left_out(folder: &Path) -> Vec<(&'static str, &'static str)> {
    let mut list = Command::new(folder.join("llama-server"));
    // ggml ignores a Vulkan device that is emulated on the processor, unless it is named.
    let devices = list.arg("--list-devices").env("GGML_VK_VISIBLE_DEVICES", "0").output();
    let has_vulkan =
        devices.is_ok_and(|it| String::from_utf8_lossy(&it.stdout).contains("Vulkan0"));
    let no_vulkan = "it needs a build with Vulkan, and a driver such as mesa-vulkan-drivers";
    let needs = [
        (folder.join("llama-imatrix").is_file(), ("imatrix", "there is no llama-imatrix")),
        (has_vulkan, ("second_back_end", no_vulkan)),
    ];
    needs.into_iter().filter(|(is_met, _)| !is_met).map(|(_, tests)| tests).collect()
}
