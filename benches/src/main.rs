//! Benchmarks against peers. `cargo xtask bench NAME` runs them; each prints one JSON document.

mod cgroup;
mod python;
mod weights;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Decoding and prefill against accelerate, plain mmap and candle
    Weights(weights::Options),
    /// One contestant of `weights`, in a process of its own
    #[command(hide = true)]
    WeightsContestant(weights::contestant::Options),
}

fn main() -> anyhow::Result<()> {
    let results = match Command::parse() {
        Command::Weights(options) => weights::run(&options)?,
        Command::WeightsContestant(options) => {
            serde_json::to_value(weights::contestant::run(&options)?)?
        }
    };
    println!("{results}");
    Ok(())
}
