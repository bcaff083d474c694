//! The hardware matrix. A test that needs hardware is `#[ignore]`d, and has a cell's word in its path:
//! `verbs::` for any RDMA device, and `guest::` for what may only be done to the emulated guest.

mod aarch64;
mod cuda;
mod llama;
mod nvml;
mod python;
mod valkey;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::json;

use crate::cargo::{cargo, executables};
use crate::guest;
use crate::needs::{self, Need};

#[derive(Args)]
pub(crate) struct Options {
    /// Run only this cell, and fail unless it runs tests and passes. May be repeated
    #[arg(long, value_enum, value_name = "CELL")]
    require: Vec<Cell>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Cell {
    Host,
    Softroce,
    CudaStandin,
    NvmlStandin,
    Valkey,
    Llama,
    Python,
    Aarch64,
    Gpu,
    RdmaNic,
}

enum Outcome {
    Passed {
        tests: u64,
    },
    /// Some of the cell's tests could not run here, and `left_out` says which and why.
    PassedInPart {
        tests: u64,
        left_out: String,
    },
    NotRun(String),
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    let required = Vec::from_iter(options.require.iter().flat_map(|cell| cell.needs()));
    if let Some(missing) = needs::missing(&required).filter(|_| options.require.len() > 1) {
        eprintln!("Not every cell can run until you {missing}.");
    }
    let (mut rows, mut all_well) = (Vec::new(), true);
    for cell in Cell::value_variants()
        .iter()
        .filter(|cell| options.require.is_empty() || options.require.contains(cell))
    {
        let (status, detail) = match cell.run() {
            Ok(Outcome::Passed { tests }) => ("passed", format!("{tests} tests")),
            Ok(Outcome::PassedInPart { tests, left_out }) => {
                ("passed", format!("{tests} tests, without {left_out}"))
            }
            Ok(Outcome::NotRun(reason)) => ("not-run", reason),
            Err(cause) => ("failed", format!("{cause:#}")),
        };
        all_well &= status == "passed" || status == "not-run" && options.require.is_empty();
        rows.push((
            cell.to_possible_value().unwrap_or_default().get_name().to_owned(),
            status,
            detail,
        ));
    }
    if json {
        let cells = rows
            .into_iter()
            .map(|(name, status, detail)| (name, json!({"status": status, "reason": detail})));
        println!("{}", json!({"cells": serde_json::Map::from_iter(cells)}));
    } else {
        rows.iter().for_each(|(name, status, detail)| println!("{name:<14}{status:<9}{detail}"));
    }
    ensure!(all_well, "not every cell passed");
    Ok(())
}

impl Cell {
    fn needs(self) -> Vec<Need> {
        let own: &[Need] = match self {
            Self::Softroce => &needs::GUEST_TESTS,
            Self::Valkey => &[needs::OPENSSL, needs::VALKEY],
            Self::Llama => &needs::LLAMA_CELL,
            Self::Python | Self::Gpu => &[needs::PYTHON],
            Self::Aarch64 => &needs::EMULATED_ARM,
            Self::Host | Self::CudaStandin | Self::NvmlStandin | Self::RdmaNic => &[],
        };
        [&needs::BUILD, own].concat()
    }

    fn run(self) -> Result<Outcome> {
        if let Some(missing) = needs::missing(&self.needs()) {
            return Ok(Outcome::NotRun(missing));
        }
        match self {
            Self::Host => count_passes(&mut cargo("test --workspace")),
            Self::Softroce => match guest::obstacle() {
                Some(reason) => Ok(Outcome::NotRun(reason.into())),
                None => run_ignored(
                    guest::command("bash"),
                    "verbs:: guest::",
                    &[loaded_tests()?, linked_tests()?].concat(),
                ),
            },
            Self::RdmaNic => match real_nic_obstacle() {
                Some(reason) => Ok(Outcome::NotRun(reason.into())),
                None => run_ignored(Command::new("bash"), "verbs::", &loaded_tests()?),
            },
            Self::CudaStandin => cuda::standin(),
            Self::Gpu => cuda::gpu(),
            Self::NvmlStandin => nvml::standin(),
            Self::Valkey => valkey::run(),
            Self::Llama => llama::run(),
            Self::Aarch64 => aarch64::run(),
            Self::Python => python::on_the_cpu(),
        }
    }
}

fn real_nic_obstacle() -> Option<&'static str> {
    // Software devices have no bus device behind them.
    let mut devices = fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
    if !devices.any(|device| device.path().join("device/vendor").exists()) {
        return Some("this machine has no RDMA adapter");
    }
    env::var_os("OFFRAMP_RDMA_ADDRESSES")
        .is_none()
        .then_some("set OFFRAMP_RDMA_ADDRESSES to this machine's own RDMA addresses")
}

/// The same build as the `host` cell's, less the programs that have no hardware test.
fn loaded_tests() -> Result<Vec<PathBuf>> {
    with_hardware_tests(executables(&mut cargo("test --workspace --no-run"), true)?)
}

fn linked_tests() -> Result<Vec<PathBuf>> {
    let mut build = cargo(
        "test --no-run --package offramp-sys --package offramp-mr --package offramp-rdma --features offramp-rdma/rdma-sys",
    );
    build.envs(
        needs::old_libclang()
            .filter(|_| env::var_os("LIBCLANG_PATH").is_none())
            .map(|folder| ("LIBCLANG_PATH", folder)),
    );
    with_hardware_tests(executables(&mut build, true)?)
}

fn with_hardware_tests(programs: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let mut kept = Vec::new();
    for program in programs {
        if !Command::new(&program)
            .args(["--ignored", "--list", "--format=terse"])
            .output()?
            .stdout
            .is_empty()
        {
            kept.push(program);
        }
    }
    Ok(kept)
}

/// Runs every program in one shell, since a guest takes long to boot, and one test at a time.
fn run_ignored(mut shell: Command, filters: &str, programs: &[PathBuf]) -> Result<Outcome> {
    let script = format!(
        "status=0; for tests; do \"$tests\" --ignored --test-threads=1 {filters} || status=1; done; exit $status"
    );
    count_passes(shell.args(["-c", &script, "tests"]).args(programs))
}

fn count_passes(tests: &mut Command) -> Result<Outcome> {
    let mut child = tests.stdout(Stdio::piped()).spawn()?;
    let (mut passed, mut failed) = (0, Vec::new());
    for line in
        child.stdout.take().into_iter().flat_map(|output| BufReader::new(output).split(b'\n'))
    {
        let line = String::from_utf8_lossy(&line?).into_owned();
        eprintln!("{line}");
        let count = line
            .strip_prefix("test result: ok. ")
            .and_then(|rest| rest.split(' ').next()?.parse::<u64>().ok());
        passed += count.unwrap_or(0);
        failed.extend(
            line.strip_prefix("test ")
                .and_then(|rest| rest.strip_suffix(" ... FAILED"))
                .map(str::to_owned),
        );
    }
    let status = child.wait()?;
    ensure!(
        status.success(),
        "{}",
        if failed.is_empty() { status.to_string() } else { failed.join(", ") }
    );
    ensure!(passed > 0, "no test ran");
    Ok(Outcome::Passed { tests: passed })
}
