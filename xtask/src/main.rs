//! Development tasks: `cargo xtask --help`.
#![forbid(unsafe_code)]

mod bench;
mod cargo;
mod codegen;
mod guest;
mod layers;
mod matrix;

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
    /// Generate the verbs bindings from the installed headers
    Codegen(codegen::Options),
    /// Fail if a crate depends on one that it may not
    Layers,
    /// Run the tests on each kind of hardware, or say why they cannot run
    Matrix(matrix::Options),
}

fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
    match cli.task {
        Task::Bench(options) => bench::run(&options, cli.json),
        Task::Codegen(options) => codegen::run(&options),
        Task::Layers => layers::run(),
        Task::Matrix(options) => matrix::run(&options, cli.json),
    }
}
