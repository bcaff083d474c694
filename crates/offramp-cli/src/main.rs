//! The `offramp` command. It parses, calls and prints.
#![forbid(unsafe_code)]

/// `eprintln!` of one line, with control characters escaped, and no panic when standard error is closed or full.
macro_rules! note {
    ($($message:tt)+) => {{
        let line = offramp_util::printable(format_args!($($message)+)) + "\n";
        _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

mod calibrate;
mod catalog;
mod completions;
mod doctor;
mod estimate;
mod examples;
mod exec;
mod experts;
mod files;
mod hub;
mod kv;
mod plan;
mod progress;
mod run;
mod serve;
mod speed;
mod tiers;
mod token;
mod topo;

use std::io;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Runs a model larger than its memory budget, at the speed of the slowest link.
#[derive(Parser)]
#[command(name = "offramp", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document, and nothing else, on standard output
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Generate text with a model that streams from disk
    Run(run::Options),
    /// Run an unmodified llama.cpp program with its weights inside a budget
    Exec(exec::Options),
    /// Say whether a model or a trace fits a machine, and how fast it will run
    Plan(plan::Options),
    /// Estimate decoding speed on a device, with the model resident
    Estimate(estimate::Options),
    /// List or search the hardware catalog
    Catalog(catalog::Options),
    /// Measure this machine's links, and save a profile that later runs use
    Calibrate(calibrate::Options),
    /// Show a machine's NUMA nodes, GPUs, NICs and drives, and the links between them
    Topo(topo::Options),
    /// Say what will slow or break offload here, and how to fix it
    Doctor(doctor::Options),
    /// Size a KV cache
    Kv(kv::Options),
    /// Size a cache of experts
    Experts(experts::Options),
    /// Lend this machine's memory over RDMA. The traffic is not encrypted
    Serve(serve::Options),
    /// Print a script that completes this command in a shell
    Completions(completions::Options),
}

fn main() -> ExitCode {
    let matches = examples::attach(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // With a handler, a write past `ulimit -f` fails with a message and does not end the process.
    // A program that replaces this one has to inherit the caller's setting.
    if !matches!(cli.command, Command::Exec(_)) {
        _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
    }
    let outcome = match cli.command {
        Command::Run(options) => run::run(&options, cli.json),
        Command::Exec(options) => exec::run(&options, cli.json),
        Command::Plan(options) => plan::run(&options, cli.json),
        Command::Estimate(options) => estimate::run(&options, cli.json),
        Command::Catalog(options) => catalog::run(&options, cli.json),
        Command::Calibrate(options) => calibrate::run(&options, cli.json),
        Command::Topo(options) => topo::run(&options, cli.json),
        Command::Doctor(options) => doctor::run(&options, cli.json),
        Command::Kv(options) => kv::run(&options, cli.json),
        Command::Experts(options) => experts::run(&options, cli.json),
        Command::Serve(options) => serve::run(&options, cli.json),
        Command::Completions(options) => completions::run(&options, Cli::command(), cli.json),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has seen enough, as with `| head`.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            if let Some(usage) = error.downcast_ref::<clap::Error>() {
                usage.exit();
            }
            note!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Starts the compute threads now, since rayon panics if it cannot start them when they are first used.
fn start_threads(count: Option<u16>) -> anyhow::Result<()> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(count.map_or(0, usize::from));
    pool.build_global()
        .map_err(|cause| anyhow::anyhow!("cannot start the compute threads: {cause}"))
}
