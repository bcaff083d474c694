//! Times one way of running the model.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama;
use clap::Args;
use memmap2::Mmap;
use offramp::candle::{Config, Context, Decoder, Sampler, Weights};
use offramp::transfer::{Checkpoint, IoMode};
use offramp::{Model, Runtime};
use offramp_util::median;
use serde::{Deserialize, Serialize};

use super::{PROMPT, checkpoint_files};
use crate::{cgroup, process};

const PREFILL_TOKENS: u32 = 512;

#[derive(Args)]
pub(crate) struct Options {
    /// `candle`, `mmap`, or a budget for Offramp
    engine: String,
    model: PathBuf,
    #[arg(long)]
    tokens: usize,
    #[arg(long)]
    prefill: bool,
    #[arg(long)]
    cgroup: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Timing {
    pub(crate) tokens: Vec<u32>,
    pub(crate) tokens_per_second: f64,
    pub(super) prefill_tokens_per_second: Option<f64>,
    /// For Offramp alone.
    pub(crate) costs: Option<Costs>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Costs {
    pub(crate) read_bytes_per_token: f64,
    /// Peak resident memory beyond the budget.
    pub(crate) extra_mib: f64,
}

pub(crate) fn run(options: &Options) -> Result<Timing> {
    if let Some(folder) = &options.cgroup {
        cgroup::join(folder)?;
    }
    let (decoder, budget_bytes) = match options.engine.as_str() {
        "candle" => return candle(options),
        "mmap" => (mapped(&options.model)?, None),
        budget => {
            let model = Model::open(&options.model)?;
            let runtime = Runtime::builder().budget(budget.parse()?).for_model(&model).build()?;
            (runtime.load(&model)?, Some(runtime.budget_bytes()))
        }
    };
    rayon::scope(|_| {
        let (mut context, read_before) = (Context::default(), process::read_bytes()?);
        let mut timing =
            decode(options.tokens, |tokens| Ok(decoder.forward(tokens, &mut context)?))?;
        if let Some(budget_bytes) = budget_bytes {
            timing.costs = Some(Costs {
                read_bytes_per_token: (process::read_bytes()? - read_before)
                    / timing.tokens.len() as f64,
                extra_mib: process::resident_mib("VmHWM:")?
                    - budget_bytes as f64 / f64::from(1 << 20),
            });
        }
        if options.prefill {
            let start = Instant::now();
            decoder.forward(&Vec::from_iter(100..100 + PREFILL_TOKENS), &mut Context::default())?;
            timing.prefill_tokens_per_second =
                Some(f64::from(PREFILL_TOKENS) / start.elapsed().as_secs_f64());
        }
        Ok(timing)
    })
}

fn mapped(folder: &Path) -> Result<Decoder> {
    // SAFETY: nothing writes the checkpoint while the benchmark runs.
    let map = |path: &Path| unsafe { Mmap::map(&File::open(path)?) };
    Ok(Decoder::new(
        &Config::open(folder)?,
        &Weights::in_memory(&Checkpoint::open(folder, IoMode::default())?, map)?,
    )?)
}

fn candle(options: &Options) -> Result<Timing> {
    let config: llama::LlamaConfig =
        serde_json::from_reader(File::open(options.model.join("config.json"))?)?;
    let (config, files) = (config.into_config(false), checkpoint_files(&options.model)?);
    // SAFETY: nothing writes the checkpoint while the benchmark runs.
    let weights = unsafe { VarBuilder::from_mmaped_safetensors(&files, DType::F32, &Device::Cpu) }?;
    let (model, mut position) = (llama::Llama::load(weights, &config)?, 0);
    let mut cache = llama::Cache::new(true, DType::F32, &config, &Device::Cpu)?;
    decode(options.tokens, |tokens| {
        let logits = model.forward(
            &Tensor::new(tokens, &Device::Cpu)?.unsqueeze(0)?,
            position,
            &mut cache,
        )?;
        position += tokens.len();
        Ok(logits.flatten_all()?.to_vec1()?)
    })
}

/// Greedy decoding, timed by the median token after the prompt.
fn decode(count: usize, mut forward: impl FnMut(&[u32]) -> Result<Vec<f32>>) -> Result<Timing> {
    let (mut tokens, mut seconds) =
        (vec![Sampler::greedy().sample(&forward(&PROMPT)?)], Vec::new());
    for index in 0..count {
        let start = Instant::now();
        tokens.push(Sampler::greedy().sample(&forward(&tokens[index..])?));
        seconds.push(start.elapsed().as_secs_f64());
    }
    Ok(Timing {
        tokens,
        tokens_per_second: median(seconds).recip(),
        prefill_tokens_per_second: None,
        costs: None,
    })
}
