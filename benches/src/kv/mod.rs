//! The `kv` benchmark. Within each part, the two sides take turns.

mod bookkeeping;
mod first_token;
mod restores;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::Value;

use crate::model::ModelName;
use crate::samples::{Figure, Samples};

const FIGURES: [Figure; 4] = [
    ("disk_vs_limit", "disk restore GB/s", "disk limit GB/s"),
    ("valkey_vs_benchmark", "valkey restore GB/s", "valkey benchmark GB/s"),
    ("first_token_speedup", "first token uncached ms", "first token cached ms"),
    ("blocks_per_microsecond", "one microsecond ns", "bookkeeping ns/block"),
];

#[derive(Args)]
pub(crate) struct Options {
    /// Run only these parts
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Part>,
    #[command(flatten)]
    model: ModelName,
    /// A folder on the disk to measure [default: the build's]
    #[arg(long)]
    folder: Option<PathBuf>,
    /// The first token, which is slow without a cache, gets a third of them
    #[arg(long, default_value = "9")]
    rounds: NonZeroUsize,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Disk,
    Valkey,
    FirstToken,
    Bookkeeping,
}

pub(crate) fn run(options: &Options) -> Result<Value> {
    let program = std::env::current_exe()?;
    let parent = options.folder.as_deref().or(program.parent()).unwrap_or(Path::new("."));
    let (mut samples, rounds) = (Samples::default(), options.rounds.get());
    let mut not_run = serde_json::Map::new();
    let is_wanted = |part: &&Part| options.only.is_empty() || options.only.contains(part);
    for part in Part::value_variants().iter().filter(is_wanted) {
        let folder = tempfile::tempdir_in(parent)?;
        let (name, outcome) = match part {
            Part::Disk => ("disk", restores::from_disk(folder.path(), rounds, &mut samples)),
            Part::Valkey => ("valkey", restores::from_valkey(rounds, &mut samples)),
            Part::FirstToken => (
                "first token",
                first_token::run(&options.model, folder.path(), rounds.div_ceil(3), &mut samples),
            ),
            Part::Bookkeeping => ("bookkeeping", bookkeeping::run(rounds, &mut samples)),
        };
        if let Some(obstacle) = outcome? {
            not_run.insert(name.into(), obstacle.into());
        }
    }
    let mut results = samples.results(&FIGURES);
    results["not_run"] = not_run.into();
    Ok(results)
}

/// Why a part could not run on this machine, if it could not.
type Obstacle = Option<String>;
