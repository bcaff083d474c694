//! `offramp experts`.

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use offramp::plan::ExpertTrace;
use serde::Serialize;

const MAX_TRACE_BYTES: u64 = 256 << 20;

#[derive(Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Replay a router's choices through the scheduler's policy, and count the hits
    Replay {
        /// One token a line, as JSON with `experts`, or - for standard input
        trace: PathBuf,
        /// The cache's size in experts, of all layers together
        #[arg(long, value_name = "EXPERTS")]
        capacity: usize,
    },
}

/// The JSON document, and the table that shows it.
#[derive(Serialize)]
struct Report {
    hits_by_token: Vec<usize>,
    layers: usize,
    distinct_experts: usize,
    capacity_experts: usize,
    uses: usize,
    hit_rate: f64,
    misses_per_token: f64,
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    let Command::Replay { trace, capacity } = &options.command;
    let trace = read_trace(trace)?;
    let hits_by_token = trace.replay(*capacity)?;
    let [hits, uses] = [&hits_by_token, &trace.uses_by_token()].map(|it| it.iter().sum::<usize>());
    let report = Report {
        hits_by_token,
        layers: trace.experts_by_layer().len(),
        distinct_experts: trace.experts_by_layer().iter().sum(),
        capacity_experts: *capacity,
        uses,
        hit_rate: hits as f64 / uses as f64,
        misses_per_token: (uses - hits) as f64 / trace.tokens() as f64,
    };
    match json {
        true => writeln!(io::stdout(), "{}", serde_json::to_string(&report)?)?,
        false => write!(io::stdout(), "{report}")?,
    }
    Ok(())
}

/// Reads a file, or standard input as `-`.
pub(crate) fn read_trace(path: &Path) -> Result<ExpertTrace> {
    let (file, name) = match path == "-" {
        true => (Path::new("/dev/stdin"), "standard input".into()),
        false => (path, path.display().to_string()),
    };
    let text = match offramp_util::read_text(file, MAX_TRACE_BYTES) {
        Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
            bail!("{name} is not UTF-8 text: decompress or convert the trace first")
        }
        text => text.with_context(|| format!("cannot read {name}"))?,
    };
    ExpertTrace::from_json_lines(&text).context(name)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { layers, distinct_experts, capacity_experts, misses_per_token, .. } = self;
        let tokens = self.hits_by_token.len();
        let uses_per_token = self.uses as f64 / tokens as f64;
        writeln!(
            f,
            "trace     {tokens} tokens, {layers} layers, {distinct_experts} different experts"
        )?;
        writeln!(f, "cache     {capacity_experts} experts, empty at first")?;
        writeln!(f, "hit rate  {:.1}%", 100.0 * self.hit_rate)?;
        writeln!(f, "misses    {misses_per_token:.1} a token, of {uses_per_token:.1} experts used")
    }
}
