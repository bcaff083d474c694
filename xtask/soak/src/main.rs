//! The soak test, which `cargo xtask soak` runs: weights, an optimizer and a KV cache share one
//! runtime and one budget, from several threads, while its tiers misbehave.
//!
//! A call may fail while a fault is in force. It may never give a wrong byte or hang, and it must
//! work again once the fault is over.

mod faults;
mod heap;
mod pattern;
mod peer;
mod resources;
mod rig;
mod rounds;
mod tally;
mod tenants;
mod watchdog;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use serde_json::{Map, Value, json};

use crate::peer::Sabotage;
use crate::tenants::Workload;

#[derive(Clone, Parser)]
#[command(bin_name = "cargo xtask soak")]
struct Options {
    /// Run for this long, and on until a million transfers for each ten minutes of it are done
    #[arg(long, default_value_t = 600)]
    seconds: u32,
    /// Repeat a run's choices, though not the order in which its threads make them [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Run only this workload, with no least number of transfers. May be repeated
    #[arg(long, value_enum, value_name = "WORKLOAD")]
    only: Vec<Workload>,
    /// Count a call as deadlocked after this many seconds
    #[arg(long, default_value_t = 60, value_name = "SECONDS")]
    patience: u64,
    /// Put the files on this folder's disk
    #[arg(long, default_value = "/var/tmp")]
    folder: PathBuf,
    /// Break the peer's engine in a way that the run must notice
    #[arg(long, value_enum)]
    sabotage: Option<Sabotage>,
    /// Print one JSON document, and nothing else, on standard output
    #[arg(long)]
    json: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let folder = tempfile::Builder::new().prefix("offramp-soak-").tempdir_in(&options.folder);
    let folder = folder.with_context(|| format!("cannot write in {}", options.folder.display()))?;
    heap::steady();
    faults::install(seed);

    let (start, path, copy) = (Instant::now(), folder.path().to_owned(), options.clone());
    let outcome = watchdog::supervise(Duration::from_secs(options.patience), move || {
        rounds::run(&copy, seed, &path)
    });
    // The limit on file sizes also holds for the output.
    faults::end_for_good();

    let mut figures = Map::new();
    figures.insert("seed".into(), seed.into());
    figures.insert("seconds".into(), start.elapsed().as_secs().into());
    figures.extend(tally::counts().map(|(name, count)| (name, count.into())));
    figures.extend(outcome.iter().flatten().cloned());
    if options.json {
        let failure = outcome.as_ref().err().map(|cause| format!("{cause:#}"));
        println!("{}", json!({"passed": outcome.is_ok(), "failure": failure, "figures": figures}));
    } else {
        let figure = |(name, value): (&String, &Value)| println!("{name:<32}{value}");
        figures.iter().for_each(figure);
    }
    outcome.map(drop).with_context(|| format!("the soak test failed with --seed {seed}"))
}
