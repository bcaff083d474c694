//! Builds the targets in `xtask/fuzz` for libFuzzer, on stable Rust, and runs them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Args, value_parser};
use serde_json::{Value, json};

use crate::cargo::{cargo, executables};

const SOURCES: &str = "xtask/fuzz";
const OUTPUT: &str = "target/fuzz";
const COVERAGE_FLAGS: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";
/// An input that takes longer counts as a hang.
const MAX_SECONDS_FOR_AN_INPUT: u32 = 20;

/// Each target, and the golden files under `crates/` that it starts from, beside those in its own
/// folder of `xtask/fuzz/seeds`. Files with `+` between them make one input.
const TARGETS: [(&str, &[&str]); 10] = [
    ("topology", &["offramp-topo/tests/every-field-v1.json"]),
    ("rdma_messages", &["offramp-rdma/tests/protocol-v1.hex"]),
    (
        "kv_folder",
        &["offramp-kv/tests/golden/kv-v1-40-0.index+offramp-kv/tests/golden/kv-v1-40-0.blocks"],
    ),
    ("kv_trace", &[]),
    ("valkey_value", &["offramp-valkey/tests/value-v1.hex"]),
    ("safetensors", &["offramp-optim/tests/data/checkpoint-v1.safetensors"]),
    (
        "plan_files",
        &["offramp-plan/tests/golden/trace.json+offramp-plan/tests/golden/machine.json"],
    ),
    ("planner", &[]),
    ("model_files", &["offramp/tests/golden/kv-model/config.json"]),
    (
        "catalog",
        &["offramp-catalog/tests/hardware-v1.json", "offramp-catalog/tests/classes-v1.json"],
    ),
];

#[derive(Args)]
pub(crate) struct Options {
    /// The one target to run [default: all, one on each core]
    #[arg(value_parser = PossibleValuesParser::new(TARGETS.map(|(name, _)| name)))]
    target: Option<String>,
    /// How long each target runs
    #[arg(long, default_value_t = 60, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
    /// Makes the search repeatable from the same corpus [default: random]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    seed: Option<u32>,
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    let programs = build(options.target.as_deref())?;
    let (waiting, outcomes) = (Mutex::new(programs.iter()), Mutex::new(Vec::new()));
    let cores = thread::available_parallelism()?.get();
    thread::scope(|scope| {
        for _ in 0..cores {
            scope.spawn(|| {
                while let Some(program) = next(&waiting) {
                    let outcome = fuzz(program, options);
                    outcomes.lock().expect("no thread panics").push(outcome);
                }
            });
        }
    });
    let mut outcomes: Vec<_> = outcomes.into_inner()?.into_iter().collect::<Result<_>>()?;
    outcomes.sort_by_key(|outcome| outcome["target"].to_string());
    if json {
        println!("{}", json!({"targets": outcomes}));
    }
    let failed = outcomes.iter().filter(|outcome| outcome["passed"] == false).count();
    ensure!(failed == 0, "{failed} of {} targets failed", outcomes.len());
    Ok(())
}

fn next<I: Iterator>(shared: &Mutex<I>) -> Option<I::Item> {
    shared.lock().expect("no thread panics").next()
}

fn build(target: Option<&str>) -> Result<Vec<PathBuf>> {
    // With a `--target`, the flags spare build scripts and macros.
    let mut build = cargo(&format!(
        "build --locked --release --target host-tuple \
         --manifest-path {SOURCES}/Cargo.toml --target-dir {OUTPUT}"
    ));
    build.env_remove("CARGO_ENCODED_RUSTFLAGS").env("RUSTFLAGS", COVERAGE_FLAGS);
    executables(build.args(target.iter().flat_map(|name| ["--bin", name])), false)
}

/// Runs one target, and says how it went on standard error.
fn fuzz(program: &Path, options: &Options) -> Result<Value> {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let folder = Path::new(OUTPUT).join("runs").join(&*name);
    let [corpus, scratch, log] = ["corpus", "scratch", "log"].map(|part| folder.join(part));
    [&corpus, &scratch].into_iter().try_for_each(fs::create_dir_all)?;
    for (number, seed) in seeds(&name)?.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed)?;
    }
    let dictionary = Path::new(SOURCES).join(format!("{name}.dict"));
    let status = Command::new(program)
        .arg(corpus)
        .arg(format!("-max_total_time={}", options.seconds))
        .arg(format!("-timeout={MAX_SECONDS_FOR_AN_INPUT}"))
        .arg(format!("-artifact_prefix={}/", folder.display()))
        .args(["-print_final_stats=1", "-len_control=0"])
        .args(options.seed.map(|seed| format!("-seed={seed}")))
        .args(dictionary.exists().then(|| format!("-dict={}", dictionary.display())))
        .env("TMPDIR", &scratch)
        .stderr(File::create(&log)?)
        .status()?;
    fs::remove_dir_all(scratch)?;

    let text = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
    let after = |label| text.rsplit_once(label)?.1.split_whitespace().next();
    let count = |label| after(label).and_then(|word| word.parse().ok()).unwrap_or(0u64);
    let (inputs, edges) = (count("number_of_executed_units:"), count(" cov:"));
    let passed = status.success() && inputs > 0;
    let failing_input = after("Test unit written to");
    if passed {
        eprintln!("{name:<16}passed{inputs:>12} inputs{edges:>8} edges");
    } else {
        let is_progress = |line: &&str| line.starts_with('#') || line.starts_with("\tNEW_FUNC");
        let report = Vec::from_iter(text.lines().filter(|line| !is_progress(line))).join("\n");
        let again = format!("{} {}", program.display(), failing_input.unwrap_or_default());
        eprintln!("{report}\n{name:<16}FAILED. To see it again: {again}");
    }
    Ok(json!({
        "target": name, "passed": passed, "inputs": inputs, "edges": edges,
        "failing_input": failing_input,
    }))
}

fn seeds(name: &str) -> Result<Vec<Vec<u8>>> {
    let listed = TARGETS.iter().find(|(target, _)| *target == name);
    let (_, golden) = listed.with_context(|| format!("add {name} to xtask/src/fuzz.rs"))?;
    let read = |path: PathBuf| fs::read(&path).with_context(|| path.display().to_string());
    let mut seeds = Vec::new();
    for entry in fs::read_dir(Path::new(SOURCES).join("seeds").join(name)).into_iter().flatten() {
        seeds.push(read(entry?.path())?);
    }
    for files in *golden {
        let parts = files.split('+').map(|file| read(Path::new("crates").join(file)));
        let bytes = parts.collect::<Result<Vec<_>>>()?.concat();
        match files.ends_with(".hex") {
            true => seeds.extend(String::from_utf8(bytes)?.lines().filter_map(from_hex)),
            false => seeds.push(bytes),
        }
    }
    Ok(seeds)
}

fn from_hex(line: &str) -> Option<Vec<u8>> {
    let digits = line.replace(' ', "");
    let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
    (0..digits.len()).step_by(2).map(byte).collect()
}
