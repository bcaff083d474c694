use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;

use crate::host_engine::spawn;
use crate::{Engine, Error, ErrorKind, Job};

/// What a [`FaultyEngine`] does to jobs. The default is nothing.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Faults {
    /// Each job is held back for a random time up to this, which also reorders them.
    pub max_delay: Duration,
    /// The share of jobs that end with only some of their bytes copied.
    pub short_share: f64,
    /// The share of jobs that end with an I/O error.
    pub failed_share: f64,
    /// While set, every job ends with the store lost.
    pub lost: bool,
    /// While set, no job starts.
    pub stalled: bool,
}

/// Wraps an engine, and delays, reorders, shortens and fails its jobs from a seed.
///
/// A host target is scribbled on when it is submitted, as by a device that has just begun.
/// Clones control the same engine.
#[derive(Clone, Debug)]
pub struct FaultyEngine {
    faults: Arc<Mutex<Faults>>,
    jobs: mpsc::Sender<Vec<Job>>,
    copies_parts: bool,
}

impl FaultyEngine {
    /// Wraps `inner`, with no faults until [`adjust`](Self::adjust) sets some.
    pub fn new(inner: impl Engine + 'static, seed: u64) -> Result<Self, Error> {
        let (jobs, arrivals) = mpsc::channel();
        let faults = Arc::<Mutex<Faults>>::default();
        let (shared, copies_parts) = (faults.clone(), inner.copies_parts());
        spawn("offramp-faults", move || serve(&inner, &arrivals, &shared, Rng::with_seed(seed)))?;
        Ok(Self { faults, jobs, copies_parts })
    }

    /// Changes the faults, also for the jobs that are being held back.
    pub fn adjust(&self, change: impl FnOnce(&mut Faults)) {
        change(&mut self.faults.lock());
        self.submit(Vec::new());
    }
}

impl Engine for FaultyEngine {
    fn mode(&self) -> String {
        "injected faults".into()
    }

    fn submit(&self, jobs: Vec<Job>) {
        let _ = self.jobs.send(jobs);
    }

    fn copies_parts(&self) -> bool {
        self.copies_parts
    }
}

fn serve(
    inner: &dyn Engine,
    arrivals: &mpsc::Receiver<Vec<Job>>,
    faults: &Mutex<Faults>,
    mut rng: Rng,
) {
    let (mut held, mut timeout) = (Vec::new(), Duration::MAX);
    loop {
        let arrived = arrivals.recv_timeout(timeout);
        let closed = matches!(arrived, Err(RecvTimeoutError::Disconnected));
        let (faults, now) = (*faults.lock(), Instant::now());
        for mut job in arrived.unwrap_or_default() {
            if let Some(target) = job.host_bytes().1 {
                target.fill(0xEE);
            }
            held.push((now + faults.max_delay.mul_f64(rng.f64()), job));
        }
        let due = held.extract_if(.., |(due, _)| closed || !faults.stalled && *due <= now);
        inner.submit(due.filter_map(|(_, job)| spare_or_spoil(job, &faults, &mut rng)).collect());
        if closed {
            return;
        }
        let next = held.iter().map(|(due, _)| *due - now).min();
        timeout = next.filter(|_| !faults.stalled).unwrap_or(Duration::MAX);
    }
}

fn spare_or_spoil(job: Job, faults: &Faults, rng: &mut Rng) -> Option<Job> {
    let draw = rng.f64();
    if faults.lost {
        job.finish(Err(Error::new(ErrorKind::Lost, "the store is lost")));
    } else if draw < faults.failed_share {
        job.finish(Err(Error::new(ErrorKind::Io, "injected failure")));
    } else if draw < faults.failed_share + faults.short_share {
        let copied = rng.u64(..job.len_bytes());
        job.finish(Ok(copied));
    } else {
        return Some(job);
    }
    None
}
