//! Benchmarks against peers. `cargo xtask bench NAME` runs them; each prints one JSON document.

mod cgroup;
mod experts;
mod kernel;
mod kv;
mod llama;
mod model;
mod mr;
mod optim;
mod planner;
mod prediction;
mod process;
mod python;
mod rdma;
mod samples;
mod streaming;
mod torch;
mod weights;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Decoding and prefill against accelerate, plain mmap and candle
    Weights(weights::Options),
    /// Decoding against the disk's limit, at two sizes of model
    Streaming(streaming::Options),
    /// The embedded decoder against llama.cpp, both resident and in bfloat16
    Kernel(kernel::Options),
    /// Pooled allocation against raw registration and malloc
    Mr,
    /// One-sided transfers against perftest, on the first of `OFFRAMP_RDMA_ADDRESSES`
    Rdma,
    /// AdamW against DeepSpeed, torch and the disk's limit
    Optim(optim::Options),
    /// KV restores against the disk's limit and the server's own benchmark
    Kv(kv::Options),
    /// Predicted time per token against measured, after calibration
    Prediction(prediction::Options),
    /// Planning time and memory as a trace grows
    Planner(planner::Options),
    /// What 70,000 expert tensors cost the scheduler, and what planning costs a lease
    Experts(experts::Options),
    /// llama.cpp under `offramp exec`, against itself resident and on `mmap`
    Llama(llama::Options),
    /// transformers and AdamW through the Python package, against accelerate, plain PyTorch and the disk
    Torch(torch::Options),
    /// One contestant of `weights`, in a process of its own
    #[command(hide = true)]
    WeightsContestant(weights::contestant::Options),
}

fn main() -> anyhow::Result<()> {
    let results = match Command::parse() {
        Command::Weights(options) => weights::run(&options)?,
        Command::Streaming(options) => streaming::run(&options)?,
        Command::Kernel(options) => kernel::run(&options)?,
        Command::Mr => mr::run()?,
        Command::Rdma => rdma::run()?,
        Command::Optim(options) => optim::run(&options)?,
        Command::Kv(options) => kv::run(&options)?,
        Command::Prediction(options) => prediction::run(&options)?,
        Command::Planner(options) => planner::run(&options)?,
        Command::Experts(options) => experts::run(&options)?,
        Command::Llama(options) => llama::run(&options)?,
        Command::Torch(options) => torch::run(&options)?,
        Command::WeightsContestant(options) => {
            serde_json::to_value(weights::contestant::run(&options)?)?
        }
    };
    println!("{results}");
    Ok(())
}
