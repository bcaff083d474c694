//! The `kernel` benchmark: the embedded decoder against llama.cpp, both resident and in bfloat16.

use std::num::NonZeroUsize;
use std::process::{Command, Stdio};
use std::thread::available_parallelism;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use offramp::candle::{Context, Decoder};
use offramp::{Budget, Device, Model, Runtime};
use offramp_compute::InstructionSet;
use serde_json::{Value, json};

use crate::llama::{in_bfloat16, llama_program};
use crate::samples::{Figure, Samples};

const PROMPT_TOKENS: u32 = 512;
const DECODED_TOKENS: u32 = 64;
const FIGURES: [Figure; 2] = [
    ("prefill_vs_llama_cpp", "prefill", "prefill llama.cpp"),
    ("decode_vs_llama_cpp", "decode", "decode llama.cpp"),
];

#[derive(Args)]
pub(crate) struct Options {
    /// A Llama on the hub
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    #[arg(long, default_value = "7")]
    rounds: NonZeroUsize,
}

pub(crate) fn run(options: &Options) -> Result<Value> {
    let mut peer = Command::new(llama_program("llama-bench")?);
    peer.arg("-m").arg(in_bfloat16(&options.model)?).stderr(Stdio::null());
    let threads = available_parallelism()?;
    peer.args(
        format!("-p {PROMPT_TOKENS} -n {DECODED_TOKENS} -t {threads} -r 1 -o json").split(' '),
    );

    let model = Model::open(offramp::text::download(&options.model, |_, _, _| {})?)?;
    let runtime = Runtime::builder().device(Device::Cpu).budget(Budget::Percent(100.0));
    let decoder = runtime.for_model(&model).build()?.load(&model)?;
    // The peer warms up in the same way.
    time(&decoder)?;
    let mut samples = Samples::default();
    for _ in 0..options.rounds.get() {
        let output = peer.output()?;
        ensure!(output.status.success(), "llama-bench failed: {}", output.status);
        let theirs: Value = serde_json::from_slice(&output.stdout)?;
        for (index, ours) in time(&decoder)?.into_iter().enumerate() {
            let rate = theirs[index]["avg_ts"].as_f64().context("llama-bench gave no rate")?;
            samples.add(FIGURES[index].1, ours);
            samples.add(FIGURES[index].2, rate);
        }
    }
    let mut results = samples.results(&FIGURES);
    (results["instructions"], results["threads"]) =
        (json!(InstructionSet::best().name()), json!(threads));
    Ok(results)
}

/// Tokens a second for a prompt, and for decoding from an empty context, as `llama-bench` measures them.
fn time(decoder: &Decoder) -> Result<[f64; 2]> {
    rayon::scope(|_| {
        let start = Instant::now();
        decoder.forward(&Vec::from_iter(0..PROMPT_TOKENS), &mut Context::default())?;
        let prefill = f64::from(PROMPT_TOKENS) / start.elapsed().as_secs_f64();
        let (start, mut context) = (Instant::now(), Context::default());
        (0..DECODED_TOKENS)
            .try_for_each(|token| decoder.forward(&[token], &mut context).map(drop))?;
        Ok([prefill, f64::from(DECODED_TOKENS) / start.elapsed().as_secs_f64()])
    })
}
