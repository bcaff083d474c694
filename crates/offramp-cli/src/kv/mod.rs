//! `offramp kv`, and the KV cache's part of `offramp run`.

mod location;
mod replay;

use anyhow::Result;
use clap::{Args, Subcommand};
pub(crate) use location::{CacheOptions, Location};

#[derive(Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Replay a serving trace at each capacity, and compare the hits with LRU's and the optimum
    Replay(replay::Options),
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    match &options.command {
        Command::Replay(options) => replay::run(options, json),
    }
}
