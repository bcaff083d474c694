//! Planning time and memory for a trace and for one ten times its size, each in a fresh process.

use std::env;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use offramp::plan::{Access, CyclicPlanner, Link, Machine, Planner, Tensor, Trace, check};
use serde_json::{Value, json};

use crate::process::resident_mib;
use crate::samples::{Figure, Samples};

const FIGURES: [Figure; 4] = [
    ("training_time_growth", "training_10x_seconds", "training_1x_seconds"),
    ("training_memory_growth", "training_10x_mib", "training_1x_mib"),
    ("streaming_time_growth", "streaming_10x_seconds", "streaming_1x_seconds"),
    ("streaming_memory_growth", "streaming_10x_mib", "streaming_1x_mib"),
];

#[derive(Args)]
pub(crate) struct Options {
    /// The smaller trace's layers, each of six tensors
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(100..=100_000))]
    layers: u32,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Plan one trace in this process
    #[arg(long, hide = true)]
    only: Option<Workload>,
    #[arg(long, hide = true, default_value_t = 1)]
    scale: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    Training,
    Streaming,
}

pub(crate) fn run(options: &Options) -> Result<Value> {
    if let Some(workload) = options.only {
        return plan_once(workload, options.layers as usize * options.scale as usize);
    }
    let mut samples = Samples::default();
    for _ in 0..options.rounds {
        for (workload, scale) in
            ["training", "streaming"].into_iter().flat_map(|name| [(name, 1), (name, 10)])
        {
            let output = Command::new(env::current_exe()?)
                .args(["planner", "--only", workload])
                .args([format!("--layers={}", options.layers), format!("--scale={scale}")])
                .stderr(Stdio::inherit())
                .output()?;
            ensure!(output.status.success(), "planning the {workload} trace failed");
            let (seconds, mib) = serde_json::from_slice(&output.stdout)?;
            samples.add(format!("{workload}_{scale}x_seconds"), seconds);
            samples.add(format!("{workload}_{scale}x_mib"), mib);
        }
    }
    Ok(samples.results(&FIGURES))
}

/// The seconds that planning and checking take, and the MiB by which they raise peak memory.
fn plan_once(workload: Workload, layers: usize) -> Result<Value> {
    let trace = match workload {
        Workload::Training => Trace::synthetic_training(layers, 0),
        Workload::Streaming => streaming(6 * layers),
    };
    // The tiers grow with the trace, and the disk is slow enough that the search never ends early.
    let mut machine = Machine::default();
    for (name, percent) in [("gpu", 20), ("host", 40), ("disk", 1000)] {
        machine.add_tier(name, trace.peak_bytes() / 100 * percent);
    }
    for (inner, rate) in [(0, 5e8), (1, 1e8)] {
        machine.add_link(Link::new(inner + 1, inner, rate, 1e-5));
        machine.add_link(Link::new(inner, inner + 1, rate, 1e-5));
    }
    let (before, start) = (resident_mib("VmRSS:")?, Instant::now());
    check(&CyclicPlanner::default().plan(&trace, &machine)?, &trace, &machine)?;
    Ok(json!([start.elapsed().as_secs_f64(), resident_mib("VmHWM:")? - before]))
}

fn streaming(blocks: usize) -> Trace {
    let (mut trace, mut rng) = (Trace::default(), fastrand::Rng::with_seed(0));
    for _ in 0..blocks {
        let bytes = rng.u64(1..=512) * 4096;
        let block = trace.add_tensor(Tensor::persistent(bytes));
        trace.add_step(bytes as f64 / 1e9, [(block, Access::Read)]);
    }
    trace
}
