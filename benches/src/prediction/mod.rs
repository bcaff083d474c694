//! The `prediction` benchmark. Each round calibrates, forecasts from that profile alone, and then
//! runs a model that the calibration never saw.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use clap::Args;
use offramp::calibration::Calibration;
use offramp::candle::{Context, Sampler};
use offramp::catalog::Catalog;
use offramp::forecast::{Description, Question, Shape};
use offramp::{Budget, Model, Runtime};
use offramp_util::median;
use serde_json::{Value, json};

use crate::model::ModelName;
use crate::samples::Samples;

const PERCENTS: [f64; 4] = [10.0, 25.0, 50.0, 100.0];
const PROMPT: [u32; 4] = [1, 2, 3, 4];
/// The runtime's own prediction is taken after this many tokens, and the rest are timed.
const WARM_UP_TOKENS: usize = 3;

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    model: ModelName,
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,
    /// Tokens to time in each run
    #[arg(long, default_value = "32")]
    tokens: NonZeroUsize,
    /// How long each round calibrates
    #[arg(long, default_value = "12")]
    seconds: u64,
}

pub(crate) fn run(options: &Options) -> Result<Value> {
    let folder = options.model.folder()?;
    let (model, shape) = (Model::open(&folder)?, Shape::open(&folder, None)?);
    let memory_bytes = offramp::usable_memory_bytes().context("/proc does not say what is free")?;
    let calibration =
        Calibration::default().folder(&folder).time(Duration::from_secs(options.seconds));
    let mean_context = PROMPT.len() + WARM_UP_TOKENS + options.tokens.get() / 2;

    let (mut samples, mut ratios) = (Samples::default(), Samples::default());
    for round in 1..=options.rounds.get() {
        let start = Instant::now();
        let profile = calibration.run()?;
        samples.add("calibration seconds", start.elapsed().as_secs_f64());
        let machine =
            Description::default().host_memory_bytes(memory_bytes).profile(profile, &folder);
        let setup = machine.resolve(&Catalog::builtin())?;
        for percent in PERCENTS {
            let budget = Budget::Percent(percent);
            let question = Question::new(&shape, &setup).context_tokens(mean_context as u64);
            let forecast = question.budget(budget).answer()?.seconds_per_token;
            let (running, measured) = decode(&model, budget, options.tokens.get())?;
            let times = [forecast, running, measured].map(|seconds| 1e3 * seconds);
            eprintln!("round {round}: {percent}%: forecast, runtime's, measured: {times:.1?} ms");
            samples.add(format!("measured ms {percent}%"), 1e3 * measured);
            ratios.add(format!("forecast_vs_measured_{percent}"), forecast / measured);
            ratios.add(format!("runtime_vs_measured_{percent}"), running / measured);
        }
    }
    Ok(json!({"figures": ratios.medians(), "medians": samples.medians()}))
}

/// The runtime's own prediction, and the median token's seconds after it.
fn decode(model: &Model, budget: Budget, tokens: usize) -> Result<(f64, f64)> {
    let runtime = Runtime::builder().budget(budget).for_model(model).build()?;
    let decoder = runtime.load(model)?;
    rayon::scope(|_| {
        let (mut context, mut input) = (Context::default(), PROMPT.to_vec());
        let mut time = |count| {
            let seconds = (0..count).map(|_| {
                let start = Instant::now();
                input = vec![Sampler::greedy().sample(&decoder.forward(&input, &mut context)?)];
                Ok(start.elapsed().as_secs_f64())
            });
            seconds.collect::<Result<_>>().map(median)
        };
        time(WARM_UP_TOKENS)?;
        let prediction = runtime.stats().prediction.context("the runtime has no prediction")?;
        Ok((prediction.pass_seconds, time(tokens)?))
    })
}
