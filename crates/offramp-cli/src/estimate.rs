//! `offramp estimate`.

use std::io::{self, Write};

use anyhow::Result;
use bytesize::ByteSize;
use clap::{Args, value_parser};
use offramp::catalog::{Match, Workload};
use offramp_util::{duration, rate, three_digits};

use crate::catalog::{Overlays, memory_size, size};

#[derive(Args)]
pub(crate) struct Options {
    /// A name from `offramp catalog`, or NVML's
    #[arg(long, value_name = "NAME")]
    device: String,
    /// The program that decodes
    #[arg(long, default_value = "llamacpp", value_name = "NAME")]
    backend: String,
    /// The weights that each token reads, such as 4.9GB. Count only the active experts
    #[arg(long, value_name = "SIZE", value_parser = size)]
    weight_bytes: u64,
    /// The model's layers
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    layers: u32,
    /// The device's memory. One that the catalog lacks is then known by its vendor and this
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    memory: Option<u64>,
    #[command(flatten)]
    overlays: Overlays,
}

pub(crate) fn run(options: &Options, json: bool) -> Result<()> {
    let catalog = options.overlays.load()?;
    let work = Workload::new(&options.backend, options.weight_bytes, options.layers);
    let estimate = catalog.estimate(&options.device, options.memory, &work)?;
    let found = catalog.device(&options.device);
    let device = found.as_ref().ok();
    let listed = device.and_then(|device| Some(device.memory_bytes.as_ref()?.value as u64));
    let too_small = options.memory.or(listed).filter(|&bytes| bytes < options.weight_bytes);
    let mut notes = Vec::from_iter(device.and_then(|device| device.note.clone()));
    notes.extend(found.as_ref().err().map(ToString::to_string));
    notes.extend(too_small.map(|bytes| {
        format!("the weights do not fit in {}: `offramp plan` prices offloading", ByteSize(bytes))
    }));

    let mut output = io::stdout().lock();
    if json {
        let mut document = serde_json::to_value(&estimate)?;
        document["notes"] = notes.into();
        return Ok(writeln!(output, "{document}")?);
    }
    let [speed, low, high] = [
        estimate.tokens_per_second,
        estimate.low_tokens_per_second,
        estimate.high_tokens_per_second,
    ]
    .map(three_digits);
    let basis = match estimate.matched_by {
        Match::Measurement => "your measurement",
        Match::Name => "its bandwidth and its family's fit",
        _ => "its capacity alone",
    };
    let (reads, layer) = (rate(estimate.bytes_per_second), duration(estimate.seconds_per_layer));
    writeln!(output, "device    {}", estimate.device)?;
    writeln!(output, "speed     {speed} tokens/s, likely {low} to {high}")?;
    writeln!(output, "based on  {basis}: weights at {reads}, and {layer} a layer")?;
    Ok(notes.iter().try_for_each(|note| writeln!(output, "note      {note}"))?)
}
