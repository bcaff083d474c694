//! The `gpu` benchmark. It needs only the driver, and prints one JSON document.

mod blocks;
mod checkpoint;
mod decode;
mod link;
#[path = "../../src/samples.rs"]
mod samples;
mod streaming;
mod waits;

use std::num::NonZeroUsize;

use anyhow::Result;
use clap::Parser;
use offramp_cuda::{CudaEngine, Device, Waiting};
use offramp_testing::cuda::StandIn;
use offramp_transfer::Engine;
use serde_json::{Map, Value, json};

use crate::blocks::Blocks;
use crate::link::{Direction, Link};
use crate::samples::{Figure, Samples};
use crate::streaming::Streaming;
use crate::waits::Waits;

const FIGURES: [Figure; 12] = [
    ("upload_vs_link", "upload GB/s", "link upload GB/s"),
    ("download_vs_link", "download GB/s", "link download GB/s"),
    ("overlap", "overlap longer part ms", "overlap measured ms"),
    ("small_blocks_vs_loop", "32 KiB blocks GB/s", "32 KiB blocks loop GB/s"),
    ("16_kib_blocks_vs_loop", "16 KiB blocks GB/s", "16 KiB blocks loop GB/s"),
    ("8_kib_blocks_vs_loop", "8 KiB blocks GB/s", "8 KiB blocks loop GB/s"),
    ("lone_copy_spinning_vs_sleeping", "spinning copies/s", "sleeping copies/s"),
    ("upload_spinning_vs_sleeping", "spinning upload GB/s", "upload GB/s"),
    ("pool_keeping_vs_releasing", "keeping pool allocations/s", "releasing pool allocations/s"),
    ("vs_accelerate", "decode 25% tokens/s", "accelerate tokens/s"),
    ("torch_vs_accelerate", "torch 25% tokens/s", "accelerate tokens/s"),
    ("torch_vs_link", "torch streamed GB/s", "link upload GB/s"),
];

#[derive(Parser)]
struct Options {
    /// For the link's figures
    #[arg(long, default_value = "9")]
    rounds: NonZeroUsize,
    #[command(flatten)]
    decoding: decode::Options,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let device = Device::open(0)?;
    let (mut samples, mut notes) = (Samples::default(), Map::new());
    notes.insert("device".into(), json!(device.name()));
    notes.insert("mode".into(), json!(CudaEngine::new(&device)?.mode()));
    if StandIn::is_loaded() {
        // The same code runs, to show that it works, and its times are thrown away.
        measure_link(&device, 128 << 20, 1, &mut samples)?;
        let reason = json!("the driver is the stand-in, whose speed means nothing");
        let not_run = Map::from_iter(FIGURES.map(|(name, ..)| (name.into(), reason.clone())));
        notes.extend([("figures".into(), json!({})), ("not_run".into(), not_run.into())]);
        println!("{}", Value::from(notes));
        return Ok(());
    }
    measure_link(&device, 1 << 30, options.rounds.get(), &mut samples)?;
    // A failure here must not cost the figures so far.
    let failures = decode::measure(&options.decoding, &mut samples, &mut notes)
        .unwrap_or_else(|cause| vec![format!("{cause:#}")]);
    let mut results = samples.results(&FIGURES);
    let missing = FIGURES.iter().filter(|(name, ..)| results["figures"].get(name).is_none());
    let not_run = missing.map(|&(name, ..)| (name.into(), json!(failures.join("; "))));
    notes.insert("not_run".into(), Map::from_iter(not_run).into());
    notes.into_iter().for_each(|(name, note)| results[name] = note);
    println!("{results}");
    Ok(())
}

/// Each round times every contestant once, on `bytes` of data.
fn measure_link(device: &Device, bytes: u64, rounds: usize, samples: &mut Samples) -> Result<()> {
    let link = Link::new(device, bytes)?;
    link.bytes_per_second(Direction::Upload)?;
    let rate = link.bytes_per_second(Direction::Upload)?;
    let streaming =
        |engine, direction| Streaming::new((device, engine), bytes, 2 << 20, direction, rate);
    let uploads = streaming(CudaEngine::new(device)?, Direction::Upload)?;
    let spinning =
        streaming(CudaEngine::waiting_by(device, Waiting::Spinning)?, Direction::Upload)?;
    let downloads = streaming(CudaEngine::new(device)?, Direction::Download)?;
    let overlapped = Streaming::with_kernels(device, bytes, 8 << 20, rate)?;
    let blocks = [8, 16, 32].map(|kib| Ok((kib, Blocks::new(device, kib << 10, bytes / 4)?)));
    let (mut blocks, waits) =
        (blocks.into_iter().collect::<Result<Vec<_>>>()?, Waits::new(device)?);
    for round in 1..=rounds {
        let upload_limit = link.bytes_per_second(Direction::Upload)?;
        let mut add = |name: &str, value: f64| {
            if !StandIn::is_loaded() {
                eprintln!("round {round}: {name}: {value:.2}");
            }
            samples.add(name, value);
        };
        add("link upload GB/s", upload_limit / 1e9);
        add("upload GB/s", uploads.time()?.bytes_per_second() / 1e9);
        add("spinning upload GB/s", spinning.time()?.bytes_per_second() / 1e9);
        add("link download GB/s", link.bytes_per_second(Direction::Download)? / 1e9);
        add("download GB/s", downloads.time()?.bytes_per_second() / 1e9);

        let (kernel_seconds, together) = (overlapped.time_kernels_alone()?, overlapped.time()?);
        let copy_seconds = together.bytes as f64 / upload_limit;
        add("overlap copies ms", copy_seconds * 1e3);
        add("overlap kernels ms", kernel_seconds * 1e3);
        add("overlap longer part ms", copy_seconds.max(kernel_seconds) * 1e3);
        add("overlap measured ms", together.seconds * 1e3);

        for (kib, blocks) in &mut blocks {
            add(&format!("{kib} KiB blocks loop GB/s"), blocks.one_call_each()? / 1e9);
            add(&format!("{kib} KiB blocks GB/s"), blocks.through_the_engine()? / 1e9);
        }
        add("spinning copies/s", waits.copies_per_second(Waiting::Spinning)?);
        add("sleeping copies/s", waits.copies_per_second(Waiting::Sleeping)?);
        add("releasing pool allocations/s", waits.allocations_per_second(0)?);
        add("keeping pool allocations/s", waits.allocations_per_second(u64::MAX)?);
    }
    Ok(())
}
