//! `offramp kv replay`.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use offramp::kv::{HitDensity, Lru, Trace};
use rayon::prelude::*;
use serde::Serialize;

#[derive(Args)]
pub(super) struct Options {
    /// One request a line, as JSON with `hash_ids`, or - for standard input
    trace: PathBuf,
    /// The cache's size in blocks, or a list of sizes
    #[arg(long, required = true, value_name = "BLOCKS", value_delimiter = ',', value_parser = |blocks: &str| blocks.trim().parse::<usize>())]
    capacity: Vec<usize>,
}

/// The JSON document, and the table that shows it.
#[derive(Serialize)]
struct Report {
    /// At the first capacity.
    hits_by_request: Vec<usize>,
    requested_blocks: usize,
    distinct_blocks: usize,
    capacities: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    capacity_blocks: usize,
    hit_ratio: f64,
    lru_hit_ratio: f64,
    optimal_hit_ratio: f64,
}

pub(super) fn run(options: &Options, json: bool) -> Result<()> {
    let trace = read(&options.trace)?;
    crate::start_threads(None)?;
    let requested_blocks = trace.requested_blocks();
    let ratio = |hits: &[usize]| hits.iter().sum::<usize>() as f64 / requested_blocks.max(1) as f64;
    let replay = |&capacity_blocks: &usize| {
        let ((hits, lru), optimum) = rayon::join(
            || {
                (
                    trace.replay(capacity_blocks, HitDensity::default()),
                    trace.replay(capacity_blocks, Lru::default()),
                )
            },
            || trace.optimum(capacity_blocks),
        );
        let [hit_ratio, lru_hit_ratio, optimal_hit_ratio] =
            [&hits, &lru, &optimum].map(|it| ratio(it));
        (hits, Row { capacity_blocks, hit_ratio, lru_hit_ratio, optimal_hit_ratio })
    };
    let (mut hits, capacities): (Vec<_>, _) = options.capacity.par_iter().map(replay).unzip();
    let report = Report {
        hits_by_request: hits.swap_remove(0),
        requested_blocks,
        distinct_blocks: trace.distinct_blocks(),
        capacities,
    };
    match json {
        true => writeln!(io::stdout(), "{}", serde_json::to_string(&report)?)?,
        false => write!(io::stdout(), "{report}")?,
    }
    Ok(())
}

fn read(path: &Path) -> Result<Trace> {
    if path == Path::new("-") {
        return Trace::read(io::stdin().lock()).context("standard input");
    }
    let read = || anyhow::Ok(Trace::read(BufReader::new(File::open(path)?))?);
    read().with_context(|| path.display().to_string())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (requests, blocks) = (self.hits_by_request.len(), self.requested_blocks);
        writeln!(
            f,
            "{requests} requests for {blocks} blocks, {} of them distinct\n",
            self.distinct_blocks
        )?;
        writeln!(f, "{:>10}{:>10}{:>10}{:>10}", "capacity", "offramp", "LRU", "optimum")?;
        for row in &self.capacities {
            let [ours, lru, optimum] = [row.hit_ratio, row.lru_hit_ratio, row.optimal_hit_ratio]
                .map(|ratio| 100.0 * ratio);
            writeln!(f, "{:>10}{ours:>9.1}%{lru:>9.1}%{optimum:>9.1}%", row.capacity_blocks)?;
        }
        Ok(())
    }
}
