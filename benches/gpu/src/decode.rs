//! Decoding with a quarter of the weights on the GPU. Every contestant runs in a fresh process.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Map, Value, json};

use crate::checkpoint;
use crate::samples::Samples;

const PEER: &str = include_str!("../../peers/transformers_decode.py");
const PROMPT: [&str; 8] = ["6403", "1980", "253", "655", "28", "281", "253", "1165"];
const ROUNDS: usize = 3;
const TIMED_TOKENS: usize = 32;
/// For all of the processes together, so that the bundle ends in time with what it has.
const TIME_LIMIT: Duration = Duration::from_secs(230);

#[derive(Args)]
#[group(id = "decoding")]
pub(crate) struct Options {
    /// `offramp`, built with candle's CUDA kernels. Without it, nothing is decoded
    #[arg(long, value_name = "PROGRAM")]
    offramp: Option<PathBuf>,
    /// Where that program finds CUDA's libraries, after LD_LIBRARY_PATH
    #[arg(long, value_name = "FOLDER[:FOLDER]")]
    libraries: Option<OsString>,
    /// An interpreter with accelerate [default: OFFRAMP_PEER_PYTHON, or python3]
    #[arg(long, value_name = "PROGRAM")]
    python: Option<OsString>,
    /// The synthetic model's hidden size, in units of 256. The default makes 2.2 GB of weights
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u8).range(1..=32))]
    width: u8,
}

/// What did run stays in `samples` and `notes`, also after a failure.
pub(crate) fn measure(
    options: &Options,
    samples: &mut Samples,
    notes: &mut Map<String, Value>,
) -> Result<()> {
    let program = options.offramp.as_ref().context("there is no build with candle's kernels")?;
    let (folder, deadline) = (tempfile::tempdir()?, Instant::now() + TIME_LIMIT);
    let weight_bytes = checkpoint::write(folder.path(), 256 * usize::from(options.width))?;
    let mut add = |name: &str, rate: Option<f64>| {
        let rate = rate.with_context(|| format!("{name} reported no speed"))?;
        eprintln!("decode {name}: {rate:.1} tokens/s");
        samples.add(format!("decode {name} tokens/s"), rate);
        anyhow::Ok(())
    };
    let ours = |budget| {
        let mut command = until(deadline, program.as_os_str());
        command.arg("run").arg(folder.path()).args(["--json", "--device=cuda", "--ignore-eos"]);
        command.args(["--budget", budget, "--prompt-ids", &PROMPT.join(",")]);
        command.arg(format!("--tokens={}", TIMED_TOKENS + 1));
        // Like the peer, it has every weight in RAM.
        command.arg(format!("--host-budget={}", weight_bytes + weight_bytes / 8));
        let folders = [env::var_os("LD_LIBRARY_PATH"), options.libraries.clone()];
        let folders = Vec::from_iter(folders.into_iter().flatten().filter(|list| !list.is_empty()));
        report_of("offramp", command.env("LD_LIBRARY_PATH", folders.join(OsStr::new(":"))))
    };
    let rate = |report: &Value| report["seconds_per_token"].as_f64().map(f64::recip);

    let resident = ours("100%")?;
    add("100%", rate(&resident))?;
    let mut peer = Ok(());
    for _ in 0..ROUNDS {
        let streamed = ours("25%")?;
        add("25%", rate(&streamed))?;
        let same = streamed["tokens"] == resident["tokens"];
        let always = notes.entry("equals_resident_run").or_insert(json!(true));
        *always = json!(same && *always == true);
        peer = peer.and_then(|()| {
            let report = transformers("accelerate", options, folder.path(), deadline)?;
            add("accelerate", report["tokens_per_second"].as_f64())
        });
    }
    peer
}

/// The same with transformers on the Python package, which `PYTHONPATH` or the interpreter must have.
pub(crate) fn measure_torch(options: &Options, samples: &mut Samples) -> Result<()> {
    let (folder, deadline) = (tempfile::tempdir()?, Instant::now() + TIME_LIMIT);
    report_of("the wheel", python(options, deadline).args(["-c", "import offramp; print(0)"]))?;
    checkpoint::write(folder.path(), 256 * usize::from(options.width))?;
    for _ in 0..ROUNDS {
        for engine in ["25%", "accelerate"] {
            let report = transformers(engine, options, folder.path(), deadline)?;
            let number = |name| report[name].as_f64().context("transformers reported no speed");
            samples.add(format!("torch {engine} tokens/s"), number("tokens_per_second")?);
            if engine != "accelerate" {
                samples.add("torch streamed GB/s", number("bytes_per_second")? / 1e9);
            }
        }
    }
    Ok(())
}

fn transformers(
    engine: &str,
    options: &Options,
    folder: &Path,
    deadline: Instant,
) -> Result<Value> {
    let mut command = python(options, deadline);
    command.args(["-c", PEER]).arg(folder).args([engine, "--gpu", "--prompt-ids"]).args(PROMPT);
    report_of(engine, command.arg(format!("--tokens={TIMED_TOKENS}")))
}

fn python(options: &Options, deadline: Instant) -> Command {
    let python = options.python.clone().or_else(|| env::var_os("OFFRAMP_PEER_PYTHON"));
    until(deadline, &python.unwrap_or("python3".into()))
}

fn until(deadline: Instant, program: &OsStr) -> Command {
    let seconds = deadline.saturating_duration_since(Instant::now()).as_secs().max(1);
    let mut command = Command::new("timeout");
    command.args(["--verbose", "--kill-after=2", &seconds.to_string()]).arg(program);
    command
}

fn report_of(name: &str, command: &mut Command) -> Result<Value> {
    let output = command.output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        eprint!("{log}");
    }
    ensure!(output.status.success(), "{name} failed: {}", log.lines().last().unwrap_or_default());
    Ok(serde_json::from_slice(&output.stdout)?)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use offramp_transfer::{Checkpoint, IoMode};

    use super::*;

    #[test]
    fn our_rates_and_a_difference_in_tokens_are_reported_without_the_peer() {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("offramp");
        let script = r#"#!/bin/sh
            cp -rn "$2" "$0.model"
            case "$*" in *25%*) time=0.5 token=1 ;; *) time=0.1 token=2 ;; esac
            echo "{\"seconds_per_token\": $time, \"tokens\": [$token]}""#;
        fs::write(&program, script).unwrap();
        fs::set_permissions(&program, Permissions::from_mode(0o700)).unwrap();
        let python = Some("false".into());
        let options = Options { offramp: Some(program), libraries: None, python, width: 1 };

        let (mut samples, mut notes) = (Samples::default(), Map::new());
        let failure = measure(&options, &mut samples, &mut notes).unwrap_err();
        assert!(failure.to_string().starts_with("accelerate failed"), "{failure}");
        let medians = json!({"decode 100% tokens/s": 10.0, "decode 25% tokens/s": 2.0});
        assert_eq!(samples.results(&crate::FIGURES), json!({"figures": {}, "medians": medians}));
        assert_eq!(notes["equals_resident_run"], false);
        let model = Checkpoint::open(folder.path().join("offramp.model"), IoMode::default());
        assert_eq!(model.unwrap().tensors().len(), 3 + 16 * 9);
    }
}
