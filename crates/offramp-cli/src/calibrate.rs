//! `offramp calibrate`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use offramp::calibration::{Calibration, Duplex, Profile};
use offramp_util::{duration, rate};

const NOTICEABLE_SPREAD: f64 = 0.15;

#[derive(Args)]
pub(crate) struct Options {
    /// A writable folder on the drive that holds your models [default: where a runtime spills]
    #[arg(long)]
    folder: Option<PathBuf>,
    /// Where to save the profile [default: $OFFRAMP_PROFILE, or ~/.config/offramp/profile.json]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// About how long to measure for
    #[arg(long, default_value = "12", value_parser = seconds)]
    seconds: Duration,
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    let path = options.output.clone().or_else(Profile::default_path);
    let path = path.context("there is no default place for a profile: give --output")?;
    options.output.iter().try_for_each(|path| refuse_another_file(path))?;
    crate::start_threads(None)?;
    let calibration = Calibration::default().time(options.seconds);
    let profile = options.folder.iter().fold(calibration, Calibration::folder).run()?;
    profile.save(&path)?;
    if let Some(cpu) = profile.compute().filter(|cpu| cpu.spread > NOTICEABLE_SPREAD) {
        note!(
            "The timings varied by {:.0}%: calibrate again when the machine is idle.",
            100.0 * cpu.spread
        );
    }

    let mut output = io::stdout().lock();
    if json {
        return Ok(output.write_all(profile.to_json().as_bytes())?);
    }
    let mut row = |name: &str, value: String| writeln!(output, "{name:<14}{value}");
    let directions = |Duplex { inward, outward, .. }| {
        [inward, outward].map(|way| {
            format!("{}, latency {}", rate(way.bytes_per_second), duration(way.latency_seconds))
        })
    };
    for drive in profile.drives() {
        let [read, write] = directions(drive.link);
        row("drive", format!("{}; {}", drive.name, drive.mode))?;
        row("disk to host", read)?;
        row("host to disk", write)?;
        if let Some(streaming) = drive.streaming {
            row(
                "streaming",
                format!("{} while the CPU decodes", rate(streaming.bytes_per_second)),
            )?;
        }
    }
    for gpu in profile.gpus() {
        let [upload, download] = directions(gpu.link);
        row("gpu", gpu.name.clone())?;
        row("host to gpu", upload)?;
        row("gpu to host", download)?;
    }
    if let Some(cpu) = profile.compute() {
        let (reads, layer) = (rate(cpu.bytes_per_second), duration(cpu.seconds_per_layer));
        row("cpu", format!("decodes at {reads}, and {layer} a layer"))?;
    }
    Ok(row("saved", path.display().to_string())?)
}

/// It goes by a key, so that a damaged profile or an old one can be replaced.
fn refuse_another_file(path: &Path) -> Result<()> {
    let mut start = Vec::new();
    if path.is_file() {
        File::open(path)
            .and_then(|file| file.take(1 << 16).read_to_end(&mut start))
            .with_context(|| path.display().to_string())?;
    }
    let is_profile = start.is_empty() || String::from_utf8_lossy(&start).contains("\"hardware\"");
    ensure!(is_profile, "{} is not a profile, and would be overwritten", path.display());
    Ok(())
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.1 to 600")
}
