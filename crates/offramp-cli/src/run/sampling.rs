//! How tokens are chosen: by the flags, and by the model's own settings if they are asked for.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use clap::Args;
use offramp::model::{Generation, Sampling};

#[derive(Args)]
pub(super) struct SamplingOptions {
    /// Sample at this temperature. Zero takes the likeliest token [default: 0, or 1 with one of the next three]
    #[arg(long, value_name = "T", value_parser = within(0.0..=f32::MAX, "zero or more"))]
    temperature: Option<f32>,
    /// Sample from only this many of the likeliest tokens. Zero is all of them
    #[arg(long, value_name = "N")]
    top_k: Option<u32>,
    /// Sample from only the likeliest tokens that have this probability together
    #[arg(long, value_name = "P", value_parser = within(0.0..=1.0, "from 0 to 1"))]
    top_p: Option<f32>,
    /// Sample from only the tokens with this share of the likeliest one's probability
    #[arg(long, value_name = "P", value_parser = within(0.0..=1.0, "from 0 to 1"))]
    min_p: Option<f32>,
    /// Make tokens that are already in the sequence less likely. 1 is no penalty
    #[arg(long, alias = "repeat-penalty", value_name = "X", value_parser = within(0.01..=100.0, "from 0.01 to 100"))]
    repetition_penalty: Option<f32>,
    /// Sample as the model's generation_config.json asks, where no other flag says otherwise
    #[arg(long)]
    model_sampling: bool,
    /// Makes sampling repeatable [default: random, and reported]
    #[arg(long, value_name = "N")]
    pub(super) seed: Option<u64>,
}

fn within(
    range: RangeInclusive<f32>,
    words: &'static str,
) -> impl Fn(&str) -> Result<f32, String> + Clone {
    move |text| {
        let value = text.parse().ok().filter(|value| range.contains(value));
        value.ok_or_else(|| format!("expected a number, {words}"))
    }
}

impl SamplingOptions {
    /// The settings to use, and a sentence on whatever the model asks for and does not get.
    pub(super) fn resolve(&self, model: &Generation) -> Result<(Sampling, Option<String>)> {
        let lacking = model.other_fields.join(", ");
        ensure!(
            !self.model_sampling || lacking.is_empty(),
            "the model's sampling needs {lacking}, which is not supported: give the other settings as flags"
        );
        let mut used = if self.model_sampling { model.sampling } else { Sampling::default() };
        let filters = self.top_k.is_some() || self.top_p.is_some() || self.min_p.is_some();
        used.temperature = self.temperature.or(used.temperature).or(filters.then_some(1.0));
        used.top_k = self.top_k.or(used.top_k);
        used.top_p = self.top_p.or(used.top_p);
        used.min_p = self.min_p.or(used.min_p);
        used.repetition_penalty = self.repetition_penalty.or(used.repetition_penalty);

        let is_greedy_by_choice = self.temperature == Some(0.0);
        let unused = flags(model.sampling).into_iter().zip(flags(used));
        let unused = unused.filter_map(|((flag, asked), (_, given))| {
            let matters = flag == "repetition-penalty" || !is_greedy_by_choice;
            Some(format!("--{flag} {}", asked.filter(|_| matters && given.is_none())?))
        });
        let unused = Vec::from_iter(unused).join(" ");
        let start = "The model's generation config asks for";
        let notice = match (unused.is_empty(), lacking.is_empty()) {
            (true, true) => None,
            (false, true) => Some(format!(
                "{start} {unused}, which this run leaves out: --model-sampling follows it."
            )),
            (true, false) => Some(format!(
                "{start} {lacking}, which is not supported, so this run leaves it out."
            )),
            (false, false) => Some(format!(
                "{start} {unused} and for the unsupported {lacking}, all of which this run leaves out."
            )),
        };
        Ok((used, notice))
    }
}

fn flags(settings: Sampling) -> [(&'static str, Option<f32>); 5] {
    [
        ("temperature", settings.temperature),
        ("top-k", settings.top_k.map(|count| count as f32)),
        ("top-p", settings.top_p),
        ("min-p", settings.min_p),
        ("repetition-penalty", settings.repetition_penalty),
    ]
}
