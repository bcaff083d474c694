//! The `mr` benchmark: allocating and freeing on one thread, with locked pages.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use offramp::mr::{Lock, MRManageStrategy, Pool};
use serde_json::Value;

use crate::samples::{Figure, Samples};

const ROUNDS: usize = 21;
const FIGURES: [Figure; 2] = [
    ("pooled_vs_raw", "pooled 64 KiB, thousands/s", "raw 64 KiB, thousands/s"),
    ("pooled_vs_malloc", "pooled 4 KiB, thousands/s", "malloc 4 KiB, thousands/s"),
];

pub(crate) fn run() -> Result<Value> {
    let pool = |strategy| Pool::builder().strategy(strategy).registrar(Arc::new(Lock)).build();
    let (pooled, raw, mut samples) =
        (pool(MRManageStrategy::Jemalloc)?, pool(MRManageStrategy::Raw)?, Samples::default());
    for _ in 0..ROUNDS {
        samples.add(FIGURES[0].1, rate(100_000, || Ok(pooled.allocate(black_box(64 << 10))?))?);
        samples.add(FIGURES[0].2, rate(1000, || Ok(raw.allocate(black_box(64 << 10))?))?);
        samples.add(FIGURES[1].1, rate(300_000, || Ok(pooled.allocate(black_box(4096))?))?);
        samples.add(FIGURES[1].2, rate(300_000, || Ok(Vec::<u8>::with_capacity(black_box(4096))))?);
    }
    Ok(samples.results(&FIGURES))
}

fn rate<T>(count: u32, allocate: impl Fn() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    for _ in 0..count {
        black_box(&allocate()?);
    }
    Ok(f64::from(count) / start.elapsed().as_secs_f64() / 1e3)
}
