//! Benchmarks against peers. `cargo xtask bench NAME` runs them; each prints one JSON document.

mod cgroup;
mod mr;
mod python;
mod rdma;
mod samples;
mod weights;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Decoding and prefill against accelerate, plain mmap and candle
    Weights(weights::Options),
    /// Pooled allocation against raw registration and malloc
    Mr,
    /// One-sided transfers against perftest, on the first of `OFFRAMP_RDMA_ADDRESSES`
    Rdma,
    /// One contestant of `weights`, in a process of its own
    #[command(hide = true)]
    WeightsContestant(weights::contestant::Options),
}

fn main() -> anyhow::Result<()> {
    let results = match Command::parse() {
        Command::Weights(options) => weights::run(&options)?,
        Command::Mr => mr::run()?,
        Command::Rdma => rdma::run()?,
        Command::WeightsContestant(options) => {
            serde_json::to_value(weights::contestant::run(&options)?)?
        }
    };
    println!("{results}");
    Ok(())
}
