//! Steps with the state on disk.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result};
use offramp::optim::DType;
use offramp::sched::Runtime;
use offramp::transfer::{DiskEngine, DiskStore, HostStore, IoMode, Space};
use rustix::fs::{OFlags, fcntl_setfl};

use super::Options;
use super::contestant::Contestant;
use crate::samples::Samples;

/// The plain loops, by their number of threads. The fastest is the limit.
pub(super) const LIMITS: [(&str, usize); 2] = [("disk_loop_1", 1), ("disk_loop_4", 4)];
const REQUEST_BYTES: usize = 2 << 20;
const STEPS_IN_A_ROUND: usize = 2;
/// Long enough for the transfers that follow a step to end.
const PAUSE: Duration = Duration::from_millis(30);

fn runtime(options: &Options, budget_bytes: u64) -> Result<Runtime> {
    let spill = DiskStore::spill(&options.folder, 1 << 50, IoMode::default())?;
    let engine = DiskEngine::new(&spill)?;
    Ok(Runtime::builder(HostStore::new(budget_bytes)?).tier(spill, engine).build())
}

/// Gigabytes a second, read and written. State that stays in the budget does not count.
pub(super) fn against_limit(options: &Options, samples: &mut Samples) -> Result<()> {
    let state_bytes = 8 * options.parameters;
    let runtime = runtime(options, state_bytes / 10)?;
    let mut ours = Contestant::new(&runtime, options.parameters, DType::F32, options.threads())?;
    let moved_bytes = || runtime.stats().links.iter().map(|link| link.bytes).sum::<u64>();

    let file = tempfile::tempfile_in(&options.folder)?;
    fcntl_setfl(&file, OFlags::DIRECT).context("the folder refuses direct I/O")?;
    let ring_bytes = (state_bytes as usize / 10 / REQUEST_BYTES).max(4) * REQUEST_BYTES;
    let mut ring = Space::new(HostStore::new(ring_bytes as u64)?).allocate(ring_bytes as u64)?;
    let ring = ring.bytes_mut().context("the ring is not in memory")?;
    fastrand::fill(ring);
    let requests = state_bytes as usize / REQUEST_BYTES;
    for request in 0..requests {
        file.write_all_at(&ring[..REQUEST_BYTES], (request * REQUEST_BYTES) as u64)?;
    }

    // The first step is recorded, and the second moves the state to its planned places.
    (0..2).try_for_each(|_| ours.step().map(drop))?;
    for _ in 0..options.rounds {
        let (before, mut seconds) = (moved_bytes(), 0.0);
        for _ in 0..STEPS_IN_A_ROUND {
            seconds += ours.step()?;
        }
        samples.add("disk_offramp", (moved_bytes() - before) as f64 / seconds / 1e9);
        thread::sleep(PAUSE);
        for (name, threads) in LIMITS {
            let start = Instant::now();
            read_and_write_back(&file, ring, requests, threads)?;
            let bytes = 2 * requests * REQUEST_BYTES;
            samples.add(name, bytes as f64 / start.elapsed().as_secs_f64() / 1e9);
        }
    }
    Ok(())
}

fn read_and_write_back(
    file: &File,
    ring: &mut [u8],
    requests: usize,
    threads: usize,
) -> Result<()> {
    let slots = ring.len() / REQUEST_BYTES / threads;
    let work = |first: usize, ring: &mut [u8]| -> io::Result<()> {
        for (turn, request) in (first..requests).step_by(threads).enumerate() {
            let buffer = &mut ring[turn % slots * REQUEST_BYTES..][..REQUEST_BYTES];
            let offset = (request * REQUEST_BYTES) as u64;
            file.read_exact_at(buffer, offset)?;
            file.write_all_at(buffer, offset)?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let shares = ring.chunks_exact_mut(slots * REQUEST_BYTES).take(threads).enumerate();
        let running =
            Vec::from_iter(shares.map(|(first, ring)| scope.spawn(move || work(first, ring))));
        running.into_iter().try_for_each(|thread| Ok(thread.join().expect("it does not panic")?))
    })
}

/// Millions of bfloat16 parameters a second, at two sizes a factor of ten apart.
pub(super) fn scale(options: &Options, samples: &mut Samples) -> Result<()> {
    let mut contestants = Vec::new();
    for (name, count) in [("small", 100_000_000), ("large", 1_000_000_000)] {
        let runtime = runtime(options, 128 << 20)?;
        let mut ours = Contestant::new(&runtime, count, DType::BF16, options.threads())?;
        ours.step()?;
        contestants.push((name, count as f64 / 1e6, ours));
    }
    for _ in 0..options.rounds {
        for (name, millions, ours) in &mut contestants {
            samples.add(*name, *millions / ours.step()?);
        }
    }
    Ok(())
}
