use std::sync::mpsc;
use std::thread;

use crate::{Engine, Error, Job};

/// Copies between [`HostStore`](crate::HostStore)s on a thread of its own.
#[derive(Debug)]
pub struct HostEngine {
    jobs: mpsc::Sender<Vec<Job>>,
}

impl HostEngine {
    /// Starts the engine's thread.
    pub fn new() -> Result<Self, Error> {
        let (jobs, queue) = mpsc::channel::<Vec<Job>>();
        spawn("offramp-copy", move || queue.into_iter().flatten().for_each(copy))?;
        Ok(Self { jobs })
    }
}

fn copy(mut job: Job) {
    let outcome = match job.host_bytes() {
        (Some(source), Some(target)) => {
            target.copy_from_slice(source);
            Ok(source.len() as u64)
        }
        _ => Err(Error::invalid("the host engine copies only between host stores")),
    };
    job.finish(outcome);
}

impl Engine for HostEngine {
    fn mode(&self) -> String {
        "memcpy".into()
    }

    fn submit(&self, jobs: Vec<Job>) {
        // If the thread is gone, the jobs drop here and report themselves abandoned.
        let _ = self.jobs.send(jobs);
    }

    fn copies_parts(&self) -> bool {
        true
    }
}

/// Starts a detached thread. An engine never joins its threads: one of them may be dropping it.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let started = thread::Builder::new().name(name.into()).spawn(work);
    started.map(drop).map_err(|cause| Error::io("cannot start a transfer thread", cause))
}
