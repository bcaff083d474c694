//! The `llama` benchmark: `llama-server` under `offramp exec`, against the same server alone.

mod capped;
mod contestant;
mod large;
mod models;
mod serving;
mod text;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::thread;

use anyhow::Result;
use clap::{Args, ValueEnum};
use contestant::Programs;
pub(crate) use contestant::llama_program;
pub(crate) use models::in_bfloat16;
use models::{DENSE, MIXTURE};
use serde_json::{Value, json};

use crate::cgroup::Cap;
use crate::samples::{Figure, Samples};

const FIGURES: [Figure; 7] = [
    ("prefill_vs_resident_dense", "prefill dense 25%", "prefill dense alone"),
    ("prefill_vs_resident_mixture", "prefill mixture 25%", "prefill mixture alone"),
    ("decode_vs_no_repack_dense", "decode dense 100%", "decode dense alone"),
    ("decode_vs_no_repack_mixture", "decode mixture 100%", "decode mixture alone"),
    ("four_requests_vs_one", "4 requests dense 50%", "1 request dense 50%"),
    ("vs_mmap_dense", "capped dense", "capped dense mmap"),
    ("vs_mmap_mixture", "capped mixture", "capped mixture mmap"),
];

#[derive(Args)]
pub(crate) struct Options {
    /// Run only these parts, with commas between [default: all]
    #[arg(long, value_enum, value_delimiter = ',', value_name = "PARTS")]
    only: Vec<Part>,
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// For every contestant [default: one for each core]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
    /// A folder with 19 GB free for the large model, on the disk to measure [default: the build's]
    #[arg(long)]
    folder: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// A 512-token prompt at a 25% budget, against llama.cpp alone
    Prefill,
    /// Decoding at 100%, against llama.cpp alone
    Decode,
    /// Four requests at once against one, at 50%
    Parallel,
    /// Decoding against llama.cpp's `mmap`, under one memory cap
    Mmap,
    /// Start-up and peak memory with an 18.6 GB synthetic mixture
    Large,
}

/// What every part needs.
struct Bench {
    programs: Programs,
    rounds: usize,
    samples: Samples,
}

impl Bench {
    fn record(&mut self, name: String, value: f64) {
        eprintln!("{name}: {value:.2}");
        self.samples.add(name, value);
    }
}

pub(crate) fn run(options: &Options) -> Result<Value> {
    let threads = options.threads.map_or_else(thread::available_parallelism, Ok)?;
    let (programs, rounds) = (Programs::find(threads)?, options.rounds.get());
    let mut bench = Bench { programs, rounds, samples: Samples::default() };
    let wants = |part| options.only.is_empty() || options.only.contains(&part);
    let mut not_run = BTreeMap::new();
    for source in [DENSE, MIXTURE] {
        if wants(Part::Prefill) {
            serving::prefill(&mut bench, &source.open()?)?;
        }
        if wants(Part::Decode) {
            serving::decode(&mut bench, &source.open()?)?;
        }
    }
    if wants(Part::Parallel) {
        serving::parallel(&mut bench, &DENSE.open()?)?;
    }
    if wants(Part::Mmap) {
        match Cap::new(1 << 30).and_then(|cap| cap.peak_bytes()) {
            Ok(_) => {
                capped::run(&mut bench, &DENSE.open()?, 50)?;
                capped::run(&mut bench, &MIXTURE.open()?, 40)?;
            }
            Err(cause) => drop(not_run.insert("vs_mmap", format!("{cause:#}"))),
        }
    }
    if wants(Part::Large) {
        large::run(&mut bench, options.folder.as_deref())?;
    }

    let mut results = bench.samples.results(&FIGURES);
    for (figure, median, target) in large::FIGURES {
        if let Some(value) = results["medians"][median].as_f64() {
            results["figures"][figure] = json!(value / target);
        }
    }
    (results["not_run"], results["threads"]) = (json!(not_run), json!(threads));
    Ok(results)
}
