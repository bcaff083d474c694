//! `offramp plan` for a checkpoint or its configuration.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::{Args, value_parser};
use offramp::Budget;
use offramp::forecast::{ExpertUse, Forecast, Improvement, Priced, Question, Setup, Shape};
use offramp::model::QUANTIZATIONS;
use offramp::plan::timeline;
use offramp::report::{Report, plain_name};
use offramp_util::{duration, printable, rate, three_digits};
use serde::Serialize;

use super::Options;
use crate::files::{Inputs, save};
use crate::speed::pace;

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "For a model")]
pub(super) struct Decoding {
    /// The tokens that each sequence already has [default: 2048]
    #[arg(long, value_name = "TOKENS")]
    context: Option<u64>,
    /// The sequences that decode together [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    batch: Option<u64>,
    /// Memory for weights in the compute tier, as in `offramp run` [default: all that it has]
    #[arg(long, value_name = "SIZE|N%")]
    budget: Option<Budget>,
    /// Bits a weight, as a number or a name of llama.cpp's such as Q4_K_M [default: as stored]
    #[arg(long, value_name = "N|NAME", value_parser = bits)]
    bits: Option<f64>,
    /// Bits of each cached key and value [default: what `offramp run` keeps, or 16 for a model that it cannot run]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=64))]
    kv_bits: Option<u8>,
    /// A mixture's choices, as for `offramp experts replay` [default: those of a typical router]
    #[arg(long, value_name = "FILE")]
    expert_trace: Option<PathBuf>,
}

/// The JSON document, and the table that shows it.
#[derive(Serialize)]
struct Summary<'a> {
    architecture: &'a str,
    parameters: u64,
    active_parameters: u64,
    weight_bytes: u64,
    kv_bytes_per_token: u64,
    machine: &'a Setup,
    #[serde(flatten)]
    forecast: &'a Forecast,
    improvements: Vec<Improvement>,
    #[serde(skip)]
    is_gguf: bool,
}

pub(super) fn run(options: &Options, json: bool) -> Result<()> {
    let Decoding { context, batch, budget, bits, kv_bits, ref expert_trace } = options.decoding;
    let (shape, path) = open(&options.input, bits)?;
    options.check_outputs(
        Inputs::default()
            .with_model(&path)
            .with(shape.description().weight_files())
            .with(expert_trace),
    )?;
    let setup = options.hardware.setup(&path)?;
    let trace = expert_trace.as_deref().map(crate::experts::read_trace).transpose()?;
    let mut question = Question::new(&shape, &setup);
    question = context.into_iter().fold(question, Question::context_tokens);
    question = batch.into_iter().fold(question, Question::batch);
    question = budget.into_iter().fold(question, Question::budget);
    question = kv_bits.into_iter().fold(question, Question::kv_bits);
    question = trace.iter().fold(question, Question::expert_trace);
    let forecast = question.answer()?;
    let summary = Summary {
        architecture: shape.architecture(),
        parameters: shape.parameters(),
        active_parameters: shape.active_parameters(),
        weight_bytes: shape.weight_bytes(),
        kv_bytes_per_token: shape.kv_bytes_per_token(),
        machine: &setup,
        forecast: &forecast,
        improvements: question.improvements(&forecast)?,
        is_gguf: offramp::model::is_gguf(&path),
    };
    if options.timeline.is_some() || options.chrome_trace.is_some() || options.report.is_some() {
        write_files(options, &question, &summary)?;
    }

    let mut output = io::stdout().lock();
    if json {
        return Ok(writeln!(output, "{}", serde_json::to_string(&summary)?)?);
    }
    for (name, value) in summary.headlines().into_iter().chain(summary.details()) {
        // Some names come from files, and must not drive the terminal.
        writeln!(output, "{name:<13}{}", printable(value))?;
    }
    Ok(())
}

/// The model, and where it is on this machine.
fn open(input: &Path, bits: Option<f64>) -> Result<(Shape, PathBuf)> {
    if input.symlink_metadata().is_ok() {
        return Ok((Shape::open(input, bits)?, input.into()));
    }
    let is_file = input.extension().is_some_and(|ending| ending == "json" || ending == "gguf");
    ensure!(!is_file, "there is no {}", input.display());
    let (model, folder) = crate::hub::describe(&input.to_string_lossy())?;
    let shape = Shape::new(model, bits).with_context(|| input.display().to_string())?;
    Ok((shape, folder))
}

fn bits(text: &str) -> Result<f64> {
    let named = QUANTIZATIONS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    if let Some(bits) = named.map(|&(_, bits)| bits).or(text.trim().parse().ok()) {
        return Ok(bits);
    }
    let names = Vec::from_iter(QUANTIZATIONS.iter().map(|&(name, _)| name));
    bail!("expected a number, or one of {}", names.join(", "))
}

fn write_files(options: &Options, question: &Question, summary: &Summary) -> Result<()> {
    let Forecast { trace, machine, plan, .. } = summary.forecast;
    let timeline = timeline(plan, trace, machine, options.passes.into())?;
    let title = format!("{} on {}", options.input.display(), summary.machine.compute.name);
    let report = Report::new(title, trace, machine, &timeline)?;
    save(options.timeline.as_deref(), || timeline.to_json(trace, machine))?;
    save(options.chrome_trace.as_deref(), || report.chrome_trace())?;
    let curve = options
        .report
        .as_ref()
        .map(|_| question.speed_against_budget(summary.forecast))
        .transpose()?;
    save(options.report.as_deref(), || {
        let report = report.speed_curve("tokens/s", curve.unwrap_or_default());
        let report = report.pass_names((1..=options.passes).map(|token| format!("Token {token}")));
        let facts =
            summary.headlines().into_iter().chain(summary.advice().take(1)).chain(summary.parts());
        facts.fold(report, |report, (name, value)| report.fact(name, value)).html()
    })
}

impl Summary<'_> {
    fn headlines(&self) -> Vec<(&'static str, String)> {
        let forecast = self.forecast;
        let billions = |count: u64| three_digits(count as f64 / 1e9);
        let mut model = format!("{}, {}B parameters", self.architecture, billions(self.parameters));
        if self.active_parameters < self.parameters {
            model += &format!(" ({}B active)", billions(self.active_parameters));
        }
        let [speed, low, high] = [
            forecast.tokens_per_second,
            forecast.low_tokens_per_second,
            forecast.high_tokens_per_second,
        ];
        let band = match speed >= 1.0 {
            true => [low, high].map(three_digits),
            false => [high, low].map(|speed| duration(speed.recip())),
        };
        let ([speed, low], band) = ([speed, low].map(pace), band.join(" to "));
        let last_used = plain_name(&forecast.tiers[forecast.links.len()].name);
        let mut fits = match forecast.resident {
            true => format!("yes, all in {last_used}"),
            false => format!("with offload: it streams from {last_used}"),
        };
        let runs = match (&forecast.obstacle, self.machine.gpu_link.is_some()) {
            _ if self.is_gguf => "with llama.cpp, under `offramp exec`".into(),
            (Some(cause), _) => {
                fits += ", but only under another engine";
                format!("not with Offramp: {cause}")
            }
            (None, true) => "with `offramp run`, built with the `candle-cuda` feature".into(),
            (None, false) => "with `offramp run`".into(),
        };
        let together = if forecast.batch > 1 { " for the whole batch" } else { "" };
        let speed = match forecast.is_ceiling {
            true => format!("at best {speed}{together}, and perhaps only {low}"),
            false => format!("{speed}{together}, likely {band}"),
        };
        let (kv, batch, context) = (forecast.kv_bytes, forecast.batch, forecast.context_tokens);
        let time = duration(forecast.prompt_seconds);
        let prompt = match forecast.prompt_is_floor {
            true => format!("at least {time} for those tokens, before arithmetic of unknown speed"),
            false => format!("about {time} for those tokens"),
        };
        let kv = format!(
            "{} for {batch} x {context} tokens, at {} bits",
            ByteSize(kv),
            forecast.kv_bits
        );
        let mut rows = vec![
            ("model", format!("{model} in {}", ByteSize(self.weight_bytes))),
            ("fits", fits),
            ("runs", runs),
            ("KV cache", kv),
            ("prompt", prompt),
            ("speed", speed),
            ("limited by", plain_name(&forecast.limited_by)),
        ];
        rows.extend(forecast.experts.iter().map(
            |ExpertUse { cached, count, hit_rate, .. }| {
                let (tier, percent) = (plain_name(&forecast.tiers[0].name), 100.0 * hit_rate);
                (
                    "experts",
                    format!("{cached} of {count} stay in {tier}, for a hit rate of {percent:.1}%"),
                )
            },
        ));
        rows
    }

    fn parts(&self) -> Vec<(&'static str, String)> {
        let machine = self.machine;
        let priced = |Priced { name, bytes_per_second, basis, .. }: &Priced| {
            format!("{name}, {} ({basis})", rate(*bytes_per_second))
        };

        let mut rows = vec![("compute", priced(&machine.compute))];
        rows.extend(machine.gpu_link.iter().map(|link| ("GPU link", priced(link))));
        rows.push(("drive", priced(&machine.disk)));
        rows
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        let (forecast, mut rows) = (self.forecast, self.parts());
        for tier in &forecast.tiers {
            let (name, kept, peak) =
                (plain_name(&tier.name), ByteSize(tier.kept_bytes), ByteSize(tier.peak_bytes));
            let of =
                tier.capacity_bytes.map_or("".into(), |bytes| format!(" of {}", ByteSize(bytes)));
            rows.push(("placement", format!("{name}: {kept}; peak {peak}{of}")));
        }
        let each = if forecast.batch > 1 { "each pass" } else { "each token" };
        rows.push((each, format!("compute: {}", duration(forecast.compute_seconds))));
        rows.extend(forecast.experts.iter().map(|experts| {
            let [used, missed, disk] =
                [experts.used_bytes, experts.missed_bytes, experts.disk_bytes].map(ByteSize);
            match self.machine.gpu_link {
                Some(_) => {
                    (each, format!("experts: {used} used, {missed} loaded, {disk} of it from disk"))
                }
                None => (each, format!("experts: {used} used, {disk} of it read from disk")),
            }
        }));
        rows.extend(forecast.links.iter().map(|link| {
            let (bytes, time) = (ByteSize(link.bytes), duration(link.seconds));
            (each, format!("{}: {bytes} in {time}", plain_name(&link.name)))
        }));
        rows.extend(self.advice());
        rows.extend(forecast.notes.iter().map(|note| ("note", note.clone())));
        rows
    }

    fn advice(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.improvements.iter().map(|Improvement { change, tokens_per_second, .. }| {
            ("would help", format!("{change}: {}", pace(*tokens_per_second)))
        })
    }
}
