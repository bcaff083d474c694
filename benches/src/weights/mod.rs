//! The `weights` benchmark. Every contestant runs once a round, in a fresh process.

pub(crate) mod contestant;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use anyhow::{Result, ensure};
use clap::Args;
use contestant::Timing;
use offramp::Model;
use offramp::transfer::{Checkpoint, IoMode};
use serde_json::{Value, json};

use crate::cgroup::{self, Cap};
use crate::model::ModelName;
use crate::python;
use crate::samples::{Figure, Samples};

const PROMPT: [u32; 10] = [6403, 1980, 253, 655, 28, 281, 253, 1165, 6560, 28];
/// What the cap allows beyond a quarter of the weights, for the program and its KV cache.
const CAP_MARGIN_BYTES: u64 = 32 << 20;

const FIGURES: [Figure; 4] = [
    ("vs_accelerate", "decode 25%", "decode accelerate"),
    ("vs_mmap", "decode 25% capped", "decode mmap capped"),
    ("resident_vs_candle", "decode 100%", "decode candle"),
    ("prefill_vs_resident", "prefill 25%", "prefill 100%"),
];

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    model: ModelName,
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,
    /// Tokens to time in each run
    #[arg(long, default_value = "32")]
    tokens: NonZeroUsize,
    /// For every contestant [default: one for each core]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
}

struct Contestant {
    name: &'static str,
    command: Command,
    /// Pages that are already cached are charged to whoever read them, and would escape a cap.
    starts_cold: bool,
}

pub(crate) fn run(options: &Options) -> Result<Value> {
    let folder = options.model.folder()?;
    let threads = options.threads.map_or_else(thread::available_parallelism, Ok)?;
    let cap = Cap::new(Model::open(&folder)?.footprint().weight_bytes / 4 + CAP_MARGIN_BYTES);
    let (mut contestants, not_run) = line_up(&folder, &cap)?;
    for contestant in &mut contestants {
        contestant
            .command
            .arg(format!("--tokens={}", options.tokens))
            .env("RAYON_NUM_THREADS", threads.to_string());
        contestant.command.env("OMP_NUM_THREADS", threads.to_string()).stderr(Stdio::inherit());
    }

    let (mut samples, mut first_tokens) = (Samples::default(), None);
    for round in 1..=options.rounds.get() {
        for Contestant { name, command, starts_cold } in &mut contestants {
            if *starts_cold {
                evict(&folder)?;
            }
            let output = command.output()?;
            ensure!(output.status.success(), "{name} failed: {}", output.status);
            let timing: Timing = serde_json::from_slice(&output.stdout)?;
            eprintln!("round {round}: {name}: {:.1} tokens/s", timing.tokens_per_second);
            ensure!(
                *first_tokens.get_or_insert(timing.tokens.clone()) == timing.tokens,
                "{name} generated other tokens"
            );
            samples.add(format!("decode {name}"), timing.tokens_per_second);
            if let Some(rate) = timing.prefill_tokens_per_second {
                samples.add(format!("prefill {name}"), rate);
            }
        }
    }
    let mut results = samples.results(&FIGURES);
    (results["not_run"], results["threads"]) = (json!(not_run), json!(threads));
    Ok(results)
}

/// The contestants that can run here, and why any figure cannot be had.
fn line_up(
    folder: &Path,
    cap: &Result<Cap>,
) -> Result<(Vec<Contestant>, BTreeMap<&'static str, String>)> {
    let program = env::current_exe()?;
    let rust = |name, engine: &str, options: &[&str]| {
        let mut command = Command::new(&program);
        command.args(["weights-contestant", engine]).arg(folder).args(options);
        Contestant { name, command, starts_cold: false }
    };
    let mut contestants = vec![
        rust("candle", "candle", &[]),
        rust("100%", "100%", &["--prefill"]),
        rust("25%", "25%", &["--prefill"]),
    ];
    let mut not_run = BTreeMap::new();
    match python::interpreter() {
        Ok(python) => {
            let mut command = Command::new(python);
            command.arg(python::peers_folder().join("transformers_decode.py")).arg(folder).args([
                "accelerate",
                "--dtype=float32",
                "--prompt-ids",
            ]);
            command.args(PROMPT.map(|id| id.to_string()));
            contestants.push(Contestant { name: "accelerate", command, starts_cold: false });
        }
        Err(cause) => drop(not_run.insert("vs_accelerate", format!("{cause:#}"))),
    }
    match cap {
        Ok(cap) => {
            for (name, engine) in [("25% capped", "25%"), ("mmap capped", "mmap")] {
                let capped = rust(name, engine, &["--cgroup", &cap.folder().to_string_lossy()]);
                contestants.push(Contestant { starts_cold: true, ..capped });
            }
        }
        Err(cause) => drop(not_run.insert("vs_mmap", format!("{cause:#}"))),
    }
    Ok((contestants, not_run))
}

pub(crate) fn checkpoint_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let checkpoint = Checkpoint::open(folder, IoMode::default())?;
    let files: BTreeSet<_> =
        checkpoint.tensors().values().map(|tensor| tensor.file.clone()).collect();
    Ok(files.into_iter().collect())
}

pub(crate) fn evict(folder: &Path) -> Result<()> {
    checkpoint_files(folder)?.iter().try_for_each(|path| cgroup::evict(path))
}
