//! Restoring from the folder and from a pool, with checksums, against each one's own limit.

use std::fs::{self, File};
use std::hint::black_box;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use offramp::kv::{Builder, Key, KvCache, Namespace};
use offramp::sched::Runtime;
use offramp::transfer::{HostStore, Space};
use offramp::valkey::Client;
use offramp_testing::valkey::{Server, program};
use offramp_util::median;
use rustix::fs::OFlags;

use super::Obstacle;
use crate::samples::Samples;

const PROMPTS: u32 = 4;
const PROMPT_BLOCKS: u32 = 64;
const BLOCKS: u32 = PROMPTS * PROMPT_BLOCKS;
const RING_BLOCKS: usize = 8;
/// Clients and pipeline depth. The tool is credited with the setting whose median is best.
const BENCHMARK_SETTINGS: [[&str; 2]; 3] = [["1", "1"], ["4", "2"], ["50", "1"]];

/// A cache that keeps nothing in memory, so every restore reads everything.
struct Filled {
    cache: KvCache,
    prompts: Vec<Vec<Key>>,
    block_bytes: usize,
}

impl Filled {
    fn new(block_bytes: usize, configure: impl FnOnce(Builder) -> Builder) -> Result<Self> {
        let runtime = Runtime::builder(HostStore::new(64 << 20)?).build();
        let cache = configure(KvCache::builder(&runtime, block_bytes as u64)).build()?;
        let namespace = Namespace::new("benchmark", "BF16", "layout", 1);
        let keys = |prompt| namespace.keys(&Vec::from_iter(prompt..prompt + PROMPT_BLOCKS));
        let (prompts, mut rng) =
            ((0..PROMPTS).map(keys).collect::<Vec<_>>(), fastrand::Rng::with_seed(0));
        for keys in &prompts {
            cache.open(&keys[..]).insert(|batch| {
                batch.blocks().for_each(|block| rng.fill(batch.bytes_mut(block)));
                Ok(())
            })?;
        }
        cache.flush();
        Ok(Self { cache, prompts, block_bytes })
    }

    /// GB/s, for one prompt after another.
    fn restore_rate(&self) -> Result<f64> {
        let start = Instant::now();
        for keys in &self.prompts {
            let restored = self.cache.open(&keys[..]).restore(|batch| {
                black_box(batch);
                Ok(())
            });
            ensure!(restored? == keys.len(), "a block was missing");
        }
        Ok(rate(self.block_bytes, start))
    }
}

fn rate(block_bytes: usize, start: Instant) -> f64 {
    f64::from(BLOCKS) * block_bytes as f64 / start.elapsed().as_secs_f64() / 1e9
}

pub(super) fn from_disk(folder: &Path, rounds: usize, samples: &mut Samples) -> Result<Obstacle> {
    const BLOCK: usize = 2 << 20;
    let filled =
        Filled::new(BLOCK, |cache| cache.folder(folder, u64::from(BLOCKS) * BLOCK as u64))?;
    let mut paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    let path =
        paths.find(|path| path.extension() == Some("blocks".as_ref())).context("no blocks")?;
    let direct = File::options().read(true).custom_flags(OFlags::DIRECT.bits() as i32).open(path);
    let Ok(file) = direct else { return Ok(Some("this file system has no direct I/O".into())) };
    file.sync_all()?;
    let ring_bytes = (RING_BLOCKS * BLOCK) as u64;
    let mut ring = Space::new(HostStore::new(ring_bytes)?).allocate(ring_bytes)?;
    let ring = ring.bytes_mut().context("the ring is in host memory")?;
    let (mut order, mut rng) = (Vec::from_iter(0..u64::from(BLOCKS)), fastrand::Rng::with_seed(0));
    for _ in 0..rounds {
        rng.shuffle(&mut order);
        let start = Instant::now();
        for (turn, block) in order.iter().enumerate() {
            file.read_exact_at(
                &mut ring[turn % RING_BLOCKS * BLOCK..][..BLOCK],
                block * BLOCK as u64,
            )?;
        }
        samples.add("disk limit GB/s", rate(BLOCK, start));
        samples.add("disk restore GB/s", filled.restore_rate()?);
    }
    Ok(None)
}

pub(super) fn from_valkey(rounds: usize, samples: &mut Samples) -> Result<Obstacle> {
    const BLOCK: usize = 1 << 20;
    let Some(tool) = program("server").and(program("benchmark")) else {
        return Ok(Some("install Valkey or Redis, with its benchmark tool".into()));
    };
    let server = Server::start(&[]);
    let client = Client::builder(&server.url()).build()?;
    let filled = Filled::new(BLOCK, |cache| cache.pool(client))?;
    let requests_per_second = |options: &str| {
        let options = format!("-h 127.0.0.1 -p {} --csv -d {BLOCK} {options}", server.port());
        let output =
            String::from_utf8(Command::new(&tool).args(options.split(' ')).output()?.stdout)?;
        let figure =
            output.lines().last().and_then(|row| row.split('"').nth(3)?.parse::<f64>().ok());
        figure.with_context(|| format!("the benchmark tool printed {output:?}"))
    };
    // The tool reads as many distinct values as we do, under the names that it gives them.
    requests_per_second("-t set -n 1 -c 1 -r 1")?;
    (1..BLOCKS).for_each(|key| server.ask(&format!("COPY key:{:012} key:{key:012}", 0)));
    ensure!(server.ask::<u32>("DBSIZE") == 2 * BLOCKS, "the tool's keys are missing");
    let mut tool_rates = BENCHMARK_SETTINGS.map(|_| Vec::new());
    for _ in 0..rounds {
        for ([clients, depth], rates) in BENCHMARK_SETTINGS.iter().zip(&mut tool_rates) {
            let options = format!("-t get -r {BLOCKS} -n {BLOCKS} -c {clients} -P {depth}");
            rates.push(requests_per_second(&options)? * BLOCK as f64 / 1e9);
        }
        samples.add("valkey restore GB/s", filled.restore_rate()?);
    }
    samples.add("valkey benchmark GB/s", tool_rates.map(median).into_iter().fold(0.0, f64::max));
    Ok(None)
}
