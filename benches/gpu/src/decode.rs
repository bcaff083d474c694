//! Decoding with a quarter of the weights on the GPU. Every contestant runs in a fresh process.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use offramp_compute::DType;
use offramp_testing::process::until;
use serde_json::{Map, Value, json};

use crate::checkpoint;
use crate::samples::Samples;

const PEER: &str = include_str!("../../peers/transformers_decode.py");
const PROMPT: [&str; 8] = ["6403", "1980", "253", "655", "28", "281", "253", "1165"];
const ROUNDS: usize = 3;
const TIMED_TOKENS: usize = 32;
/// What the run under `--memory` gets above the smallest limit that works, which is too little for its weights.
const SPARE_MEMORY_BYTES: u64 = 256 << 20;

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
    /// For all of the decoding together, after which it reports what it has
    #[arg(long, default_value_t = 230)]
    seconds: u64,
}

struct Contest<'a> {
    options: &'a Options,
    folder: &'a Path,
    weight_bytes: u64,
    deadline: Instant,
}

/// Returns why each contestant that failed did. The others go on without it.
pub(crate) fn measure(
    options: &Options,
    samples: &mut Samples,
    notes: &mut Map<String, Value>,
) -> Result<Vec<String>> {
    let (folder, start) = (tempfile::tempdir()?, Instant::now());
    let weight_bytes =
        checkpoint::write(folder.path(), 256 * usize::from(options.width), DType::BF16)?;
    let deadline = start + Duration::from_secs(options.seconds);
    let contest = Contest { options, folder: folder.path(), weight_bytes, deadline };
    let mut add = |name: &str, value: Option<f64>| {
        let value = value.with_context(|| format!("nothing was reported for {name}"))?;
        eprintln!("{name}: {value:.1}");
        samples.add(name, value);
        anyhow::Ok(())
    };
    let rate = |report: &Value| report["median_seconds_per_token"].as_f64().map(f64::recip);

    if options.offramp.is_some() {
        let agreement = contest.against_the_cpu();
        notes.insert("agrees_with_cpu".into(), agreement.unwrap_or_else(refused));
    }
    let (mut resident, mut outcomes) = (Value::Null, [Ok(()), Ok(()), Ok(())]);
    for _ in 0..ROUNDS {
        let [ours, torch, peer] = outcomes;
        let ours = ours.and_then(|()| {
            if resident.is_null() {
                resident = contest.in_ram("100%")?;
                add("decode 100% tokens/s", rate(&resident))?;
            }
            let streamed = contest.in_ram("25%")?;
            let always = notes.entry("equals_resident_run").or_insert(json!(true));
            *always = json!(streamed["tokens"] == resident["tokens"] && *always == true);
            add("decode 25% tokens/s", rate(&streamed))
        });
        let torch = torch.and_then(|()| {
            let report = contest.transformers("25%")?;
            add("torch 25% tokens/s", report["tokens_per_second"].as_f64())?;
            add("torch streamed GB/s", report["bytes_per_second"].as_f64().map(|rate| rate / 1e9))
        });
        let peer = peer.and_then(|()| {
            let report = contest.transformers("accelerate")?;
            add("accelerate tokens/s", report["tokens_per_second"].as_f64())
        });
        outcomes = [ours, torch, peer];
    }
    if outcomes[0].is_ok() {
        notes.insert("memory_limit".into(), contest.under_a_memory_limit().unwrap_or_else(refused));
    }
    Ok(outcomes.into_iter().filter_map(Result::err).map(|cause| format!("{cause:#}")).collect())
}

fn refused(cause: anyhow::Error) -> Value {
    json!({"holds": false, "reason": format!("{cause:#}")})
}

impl Contest<'_> {
    /// Runs small models on both devices, with split matrices and prompts of more than one pass.
    ///
    /// In float32 every token must be the CPU's. Sixteen bits may round a close choice the other way,
    /// so there the first token must be the CPU's for two prompts in three.
    fn against_the_cpu(&self) -> Result<Value> {
        let mut result = json!({"holds": true});
        for (dtype, prompts, tokens, least) in
            [(DType::F32, 1, 8, 1), (DType::BF16, 3, 1, 2), (DType::F16, 3, 1, 2)]
        {
            let (folder, mut equal) = (tempfile::tempdir()?, 0);
            checkpoint::write(folder.path(), 256, dtype)?;
            for prompt in 1..=prompts {
                let ids =
                    Vec::from_iter((0..600).map(|at| (at * 13 * prompt).to_string())).join(",");
                let on = |device| self.run(folder.path(), &ids, tokens, &[device, "--budget=25%"]);
                equal +=
                    usize::from(on("--device=cpu")?["tokens"] == on("--device=cuda")?["tokens"]);
            }
            result[dtype.name()] = json!(format!("{equal} of {prompts} prompts"));
            result["holds"] = json!(result["holds"] == true && equal >= least);
        }
        Ok(result)
    }

    /// Like the peer, it has every weight in RAM.
    fn in_ram(&self, budget: &str) -> Result<Value> {
        self.offramp(budget, &format!("--host-budget={}", 3 * self.weight_bytes / 2))
    }

    /// What CUDA's libraries take of the host is known only on a card.
    fn under_a_memory_limit(&self) -> Result<Value> {
        let refusal = self.offramp("25%", "--memory=1").err().context("one byte was accepted")?;
        let smallest =
            refusal.to_string().rsplit(' ').nth(1).and_then(|word| word.parse::<u64>().ok());
        let limit = smallest.ok_or(refusal)? + SPARE_MEMORY_BYTES;
        let peak =
            self.offramp("25%", &format!("--memory={limit}"))?["peak_resident_bytes"].as_u64();
        Ok(
            json!({"holds": peak.is_some_and(|peak| peak <= limit), "limit_bytes": limit, "peak_bytes": peak}),
        )
    }

    fn offramp(&self, budget: &str, host: &str) -> Result<Value> {
        self.run(
            self.folder,
            &PROMPT.join(","),
            TIMED_TOKENS + 1,
            &["--device=cuda", host, "--budget", budget],
        )
    }

    fn run(
        &self,
        model: &Path,
        prompt_ids: &str,
        tokens: usize,
        options: &[&str],
    ) -> Result<Value> {
        let program = self.options.offramp.as_ref();
        let program = program.context("there is no build with candle's kernels")?;
        let mut command = until(self.deadline, program);
        command.arg("run").arg(model).args(["--json", "--ignore-eos"]).args(options);
        command.args(["--prompt-ids", prompt_ids]).arg(format!("--tokens={tokens}"));
        let folders = [env::var_os("LD_LIBRARY_PATH"), self.options.libraries.clone()];
        let folders = Vec::from_iter(folders.into_iter().flatten().filter(|list| !list.is_empty()));
        report_of("offramp", command.env("LD_LIBRARY_PATH", folders.join(OsStr::new(":"))))
    }

    /// For a budget, `PYTHONPATH` or the interpreter must have the Python package.
    fn transformers(&self, engine: &str) -> Result<Value> {
        let python = self.options.python.clone().or_else(|| env::var_os("OFFRAMP_PEER_PYTHON"));
        let mut command = until(self.deadline, python.unwrap_or("python3".into()));
        command.args(["-c", PEER]).arg(self.folder).args([engine, "--gpu", "--prompt-ids"]);
        let name = format!("transformers with {engine}");
        report_of(&name, command.args(PROMPT).arg(format!("--tokens={TIMED_TOKENS}")))
    }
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
    fn our_rates_a_difference_in_tokens_and_a_broken_limit_are_reported_without_the_peer() {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("offramp");
        let script = r#"#!/bin/sh
            cp -rn "$2" "$0.model"
            case "$*" in *memory=1\ *) echo "the smallest that works is 100 bytes" >&2; exit 1 ;; esac
            case "$*" in *25%*) time=0.5 token=1 ;; *) time=0.1 token=2 ;; esac
            case "$*" in *cpu*) token=3 ;; esac
            echo "{\"median_seconds_per_token\": $time, \"peak_resident_bytes\": 300000000, \"tokens\": [$token]}""#;
        fs::write(&program, script).unwrap();
        fs::set_permissions(&program, Permissions::from_mode(0o700)).unwrap();
        let python = Some("false".into());
        let options =
            Options { offramp: Some(program), libraries: None, python, width: 1, seconds: 60 };

        let (mut samples, mut notes) = (Samples::default(), Map::new());
        let failures = measure(&options, &mut samples, &mut notes).unwrap();
        assert!(failures.len() == 2 && failures[1].contains("accelerate failed"), "{failures:?}");
        let limit = json!({"holds": false, "limit_bytes": 268_435_556, "peak_bytes": 300_000_000});
        assert_eq!(notes["memory_limit"], limit);
        let medians = json!({"decode 100% tokens/s": 10.0, "decode 25% tokens/s": 2.0});
        assert_eq!(samples.results(&crate::FIGURES), json!({"figures": {}, "medians": medians}));
        assert_eq!(notes["equals_resident_run"], false);
        assert!(
            notes["agrees_with_cpu"]["holds"] == false
                && notes["agrees_with_cpu"]["F16"] == "0 of 3 prompts"
        );
        let model = Checkpoint::open(folder.path().join("offramp.model"), IoMode::default());
        assert_eq!(model.unwrap().tensors().len(), 3 + 16 * 9);
    }
}
