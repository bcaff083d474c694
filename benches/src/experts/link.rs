//! A source whose reads cost nothing, so that only the scheduler's own work is timed.

use std::sync::{Arc, Mutex};

use offramp::transfer::{Engine, Job, Store, StoreKind};

#[derive(Debug)]
pub(super) struct Source;

impl Store for Source {
    fn name(&self) -> &str {
        "nothing"
    }

    fn kind(&self) -> StoreKind {
        StoreKind::Disk
    }

    fn capacity_bytes(&self) -> u64 {
        1 << 40
    }

    fn is_writable(&self) -> bool {
        false
    }
}

/// Ends jobs without copying, one by one, on the thread that submitted the first.
#[derive(Clone, Debug, Default)]
pub(super) struct FreeLink(Arc<Mutex<Queue>>);

#[derive(Debug, Default)]
struct Queue {
    jobs: std::collections::VecDeque<Job>,
    /// An ending job may submit more, and those must not be ended inside it.
    is_draining: bool,
}

impl Engine for FreeLink {
    fn mode(&self) -> String {
        "free".into()
    }

    fn submit(&self, jobs: Vec<Job>) {
        let lock = || self.0.lock().expect("nothing panics under this lock");
        let mut queue = lock();
        queue.jobs.extend(jobs);
        if std::mem::replace(&mut queue.is_draining, true) {
            return;
        }
        while let Some(job) = queue.jobs.pop_front() {
            drop(queue);
            let bytes = job.target().len_bytes();
            job.finish(Ok(bytes));
            queue = lock();
        }
        queue.is_draining = false;
    }
}
