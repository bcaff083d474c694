//! Experts of a real model's size on a real disk, against a plain loop of reads.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use offramp::sched::{RouterId, Runtime};
use offramp::transfer::{DiskEngine, DiskStore, HostStore, IoMode};
use tempfile::NamedTempFile;

use super::{CHOSEN, File};
use crate::samples::Samples;
use crate::streaming::read_rate;

const LAYERS: usize = 3;
const EXPERTS: usize = 128;
/// Those of Qwen3-30B-A3B in Q4_K_M, whose file has a layer's experts matrix by matrix.
const MATRIX_BYTES: [u64; 3] = [884_736, 884_736, 1_290_240];
const BUDGET_BYTES: u64 = 256 << 20;
const TOKENS: usize = 40;

pub(super) fn write_model(folder: &Path, rng: &mut Rng) -> Result<NamedTempFile> {
    let (mut file, mut expert) =
        (NamedTempFile::new_in(folder)?, vec![0; MATRIX_BYTES.iter().sum::<u64>() as usize]);
    for _ in 0..LAYERS * EXPERTS {
        rng.fill(&mut expert);
        file.write_all(&expert)?;
    }
    file.as_file().sync_all()?;
    Ok(file)
}

fn load(path: &Path) -> Result<(Runtime, Vec<RouterId>)> {
    let runtime = Runtime::builder(HostStore::new(BUDGET_BYTES)?).build();
    let store = DiskStore::read_only(&[path], IoMode::default())?;
    let engine = DiskEngine::new(&store)?;
    let (mut file, mut routers) = (File(&runtime, runtime.attach(store, engine)?, 0), Vec::new());
    for _ in 0..LAYERS {
        let matrices = file.add(MATRIX_BYTES.iter().flat_map(|&bytes| [bytes; EXPERTS]))?;
        let experts = (0..EXPERTS)
            .map(|expert| matrices[expert..].iter().step_by(EXPERTS).map(|id| id.read()));
        routers.push(runtime.add_router(experts)?);
    }
    Ok((runtime, routers))
}

pub(super) fn run(path: &Path, rng: &mut Rng, samples: &mut Samples) -> Result<()> {
    let (runtime, routers) = load(path)?;
    // The seconds that it takes, and the bytes that it reads.
    let mut run = |tokens: usize, chosen: usize, compute: Duration| {
        let read = || runtime.stats().links[0].bytes as f64;
        let (before, start) = (read(), Instant::now());
        for &router in routers.iter().cycle().take(tokens * LAYERS) {
            for arrival in runtime.route(router, rng.choose_multiple(0..EXPERTS, chosen))? {
                let (_lease, until) = (arrival?, Instant::now() + compute);
                while Instant::now() < until {}
            }
        }
        anyhow::Ok((start.elapsed().as_secs_f64(), read() - before))
    };
    run(TOKENS / 4, CHOSEN, Duration::ZERO)?;
    samples.add("read loop GB/s", read_rate(path, 2)? / 1e9);
    let (seconds, bytes) = run(2, EXPERTS, Duration::ZERO)?;
    samples.add("prompt GB/s", bytes / seconds / 1e9);
    let (reading, bytes) = run(TOKENS, CHOSEN, Duration::ZERO)?;
    samples.add("decoding GB/s", bytes / reading / 1e9);
    // As much compute as reading, which without overlap would take twice as long.
    let compute = Duration::from_secs_f64(reading / (TOKENS * LAYERS * CHOSEN) as f64);
    samples.add("reading alone s", reading);
    samples.add("reading and computing s", run(TOKENS, CHOSEN, compute)?.0);
    Ok(())
}
