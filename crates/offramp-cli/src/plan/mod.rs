//! `offramp plan`.

mod hardware;
mod model;
mod trace;

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use hardware::Hardware;

use crate::files::Inputs;

/// No model's configuration is larger.
const MAX_CONFIG_BYTES: u64 = 1 << 20;

#[derive(Args)]
pub(crate) struct Options {
    /// A checkpoint's folder, a config.json, a GGUF file, a Hugging Face name, or a trace
    input: PathBuf,
    /// Write a page with the timeline, memory in each tier, and speed against budget
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    chrome_trace: Option<PathBuf>,
    /// Write every step, move and stay as JSON
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
    /// The passes that those files show, from a cold start
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    passes: u16,
    /// For a trace: the tiers and links, as JSON
    #[arg(long, value_name = "FILE", conflicts_with_all = ["Hardware", "Decoding"])]
    machine: Option<PathBuf>,
    #[command(flatten)]
    hardware: Hardware,
    #[command(flatten)]
    decoding: model::Decoding,
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    let input = options.input.display();
    if options.names_a_model() {
        ensure!(
            options.machine.is_none(),
            "{input} is a model, and --machine is for traces: use --gpu, --host-memory and --disk"
        );
        return model::run(options, json);
    }
    ensure!(
        options.decoding == model::Decoding::default(),
        "{input} is a trace, and --context, --batch, --budget, --bits, --kv-bits and --expert-trace are for models"
    );
    options.check_outputs(Inputs::default().with([&options.input]))?;
    let machine = match &options.machine {
        Some(path) => trace::read_machine(path)?,
        None => {
            let setup = options.hardware.setup(&options.input)?;
            setup.notes().iter().for_each(|note| note!("{note}"));
            setup.machine()
        }
    };
    let request = trace::Request {
        trace: &options.input,
        passes: options.passes.into(),
        timeline: options.timeline.as_deref(),
        report: options.report.as_deref(),
        chrome_trace: options.chrome_trace.as_deref(),
    };
    trace::run(&request, &machine, json)
}

impl Options {
    fn check_outputs(&self, inputs: Inputs) -> Result<()> {
        let others = self.machine.iter().cloned().chain(self.hardware.files());
        inputs
            .with(others)
            .check([&self.report, &self.chrome_trace, &self.timeline].into_iter().flatten())
    }

    /// It goes by keys and not by parsing, so that a damaged file gets the right reader's message.
    fn names_a_model(&self) -> bool {
        let text = match fs::metadata(&self.input) {
            Ok(entry) if entry.is_dir() || offramp::model::is_gguf(&self.input) => return true,
            Ok(entry) if entry.len() > MAX_CONFIG_BYTES => return false,
            Ok(entry) if entry.is_file() => fs::read_to_string(&self.input).unwrap_or_default(),
            // A pipe can be read only once.
            _ => String::new(),
        };
        let has = |key: &str| text.contains(&format!("\"{key}\""));
        !has("steps") && !has("tensors") && (has("model_type") || self.machine.is_none())
    }
}
