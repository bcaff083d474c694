//! The `torch` benchmark. `OFFRAMP_PEER_PYTHON` must be able to import the Python package.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cgroup::Cap;
use crate::python;
use crate::samples::{Figure, Samples};
use crate::streaming::read_rate;
use crate::weights::{checkpoint_files, evict};

/// Real text, since a mixture that repeats one token would find all its experts in memory.
const PROMPT: &str = "The history of the printing press begins in";
const DOWNLOAD: &str = "import huggingface_hub, json, sys
files = ['config.json', 'tokenizer.json', 'model*.safetensors', '*.index.json']
print(json.dumps(huggingface_hub.snapshot_download(sys.argv[1], allow_patterns=files)))";
/// What the cap allows beyond a quarter of the weights, for activations and Python's own objects.
const CAP_MARGIN_BYTES: u64 = 96 << 20;
/// accelerate takes seconds for each token.
const SLOW_TOKENS: usize = 3;
/// What the plain loop reads in each round, at the least.
const LIMIT_READ_BYTES: u64 = 8 << 30;

const FIGURES: [Figure; 5] = [
    ("vs_accelerate", "dense 25%", "dense accelerate"),
    ("experts_vs_accelerate", "mixture 25%", "mixture accelerate"),
    ("speed_vs_limit", "dense 25%", "dense limit"),
    ("resident_vs_plain", "dense 100%", "dense plain"),
    ("adamw_vs_fused", "adamw offramp", "adamw fused"),
];

#[derive(Args)]
pub(crate) struct Options {
    /// A dense model's folder or hub name
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-1.7B-Instruct")]
    model: String,
    /// The model whose parameters the optimizers step. They take 28 bytes for each
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    trained: String,
    /// A mixture of experts' folder or hub name
    #[arg(long, default_value = "ibm-granite/granite-3.1-1b-a400m-instruct")]
    mixture: String,
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// Tokens to time in each run of the dense model. The mixture runs twice as many
    #[arg(long, default_value = "16")]
    tokens: NonZeroUsize,
    /// Run only these parts
    #[arg(long, value_enum, value_delimiter = ',', default_value = "dense,mixture,adamw")]
    only: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Dense,
    Mixture,
    Adamw,
}

#[derive(Deserialize)]
struct Timing {
    tokens: Vec<u32>,
    tokens_per_second: f64,
}

/// One checkpoint, which every contestant must continue with the same tokens.
struct Race {
    name: &'static str,
    folder: PathBuf,
    bytes: u64,
    tokens: Vec<u32>,
}

pub(crate) fn run(options: &Options) -> Result<Value> {
    let (mut samples, tokens) = (Samples::default(), options.tokens.get());
    if options.only.contains(&Part::Dense) {
        let mut dense = Race::new("dense", folder_of(&options.model)?)?;
        let file = checkpoint_files(&dense.folder)?.remove(0);
        let passes = LIMIT_READ_BYTES.div_ceil(file.metadata()?.len());
        for _ in 0..options.rounds.get() {
            let resident = dense.decode(&["plain", "100%"], tokens, None, &mut samples)?[0];
            let disk = read_rate(&file, passes)? / (dense.bytes as f64 * 0.75);
            samples.add("dense limit", resident.min(disk));
            dense.decode_capped("25%", tokens, &mut samples)?;
            dense.decode_capped("accelerate", SLOW_TOKENS, &mut samples)?;
        }
    }
    if options.only.contains(&Part::Mixture) {
        let mut mixture = Race::new("mixture", folder_of(&options.mixture)?)?;
        for _ in 0..options.rounds.get() {
            mixture.decode_capped("25%", 2 * tokens, &mut samples)?;
            mixture.decode_capped("accelerate", SLOW_TOKENS, &mut samples)?;
        }
    }
    if options.only.contains(&Part::Adamw) {
        let mut script = script("torch_adamw.py", &folder_of(&options.trained)?)?;
        for rates in documents::<BTreeMap<String, f64>>(script.arg("--steps=21"))? {
            rates.iter().for_each(|(name, rate)| samples.add(format!("adamw {name}"), rate / 1e6));
        }
    }
    let mut results = samples.results(&FIGURES);
    results["threads"] = json!(std::thread::available_parallelism()?);
    Ok(results)
}

impl Race {
    fn new(name: &'static str, folder: PathBuf) -> Result<Self> {
        let sizes = checkpoint_files(&folder)?.into_iter().map(|file| Ok(file.metadata()?.len()));
        Ok(Self { name, bytes: sizes.sum::<Result<_>>()?, folder, tokens: Vec::new() })
    }

    fn decode_capped(&mut self, engine: &str, tokens: usize, samples: &mut Samples) -> Result<()> {
        let cap = Cap::new(self.bytes / 4 + CAP_MARGIN_BYTES)?;
        evict(&self.folder)?;
        self.decode(&[engine], tokens, Some(&cap), samples).map(drop)
    }

    /// The `engines` take turns in one process. It returns their rates.
    fn decode(
        &mut self,
        engines: &[&str],
        tokens: usize,
        cap: Option<&Cap>,
        samples: &mut Samples,
    ) -> Result<Vec<f64>> {
        let mut script = script("transformers_decode.py", &self.folder)?;
        script.args(engines).arg(format!("--tokens={tokens}"));
        script.args(cap.into_iter().flat_map(|cap| [Path::new("--cgroup"), cap.folder()]));
        script.args(["--prompt", PROMPT]);
        let mut rates = Vec::new();
        for (engine, timing) in engines.iter().zip(documents::<Timing>(&mut script)?) {
            let (name, rate) = (format!("{} {engine}", self.name), timing.tokens_per_second);
            eprintln!("{name}: {rate:.2} tokens/s");
            let agrees = self.tokens.iter().zip(&timing.tokens).all(|(a, b)| a == b);
            ensure!(agrees, "{name} generated other tokens");
            if self.tokens.is_empty() {
                self.tokens = timing.tokens;
            }
            samples.add(name, rate);
            rates.push(rate);
        }
        Ok(rates)
    }
}

/// Offramp's own downloads refuse a model that its decoder cannot run.
fn folder_of(model: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    let mut download = Command::new(python::interpreter()?);
    download.args(["-c", DOWNLOAD, model]).stderr(Stdio::inherit());
    documents(&mut download)?.pop().context("the download named no folder")
}

fn script(name: &str, folder: &Path) -> Result<Command> {
    let mut command = Command::new(python::interpreter()?);
    command.arg(python::peers_folder().join(name)).arg(folder).stderr(Stdio::inherit());
    Ok(command)
}

fn documents<T: DeserializeOwned>(command: &mut Command) -> Result<Vec<T>> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .collect::<Result<_, _>>()?)
}
