//! Files, and the engine that copies between them and host memory.

mod changes;
mod direct;
mod notices;
mod queue;
mod request;
mod source;
mod store;
mod threads;
mod uring;

use std::sync::Arc;

use queue::Queue;
use request::Part;
pub use source::SourceFile;
pub use store::DiskStore;

use crate::{Engine, Error, Job};

/// How files are read and written. Asking for a mode gets it or the first later one that works.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IoMode {
    /// Direct I/O through io_uring.
    #[default]
    IoUring,
    /// Direct I/O on blocking threads.
    Threads,
    /// Blocking threads through the page cache, which is told to drop the pages at once.
    Buffered,
}

/// Copies between a [`DiskStore`] and a [`HostStore`](crate::HostStore), in both directions.
///
/// With direct I/O the device reads and writes the host extent itself. Queued jobs that are
/// neighbours in a file share one request, wherever they are in memory.
#[derive(Debug)]
pub struct DiskEngine {
    queue: Arc<Queue>,
    mode: IoMode,
    refusal: Option<String>,
}

impl DiskEngine {
    /// Starts an engine in the best mode that `store` and the kernel allow.
    pub fn new(store: &DiskStore) -> Result<Self, Error> {
        store.sources().for_each(SourceFile::settle);
        let queue = Arc::new(Queue::new()?);
        let mut engine = Self { queue, mode: store.mode, refusal: store.refusal.clone() };
        if engine.mode == IoMode::IoUring
            && let Err(refusal) = uring::start(engine.queue.clone())
        {
            (engine.mode, engine.refusal) = (IoMode::Threads, Some(refusal.to_string()));
        }
        if engine.mode != IoMode::IoUring {
            threads::start(&engine.queue)?;
        }
        Ok(engine)
    }

    /// The mode in use.
    pub fn io_mode(&self) -> IoMode {
        self.mode
    }

    /// How many requests the jobs so far were merged into.
    #[cfg(feature = "testing")]
    pub fn requests(&self) -> u64 {
        self.queue.requests.load(std::sync::atomic::Ordering::Relaxed)
    }
}

impl Engine for DiskEngine {
    fn mode(&self) -> String {
        let mode = match self.mode {
            IoMode::IoUring => "direct I/O, io_uring",
            IoMode::Threads => "direct I/O, threads",
            IoMode::Buffered => "buffered I/O, threads",
        };
        self.refusal.as_ref().map_or(mode.into(), |refusal| format!("{mode} ({refusal})"))
    }

    fn submit(&self, jobs: Vec<Job>) {
        self.queue.push(jobs.into_iter().filter_map(Part::accept).collect());
    }
}

impl Drop for DiskEngine {
    fn drop(&mut self) {
        self.queue.close();
    }
}
