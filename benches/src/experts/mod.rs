//! The scheduler's own costs on a very large mixture of experts, each over its target, and its use of a disk.

mod disk;
mod link;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use link::{FreeLink, Source};
use offramp::sched::{RouterId, Runtime, SourceId, TensorId};
use offramp::transfer::HostStore;
use serde_json::Value;

use crate::samples::{Figure, Samples};

/// 92 layers of 256 experts, each of three tensors, are 70,656 tensors.
const LAYERS: usize = 92;
const EXPERTS: usize = 256;
const CHOSEN: usize = 8;
const DENSE_IN_A_LAYER: usize = 12;
/// They are of two sizes and not aligned, as in a quantised file.
const MATRIX_BYTES: [u64; 3] = [9000, 9000, 13_500];
/// About a fifth of the experts fit beside the dense tensors.
const BUDGET_BYTES: u64 = 220 << 20;
/// The tensors of the dense model that is planned while the mixture runs.
const PLANNED_TENSORS: usize = 12_000;
const TOKENS: usize = 40;

const FIGURES: [Figure; 7] = [
    ("start_up_vs_1_s", "start-up ms", "1 s in ms"),
    ("hit_vs_5_us", "hit us/expert", "5 us"),
    ("miss_vs_20_us", "miss us/expert", "20 us"),
    ("longest_lease_vs_5_ms", "longest lease while planning ms", "5 ms"),
    ("decoding_vs_disk", "decoding GB/s", "read loop GB/s"),
    ("prompt_vs_disk", "prompt GB/s", "read loop GB/s"),
    ("with_compute_vs_without", "reading and computing s", "reading alone s"),
];

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,
    /// A folder with 1.2 GB free, on the disk to measure [default: the build's]
    #[arg(long)]
    folder: Option<PathBuf>,
}

struct Mixture {
    runtime: Runtime,
    layers: Vec<(Vec<TensorId>, RouterId)>,
}

/// Registers tensors end to end in a new source.
struct File<'a>(&'a Runtime, SourceId, u64);

impl<'a> File<'a> {
    fn new(runtime: &'a Runtime) -> Result<Self> {
        Ok(Self(runtime, runtime.attach(Source, FreeLink::default())?, 0))
    }

    fn add(&mut self, sizes: impl IntoIterator<Item = u64>) -> Result<Vec<TensorId>> {
        let Self(runtime, source, end) = self;
        let add = |bytes| {
            *end += bytes;
            Ok(runtime.register(
                format!("the tensor that ends at {end}"),
                *source,
                *end - bytes..*end,
            )?)
        };
        sizes.into_iter().map(add).collect()
    }
}

impl Mixture {
    /// Declares every tensor, plans for the dense ones, and loads them.
    fn start(store: HostStore) -> Result<Self> {
        let runtime = Runtime::builder(store).build();
        let (mut file, mut layers) = (File::new(&runtime)?, Vec::new());
        for _ in 0..LAYERS {
            let dense = file.add([MATRIX_BYTES[0]; DENSE_IN_A_LAYER])?;
            let matrices = file.add(MATRIX_BYTES.repeat(EXPERTS))?;
            let experts = matrices.chunks(3).map(|ids| ids.iter().map(|id| id.read()));
            layers.push((dense, runtime.add_router(experts)?));
        }
        let dense = layers.iter().flat_map(|(dense, _)| dense);
        runtime.set_trace(dense.map(|id| (Duration::ZERO, [id.read()])))?;
        runtime.preload();
        Ok(Self { runtime, layers })
    }

    /// Returns the time spent on experts, and the longest of any one call.
    fn token(&self, choices: &[Vec<usize>]) -> Result<(Duration, Duration)> {
        let (pass, mut routing_time, mut longest) =
            (self.runtime.pass(), Duration::ZERO, Duration::ZERO);
        for ((dense, router), chosen) in self.layers.iter().zip(choices) {
            for id in dense {
                let start = Instant::now();
                pass.acquire([id.read()])?;
                longest = longest.max(start.elapsed());
            }
            let start = Instant::now();
            pass.route(*router, chosen)?.try_for_each(|arrival| arrival.map(drop))?;
            let time = start.elapsed();
            (routing_time, longest) = (routing_time + time, longest.max(time));
        }
        Ok((routing_time, longest))
    }

    /// The microseconds that `TOKENS` spend on experts, their hits and their misses.
    fn decode(&self, mut choose: impl FnMut() -> Vec<Vec<usize>>) -> Result<[f64; 3]> {
        let (before, mut time) = (self.runtime.stats().experts, Duration::ZERO);
        for _ in 0..TOKENS {
            time += self.token(&choose())?.0;
        }
        let after = self.runtime.stats().experts;
        Ok([
            1e6 * time.as_secs_f64(),
            (after.hits - before.hits) as f64,
            (after.misses - before.misses) as f64,
        ])
    }

    /// Decodes while another thread gives a long trace, takes statistics and detaches its source.
    fn decode_beside_planning(&self, rng: &mut Rng, samples: &mut Samples) -> Result<()> {
        let (runtime, is_over, mut longest) =
            (&self.runtime, AtomicBool::new(false), Duration::ZERO);
        let plan = || {
            let mut file = File::new(runtime)?;
            let tensors = file.add(vec![40_000; PLANNED_TENSORS])?;
            let start = Instant::now();
            runtime.set_trace(tensors.iter().map(|id| (Duration::from_micros(20), [id.read()])))?;
            let planning = start.elapsed();
            runtime.stats();
            runtime.detach(file.1)?;
            anyhow::Ok(planning)
        };
        let planning = thread::scope(|scope| {
            let planner = scope.spawn(|| (plan(), is_over.store(true, Relaxed)).0);
            while !is_over.load(Relaxed) {
                longest = longest.max(self.token(&choices(EXPERTS, rng))?.1);
            }
            planner.join().expect("planning does not panic")
        })?;
        samples.add("planning ms", 1e3 * planning.as_secs_f64());
        samples.add("longest lease while planning ms", 1e3 * longest.as_secs_f64());
        Ok(())
    }
}

/// One token's choices among each layer's first `experts`.
fn choices(experts: usize, rng: &mut Rng) -> Vec<Vec<usize>> {
    (0..LAYERS).map(|_| rng.choose_multiple(0..experts, CHOSEN)).collect()
}

pub(crate) fn run(options: &Options) -> Result<Value> {
    let (mut samples, rng) = (Samples::default(), &mut Rng::with_seed(0));
    let program = std::env::current_exe()?;
    let folder = options.folder.as_deref().or(program.parent()).unwrap_or(Path::new("."));
    let file = disk::write_model(folder, rng)?;
    for _ in 0..options.rounds.get() {
        disk::run(file.path(), rng, &mut samples)?;
        let (store, start) = (HostStore::new(BUDGET_BYTES)?, Instant::now());
        let mixture = Mixture::start(store)?;
        samples.add("start-up ms", 1e3 * start.elapsed().as_secs_f64());

        mixture.decode(|| choices(32, rng))?;
        let [time, hits, _] = mixture.decode(|| choices(32, rng))?;
        let hit_time = time / hits;
        samples.add("hit us/expert", hit_time);

        mixture.decode(|| choices(EXPERTS, rng))?;
        let [time, hits, misses] = mixture.decode(|| choices(EXPERTS, rng))?;
        ensure!(misses > hits, "the cache is too large to measure misses");
        samples.add("miss us/expert", (time - hits * hit_time) / misses);
        let stats = mixture.runtime.stats();
        samples.add(
            "share of the budget in use",
            stats.tiers[0].used_bytes as f64 / BUDGET_BYTES as f64,
        );

        mixture.decode_beside_planning(rng, &mut samples)?;
        for (target, value) in [("1 s in ms", 1e3), ("5 us", 5.0), ("20 us", 20.0), ("5 ms", 5.0)] {
            samples.add(target, value);
        }
    }
    Ok(samples.results(&FIGURES))
}
