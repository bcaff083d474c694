//! Development tasks: `cargo xtask --help`.
#![forbid(unsafe_code)]

mod api;
mod bench;
mod cargo;
mod codegen;
mod conda;
mod cuda;
mod examples;
mod features;
mod fuzz;
mod guest;
mod install;
mod layers;
mod matrix;
mod memcheck;
mod needs;
mod package;
mod python;
mod reference;
mod soak;
mod valkey;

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
    /// Write each crate's public API to its `api.txt`
    Api(api::Options),
    /// Measure Offramp against its peers, as ratios from one interleaved run
    Bench(bench::Options),
    /// Pack the `gpu` cell and benchmark for a GPU host with no Rust and no network
    Bundle(cuda::bundle::Options),
    /// Generate the verbs bindings and the catalog
    Codegen(codegen::Options),
    /// Build `offramp` with candle's CUDA kernels, using CUDA from conda-forge
    Cuda(cuda::toolkit::Options),
    /// Build and run the examples that extend each layer from outside the workspace
    Examples(examples::Options),
    /// Check each crate alone, with no features and with each one
    Features(features::Options),
    /// Fuzz the parsers
    Fuzz(fuzz::Options),
    /// Build and install `offramp`, with the library that `offramp exec` loads
    Install(install::Options),
    /// Fail if a crate depends on one that it may not, or its modules form a circle
    Layers,
    /// Run the tests on each kind of hardware, or say why they cannot run
    Matrix(matrix::Options),
    /// Look for memory errors in the crates that use `unsafe`
    Memcheck(memcheck::Options),
    /// Package the published crates and the wheel, and try what each installs
    Package(package::Options),
    /// Compare model folders, tokenizers and chat templates with transformers, on fresh cases
    Reference(reference::Options),
    /// Run weights, an optimizer and a KV cache on one runtime, under faults
    Soak(soak::Options),
}

fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
    // For the tasks that have nothing else to report.
    let passed = |()| {
        if cli.json {
            println!("{}", serde_json::json!({"passed": true}));
        }
    };
    match cli.task {
        Task::Api(options) => api::run(&options).map(passed),
        Task::Bench(options) => bench::run(&options, cli.json),
        Task::Bundle(options) => cuda::bundle::run(&options, cli.json),
        Task::Codegen(options) => codegen::run(&options).map(passed),
        Task::Cuda(options) => cuda::toolkit::run(&options, cli.json),
        Task::Examples(options) => examples::run(&options, cli.json),
        Task::Features(options) => features::run(&options, cli.json),
        Task::Fuzz(options) => fuzz::run(&options, cli.json),
        Task::Install(options) => install::run(&options, cli.json),
        Task::Layers => layers::run().map(passed),
        Task::Matrix(options) => matrix::run(&options, cli.json),
        Task::Memcheck(options) => memcheck::run(&options, cli.json),
        Task::Package(options) => package::run(&options, cli.json),
        Task::Reference(options) => reference::run(&options).map(passed),
        Task::Soak(options) => soak::run(&options, cli.json),
    }
}
