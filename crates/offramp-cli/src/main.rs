//! The `offramp` command. It parses, calls and prints.
#![forbid(unsafe_code)]

/// `eprintln!`, without the panic when standard error is closed or full.
macro_rules! note {
    ($($message:tt)+) => {
        _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("{}\n", format_args!($($message)+)))
    };
}

mod run;
mod serve;
mod token;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    #[command(after_help = run::EXAMPLES)]
    Run(run::Options),
    /// Lend this machine's memory over RDMA. The traffic is not encrypted
    Serve(serve::Options),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command {
        Command::Run(options) => run::run(&options, cli.json),
        Command::Serve(options) => serve::run(&options, cli.json),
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
            note!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
