//! Builds and starts the program in `xtask/soak`, so that xtask itself compiles without candle.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;

use crate::cargo::{cargo, executables};

#[derive(Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Options {
    /// `--seconds`, `--seed` and the rest, which `--help` lists
    #[arg(allow_hyphen_values = true)]
    options: Vec<String>,
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    // A part of the `host` cell's build, so that nothing is compiled twice.
    let mut build = cargo("test --quiet --workspace --test detection --no-run");
    let programs = executables(&mut build, false)?;
    let program = programs.iter().find(|program| program.ends_with("offramp-soak"));
    let mut soak = Command::new(program.context("cargo built no soak test")?);
    let cause = soak.args(json.then_some("--json")).args(&options.options).exec();
    Err(cause).context("cannot start the soak test")
}
