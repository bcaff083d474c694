//! Development tasks: `cargo xtask --help`.
#![forbid(unsafe_code)]

mod bench;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
struct Cli {
    #[command(subcommand)]
    task: Task,
    /// Print one JSON document, and nothing else, on standard output
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Task {
    /// Measure Offramp against its peers, as ratios from one interleaved run
    Bench(bench::Options),
}

fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    match cli.task {
        Task::Bench(options) => bench::run(&options, cli.json),
    }
}
