//! Runs everything that needs a GPU, from the folder that this program is in, and writes one result file.

mod benchmark;
mod outcome;
mod program;
mod python;
mod rust_tests;
mod topology;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use offramp_testing::cuda::StandIn;
use serde_json::json;

use crate::outcome::{Outcome, Status};

/// Runs Offramp's GPU tests and benchmark on the first GPU, in under 10 minutes
#[derive(Parser)]
#[command(name = "run")]
struct Options {
    /// The result file. It is replaced, and written again after each part
    #[arg(default_value = "offramp-gpu.json")]
    report: PathBuf,
    /// Run only this part, which then has the time of all. May be repeated
    #[arg(long, value_enum, value_name = "PART")]
    only: Vec<Part>,
    /// The driver is the stand-in, on which torch cannot compute
    #[arg(long)]
    standin: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Topology,
    Gpu,
    Bench,
    Python,
}

/// Each part, and the seconds that it is sure to get. It also gets what those before it have left.
const PARTS: [(Part, u64); 4] =
    [(Part::Topology, 15), (Part::Gpu, 90), (Part::Bench, 280), (Part::Python, 175)];

fn main() -> Result<ExitCode> {
    let (options, start, program) = (Options::parse(), Instant::now(), env::current_exe()?);
    let folder = program.parent().context("this program is in no folder")?;
    // A stand-in's result must never pass for a card's.
    ensure!(
        options.standin || !StandIn::is_loaded(),
        "the stand-in driver is in LD_LIBRARY_PATH: give --standin"
    );
    let mut report =
        json!({"driver": if options.standin { "stand-in" } else { "NVIDIA" }, "parts": {}});
    let save = |report: &serde_json::Value| {
        let path = &options.report;
        fs::write(path, format!("{report:#}\n"))
            .with_context(|| format!("cannot write {}", path.display()))
    };
    save(&report)?;
    let is_wanted = |part: &Part| options.only.is_empty() || options.only.contains(part);
    let unwanted = PARTS.iter().filter(|(part, _)| !is_wanted(part));
    let mut deadline = start + Duration::from_secs(unwanted.map(|(_, seconds)| seconds).sum());
    let mut all_well = true;
    for (part, seconds) in PARTS.into_iter().filter(|(part, _)| is_wanted(part)) {
        deadline += Duration::from_secs(seconds);
        let name = part.to_possible_value().unwrap_or_default().get_name().to_owned();
        let outcome =
            part.run(folder, &options, deadline).unwrap_or_else(|cause| Outcome::stopped(&cause));
        eprintln!("{name}: {outcome}");
        all_well &= outcome.status() == Status::Passed;
        report["parts"][name] = outcome.to_json();
        report["seconds"] = start.elapsed().as_secs().into();
        save(&report)?;
    }
    Ok(if all_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Part {
    fn run(self, folder: &Path, options: &Options, deadline: Instant) -> Result<Outcome> {
        match self {
            Self::Topology => topology::run(folder, deadline),
            Self::Gpu => rust_tests::run(&folder.join("tests"), deadline),
            Self::Bench => benchmark::run(folder, options.standin, deadline),
            Self::Python => python::run(folder, options.standin, deadline),
        }
    }
}
