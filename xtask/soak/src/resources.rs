//! What the process holds between rounds, and whether that grows.

use std::fmt::{self, Display};
use std::iter::zip;
use std::time::{Duration, Instant};
use std::{array, fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::heap;

/// Each measure, and how far it may end above the most that it was during the warm-up.
const MEASURES: [(&str, u64); 5] = [
    ("threads", 0),
    ("descriptors", 0),
    ("mappings", 4),
    ("heap_bytes", 256 << 10),
    ("resident_bytes", 4 << 20),
];
/// The end of a run is the least of this many samples, so that only what stays counts.
const LAST_SAMPLES: usize = 2;
/// An engine's threads end some time after it is dropped.
const THREAD_EXIT: Duration = Duration::from_millis(500);

type Sample = [u64; MEASURES.len()];

#[derive(Default)]
pub(crate) struct History {
    warm: Sample,
    last: Vec<Sample>,
}

impl History {
    /// Takes a sample once no more than `threads` are left, or they have had time to end.
    pub(crate) fn sample(&mut self, is_warming_up: bool, threads: u64) -> Result<()> {
        let start = Instant::now();
        while count_threads()? > threads && start.elapsed() < THREAD_EXIT {
            thread::sleep(Duration::from_millis(1));
        }
        let sample = measure()?;
        if is_warming_up {
            self.warm = array::from_fn(|index| self.warm[index].max(sample[index]));
        }
        self.last.truncate(LAST_SAMPLES - 1);
        self.last.insert(0, sample);
        Ok(())
    }

    /// Each measure after the warm-up and at the end, unless one has grown.
    pub(crate) fn judge(&self) -> Result<Vec<(String, Value)>> {
        let (mut figures, mut grown) = (Vec::new(), Vec::new());
        for (index, ((name, slack), warm)) in zip(MEASURES, self.warm).enumerate() {
            let end = self.last.iter().map(|sample| sample[index]).min().context("no sample")?;
            figures.push((name.into(), json!({"after_warm_up": warm, "at_end": end})));
            grown.extend((end > warm + slack).then(|| format!("{name} from {warm} to {end}")));
        }
        ensure!(grown.is_empty(), "growth after the warm-up: {}", grown.join(", "));
        Ok(figures)
    }
}

impl Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let latest = zip(MEASURES, self.last.first().into_iter().flatten());
        let latest = latest.map(|((name, _), amount)| format!("{amount} {name}"));
        f.write_str(&Vec::from_iter(latest).join(", "))
    }
}

fn measure() -> Result<Sample> {
    heap::trim();
    let status = fs::read_to_string("/proc/self/status")?;
    // Pages of the program itself come in whenever a rare path first runs.
    let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    let resident = resident.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    Ok([
        count_threads()?,
        fs::read_dir("/proc/self/fd")?.count() as u64,
        fs::read_to_string("/proc/self/maps")?.lines().count() as u64,
        heap::live_bytes(),
        resident.context("the kernel reports no resident size")? << 10,
    ])
}

/// Without io_uring's workers, which the kernel starts and ends as it likes.
pub(crate) fn count_threads() -> Result<u64> {
    let tasks = fs::read_dir("/proc/self/task")?.flatten();
    let names = tasks.filter_map(|task| fs::read(task.path().join("comm")).ok());
    Ok(names.filter(|name| !name.starts_with(b"iou-")).count() as u64)
}
