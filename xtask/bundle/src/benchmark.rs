//! The `gpu` benchmark, with CUDA's libraries from wherever the host has them.

use std::env;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use offramp_testing::process::until;
use serde_json::Value;

use crate::outcome::Outcome;
use crate::{program, python};

/// What the link's figures take before the decoding starts, and a little to end in.
const LINK_TIME: Duration = Duration::from_secs(60);
const FIND_LIBRARIES: &str =
    "import nvidia; print(':'.join(folder + '/cu13/lib' for folder in nvidia.__path__))";

pub(crate) fn run(folder: &Path, on_standin: bool, deadline: Instant) -> Result<Outcome> {
    let toolkit = env::var("CUDA_HOME").unwrap_or("/usr/local/cuda".into()) + "/lib64";
    let of_torch =
        program::run(until(deadline, python::interpreter()).args(["-c", FIND_LIBRARIES]))?;
    let libraries = of_torch
        .into_output()
        .map_or(toolkit.clone(), |found| format!("{toolkit}:{}", found.trim()));

    let mut bench = until(deadline, folder.join("bench"));
    let decoding = deadline.saturating_duration_since(Instant::now() + LINK_TIME);
    bench.arg(format!("--seconds={}", decoding.as_secs())).env("PYTHONPATH", python::path(folder)?);
    if folder.join("offramp").exists() {
        bench.arg("--offramp").arg(folder.join("offramp")).args(["--libraries", &libraries]);
    }
    let results: Value = serde_json::from_str(&program::run(&mut bench)?.into_output()?)?;

    let mut outcome = Outcome { passed: 1, ..Outcome::default() };
    for (name, reason) in results["not_run"].as_object().into_iter().flatten() {
        let list = if on_standin { &mut outcome.not_run } else { &mut outcome.failed };
        list.insert(name.clone(), reason.as_str().unwrap_or_default().into());
    }
    for (name, holds) in [
        ("equals_resident_run", &results["equals_resident_run"]),
        ("agrees_with_cpu", &results["agrees_with_cpu"]["holds"]),
        ("memory_limit", &results["memory_limit"]["holds"]),
    ] {
        holds.as_bool().into_iter().for_each(|holds| outcome.check(name, holds, &results[name]));
    }
    Ok(Outcome { results, ..outcome })
}
