use std::collections::VecDeque;
use std::iter::zip;
use std::ptr;
use std::sync::Arc;

use offramp_transfer::{Engine, Error, ErrorKind, HostStore, Job};
use parking_lot::{Condvar, Mutex};

use crate::ValkeyStore;
use crate::client::Client;
use crate::socket::spawn;

/// Each has a connection of its own.
const THREADS: usize = 4;
/// Queued jobs share a pipeline up to this size.
const PIPELINE_BYTES: u64 = 2 << 20;

/// Copies between a [`ValkeyStore`] and host memory, in both directions.
#[derive(Debug)]
pub struct ValkeyEngine(Arc<Queue>);

#[derive(Debug, Default)]
struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    jobs: VecDeque<Job>,
    closed: bool,
}

impl ValkeyEngine {
    pub(crate) fn new() -> Result<Self, crate::Error> {
        let engine = Self(Arc::default());
        for _ in 0..THREADS {
            let queue = engine.0.clone();
            spawn(move || std::iter::from_fn(|| queue.next()).for_each(copy))?;
        }
        Ok(engine)
    }
}

impl Queue {
    /// Blocks for jobs of one store and direction, or until the queue is closed and empty.
    fn next(&self) -> Option<Vec<Job>> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.jobs.is_empty() && !state.closed);
        let mut batch = vec![state.jobs.pop_front()?];
        let mut bytes = batch[0].target().len_bytes();
        while let Some(job) = state.jobs.pop_front_if(|job| {
            bytes += job.target().len_bytes();
            let is_alike = route(job)
                .zip(route(&batch[0]))
                .is_some_and(|(ours, theirs)| ptr::eq(ours.0, theirs.0) && ours.1 == theirs.1);
            is_alike && bytes <= PIPELINE_BYTES
        }) {
            batch.push(job);
        }
        Some(batch)
    }
}

/// The job's store, and whether it is written, if the job's other end is host memory.
fn route(job: &Job) -> Option<(&ValkeyStore, bool)> {
    let (source, target) = (job.source(), job.target());
    let read = target.store::<HostStore>().and(source.store()).map(|store| (store, false));
    read.or(source.store::<HostStore>().and(target.store()).map(|store| (store, true)))
}

fn copy(mut jobs: Vec<Job>) {
    let outcomes = transfer(&mut jobs).unwrap_or_else(|error| vec![Err(error); jobs.len()]);
    for (job, outcome) in zip(jobs, outcomes) {
        let bytes = job.target().len_bytes();
        job.finish(outcome.map(|()| bytes));
    }
}

fn transfer(jobs: &mut [Job]) -> Result<Vec<Result<(), Error>>, Error> {
    let invalid = |message| Error::new(ErrorKind::InvalidRequest, message);
    let foreign = || invalid("a Valkey transfer runs between a Valkey store and host memory");
    let (_, writes) = route(&jobs[0]).ok_or_else(foreign)?;
    let space = if writes { jobs[0].target() } else { jobs[0].source() }.space().clone();
    let store: &ValkeyStore =
        (space.store() as &dyn std::any::Any).downcast_ref().ok_or_else(foreign)?;
    if writes {
        let extents =
            jobs.iter().filter_map(|job| Some((job.target().offset(), job.source().bytes()?)));
        return store.write(extents.collect()).map(|()| vec![Ok(()); jobs.len()]);
    }
    let extents =
        jobs.iter_mut().filter_map(|job| Some((job.source().offset(), job.host_bytes().1?)));
    let outcomes = store.read(extents.collect())?.into_iter().map(|unwritten| match unwritten {
        true => Err(invalid("a Valkey store is read in the ranges that it was written in")),
        false => Ok(()),
    });
    Ok(outcomes.collect())
}

impl Engine for ValkeyEngine {
    fn mode(&self) -> String {
        format!("pipelined on {THREADS} connections")
    }

    fn submit(&self, jobs: Vec<Job>) {
        let queued = &mut self.0.state.lock().jobs;
        for job in jobs {
            let place = match job.is_urgent() {
                true => queued.partition_point(Job::is_urgent),
                false => queued.len(),
            };
            queued.insert(place, job);
        }
        self.0.changed.notify_all();
    }
}

impl Drop for ValkeyEngine {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        self.0.changed.notify_all();
    }
}

impl Client {
    /// A store of `capacity_bytes` that no other process can meet, and its engine.
    pub fn store(&self, capacity_bytes: u64) -> Result<(ValkeyStore, ValkeyEngine), crate::Error> {
        Ok((ValkeyStore::new(self.clone(), capacity_bytes)?, ValkeyEngine::new()?))
    }
}
