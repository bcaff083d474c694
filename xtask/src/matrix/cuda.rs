//! A crate's GPU tests are its test target called `cuda`. Those under `cuda::` run in both cells,
//! and those under `cuda_standin::` need the stand-in driver's controls.

use std::process::Command;

use anyhow::Result;

use super::{Outcome, python, run_ignored};
use crate::cuda::{ON_ANY_DRIVER, obstacle, standin_folder, test_programs};

pub(super) fn standin() -> Result<Outcome> {
    let mut shell = Command::new("bash");
    shell.env("LD_LIBRARY_PATH", standin_folder()?).env_remove("OFFRAMP_CUDA_STANDIN");
    run_ignored(shell, &format!("{ON_ANY_DRIVER} cuda_standin::"), &test_programs()?)
}

pub(super) fn gpu() -> Result<Outcome> {
    if let Some(reason) = obstacle() {
        return Ok(Outcome::NotRun(reason.into()));
    }
    Ok(match run_ignored(Command::new("bash"), ON_ANY_DRIVER, &test_programs()?)? {
        Outcome::Passed { tests } => Outcome::Passed { tests: tests + python::on_the_gpu()? },
        other => other,
    })
}
