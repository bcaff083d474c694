//! offramp-topo's tests against the stand-in for NVML, in a process for each machine that it presents.

use std::process::Command;

use anyhow::{Context, Result};

use super::{Outcome, count_passes};
use crate::cargo::{cargo, executables};
use crate::cuda::nvml_standin_folder;

/// Each is also the name of a test. The stand-in has no machine called `no_driver`.
const MACHINES: [&str; 7] =
    ["cube_mesh", "nvswitch", "bridged_pair", "mig", "c2c", "not_supported", "no_driver"];

pub(super) fn standin() -> Result<Outcome> {
    let mut build = cargo("test --workspace --test nvml --no-run");
    let tests = executables(&mut build, true)?.pop().context("the build made no test program")?;
    let folder = nvml_standin_folder()?;

    let mut passed = 0;
    for machine in MACHINES {
        let mut run = Command::new(&tests);
        run.args(["--ignored", "--exact", machine]);
        run.env("LD_LIBRARY_PATH", &folder).env("OFFRAMP_NVML_STANDIN", machine);
        if let Outcome::Passed { tests } = count_passes(&mut run).context(machine)? {
            passed += tests;
        }
    }
    Ok(Outcome::Passed { tests: passed })
}
