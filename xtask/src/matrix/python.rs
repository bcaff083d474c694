//! The `python` cell, and the Python package's part of the `gpu` cell: pytest on the installed wheel.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use offramp_testing::process::complete;
use regex::Regex;

use super::Outcome;
use crate::cuda::standin_folder;
use crate::python::{TESTS, Wheel, interpreter};

pub(super) fn on_the_cpu() -> Result<Outcome> {
    let python = match interpreter() {
        Ok(python) => python,
        Err(cause) => return Ok(Outcome::NotRun(format!("{cause:#}"))),
    };
    let mut pytest = pytest(&Wheel::install(python, "dev")?);
    pytest.args(["--standin", "-m", "not cuda"]);
    // torch must not take the stand-in for a card.
    pytest.env("LD_LIBRARY_PATH", standin_folder()?).env("CUDA_VISIBLE_DEVICES", "");
    Ok(Outcome::Passed { tests: count_passes(pytest.env_remove("OFFRAMP_CUDA_STANDIN"))? })
}

pub(super) fn on_the_gpu() -> Result<u64> {
    let mut pytest = pytest(&Wheel::install(interpreter()?, "release")?);
    count_passes(pytest.args(["--device=cuda", "-m", "not standin"]))
}

fn pytest(wheel: &Wheel) -> Command {
    let mut command = wheel.python();
    command.args(["-m", "pytest", "--quiet", "--wheel", TESTS]);
    command
}

fn count_passes(pytest: &mut Command) -> Result<u64> {
    let report = tempfile::NamedTempFile::new()?;
    complete(pytest.arg("--junit-xml").arg(report.path()))?;
    let text = fs::read_to_string(report.path())?;
    let count = Regex::new(r#"skipped="0" tests="(\d+)""#)?.captures(&text);
    Ok(count.context("pytest skipped tests")?[1].parse()?)
}
