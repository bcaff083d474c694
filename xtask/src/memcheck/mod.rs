//! The tests of the crates that use `unsafe` under valgrind, and io_uring's under AddressSanitizer.

mod exceptions;
mod program;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::{env, iter, thread};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use exceptions::{LEAKING, LEFT_OUT, names};
use program::{Program, Row};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde::Serialize;
use serde_json::json;

use crate::cargo::{cargo, metadata, published};
use crate::cuda::standin_folder;

#[derive(Args)]
pub(crate) struct Options {
    /// Use only this tool
    #[arg(long, value_enum)]
    tool: Option<Tool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
enum Tool {
    Valgrind,
    Asan,
}

const UNOPTIMISED: [&str; 4] = ["offramp-sys", "offramp-mr", "offramp-transfer", "offramp-rdma"];
/// Their tests run optimised code, which branches on padding, so valgrind checks only addresses and
/// leaks. None of them makes uninitialised memory.
const OPTIMISED: [&str; 4] = ["offramp-cuda", "offramp-compute", "offramp-candle", "offramp-optim"];

const VALGRIND: &str = "--quiet --error-exitcode=99 --trace-children=yes --fair-sched=yes";
/// A detached thread's memory is only ever "possibly" lost.
const LEAKS: &str = "--leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite";

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    let mut rows = Vec::new();
    if options.tool != Some(Tool::Asan) {
        rows.extend(under_valgrind()?);
    }
    if options.tool != Some(Tool::Valgrind) {
        rows.extend(under_asan()?);
    }
    rows.retain(|row| row.tests > 0);
    if json {
        let [left_out, leaking] = [LEFT_OUT, LEAKING].map(|it| BTreeMap::from_iter(it.to_vec()));
        println!(
            "{}",
            json!({"programs": rows, "not_under_valgrind": left_out, "may_leak": leaking})
        );
    } else {
        LEFT_OUT.iter().for_each(|(test, reason)| println!("not under valgrind: {test}: {reason}"));
        LEAKING.iter().for_each(|(test, reason)| println!("may leak: {test}: {reason}"));
        for Row { tool, program, tests, passed, seconds } in &rows {
            let (tool, status) = (format!("{tool:?}"), if *passed { "passed" } else { "failed" });
            println!("{tool:<10}{program:<36}{status:<8}{tests:>3} tests {seconds:>4} s");
        }
    }
    ensure!(rows.iter().all(|row| row.passed), "not every program passed");
    Ok(())
}

fn under_valgrind() -> Result<Vec<Row>> {
    Command::new("valgrind").arg("--version").output().context("cannot run valgrind")?;
    let (packages, driver) = ([&UNOPTIMISED[..], &OPTIMISED].concat(), standin_folder()?);
    // A part of the `host` cell's build, so that nothing is compiled twice.
    let mut build = cargo("test --quiet --workspace --no-run --lib");
    build.args(test_targets(&packages)?.iter().map(|name| format!("--test={name}")));
    let mut programs = program::build(&mut build, &packages)?;
    for exception in LEFT_OUT.iter().chain(LEAKING) {
        let exists = programs.iter().flat_map(|it| &it.tests).any(|it| names(&[*exception], it));
        ensure!(exists, "{} is listed as an exception, but there is no such test", exception.0);
    }
    programs.iter_mut().for_each(|program| program.tests.retain(|test| !names(LEFT_OUT, test)));
    // Those with the most tests start first, so that the cores finish together.
    programs.sort_by_key(|program| program.tests.len());

    let check = |program: Program| {
        program.check(Tool::Valgrind, |finds_leaks| {
            let mut valgrind = Command::new("valgrind");
            valgrind.env("LD_LIBRARY_PATH", &driver).env_remove("OFFRAMP_CUDA_STANDIN");
            valgrind.args(VALGRIND.split(' ').chain(LEAKS.split(' ').filter(|_| finds_leaks)));
            let is_optimised = OPTIMISED.contains(&&*program.package);
            valgrind.args(is_optimised.then_some("--undef-value-errors=no")).arg(&program.path);
            valgrind
        })
    };
    let (queue, cores) = (Mutex::new(programs), thread::available_parallelism()?.get());
    let work = || -> Result<Vec<Row>> {
        deny_io_uring()?;
        iter::from_fn(|| queue.lock().ok()?.pop()).map(check).collect()
    };
    thread::scope(|scope| {
        let mut rows = Vec::new();
        for worker in Vec::from_iter((0..cores).map(|_| scope.spawn(work))) {
            rows.extend(worker.join().ok().context("a thread panicked")??);
        }
        rows.sort_by(|row, other| row.program.cmp(&other.program));
        Ok(rows)
    })
}

fn test_targets(packages: &[&str]) -> Result<BTreeSet<String>> {
    let metadata = metadata()?;
    let packages =
        published(&metadata).filter(|it| packages.iter().any(|name| it["name"] == *name));
    let targets = packages.filter_map(|package| package["targets"].as_array()).flatten();
    // `layouts` compares constants, and exists only with the `rdma-sys` feature.
    let tests = targets.filter(|target| target["kind"][0] == "test" && target["name"] != "layouts");
    Ok(tests.filter_map(|target| target["name"].as_str()).map(Into::into).collect())
}

/// Valgrind does not see what a ring writes. So this thread's children find no io_uring, and their
/// disk engines fall back to threads.
fn deny_io_uring() -> Result<()> {
    let calls = [(libc::SYS_io_uring_setup, Vec::new())].into();
    let (allow, refuse) = (SeccompAction::Allow, SeccompAction::Errno(libc::ENOSYS as u32));
    let filter = SeccompFilter::new(calls, allow, refuse, env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

fn under_asan() -> Result<Vec<Row>> {
    let metadata = metadata()?;
    let folder = metadata["target_directory"].as_str().context("cargo reports no target folder")?;
    // Naming the target keeps the flag from build scripts and macros.
    let mut build = cargo("test --quiet --no-run --package offramp-transfer --target host-tuple");
    build.env("RUSTC_BOOTSTRAP", "1").env("RUSTFLAGS", "-Zsanitizer=address");
    build.arg("--target-dir").arg(Path::new(folder).join("asan"));
    build.env("CARGO_BUILD_BUILD_DIR", Path::new(folder).join("asan"));
    let check = |program: &Program| {
        program.check(Tool::Asan, |finds_leaks| {
            let mut tests = Command::new(&program.path);
            tests.env("ASAN_OPTIONS", format!("detect_leaks={}", u8::from(finds_leaks)));
            tests
        })
    };
    program::build(&mut build, &["offramp-transfer"])?.iter().map(check).collect()
}
