//! One direction of an engine: a queue of the GPU's, and the thread that ends its jobs.

use std::mem;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use offramp_transfer::{Fence, Job};

use super::copies::Copy;
use super::queue::Queue;
use crate::context::Context;
use crate::event::{Event, Waiting};
use crate::{Error, ErrorKind};

/// A batch ends at either of these, so that the GPU starts on it while the next is put together.
const MAX_BATCH_BYTES: u64 = 8 << 20;
const MAX_BATCH_COPIES: usize = 256;
/// This much is worth an event of its own, rather than waiting for a later job's kernel.
const MIN_SEPARATE_BYTES: u64 = 1 << 20;

/// Jobs that start and end together.
#[derive(Default)]
pub(super) struct Batch {
    jobs: Vec<Job>,
    fences: Vec<Arc<dyn Fence>>,
    pub(super) copies: Vec<Copy>,
    bytes: u64,
}

impl Batch {
    pub(super) fn has_room_for(&self, job: &Job) -> bool {
        self.bytes + job.len_bytes() <= MAX_BATCH_BYTES
            && self.copies.len() < MAX_BATCH_COPIES
            && (self.bytes < MIN_SEPARATE_BYTES
                || job.fences().iter().all(|fence| self.is_behind(fence)))
    }

    /// Adds a job whose copies are in the batch already.
    pub(super) fn add(&mut self, job: Job) {
        for fence in job.fences() {
            if !self.is_behind(fence) {
                self.fences.push(fence.clone());
            }
        }
        self.bytes += job.len_bytes();
        self.jobs.push(job);
    }

    fn is_behind(&self, fence: &Arc<dyn Fence>) -> bool {
        Event::of(&**fence).is_none_or(Event::has_passed)
            || self.fences.iter().rev().any(|known| Arc::ptr_eq(known, fence))
    }
}

/// Jobs that are in the GPU's queue, and the fence after them.
type Started = (Vec<Job>, Arc<dyn Fence>);

#[derive(Debug)]
pub(super) struct Lane {
    pub(super) queue: Queue,
    /// `None` only while the lane is dropped.
    finisher: Option<(mpsc::Sender<Started>, JoinHandle<()>)>,
}

impl Lane {
    pub(super) fn new(context: &Arc<Context>, name: &str, waiting: Waiting) -> Result<Self, Error> {
        let queue = Queue::new(context, waiting)?;
        let ((started, arrivals), context) = (mpsc::channel::<Started>(), context.clone());
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            context.adopt_thread();
            for (jobs, fence) in arrivals {
                end(jobs, fence.wait());
            }
        });
        let thread = thread.map_err(|cause| {
            Error::new(ErrorKind::Io, format!("cannot start a transfer thread: {cause}"))
        })?;
        Ok(Self { queue, finisher: Some((started, thread)) })
    }

    /// Queues the batch, and leaves it empty. Only one thread at a time may call this.
    pub(super) fn start(&self, batch: &mut Batch) {
        let Batch { mut jobs, fences, copies, .. } = mem::take(batch);
        let Some((finisher, _)) = self.finisher.as_ref().filter(|_| !jobs.is_empty()) else {
            return;
        };
        // SAFETY: the jobs own their targets and hold their sources, and end only after the fence.
        match unsafe { self.queue.push(&fences, &copies) } {
            Ok(fence) => {
                let onto_a_device = |job: &&mut Job| job.target().device_address().is_some();
                for job in jobs.iter_mut().filter(onto_a_device) {
                    // SAFETY: the fence was recorded after all of these jobs' copies.
                    unsafe { job.enqueued(fence.clone()) };
                }
                // If the thread is gone, the jobs drop here and report themselves abandoned.
                let _ = finisher.send((jobs, fence));
            }
            Err(cause) => end(jobs, Err(cause.into())),
        }
    }
}

fn end(jobs: Vec<Job>, status: Result<(), offramp_transfer::Error>) {
    for job in jobs {
        let bytes = job.len_bytes();
        match &status {
            // Nothing confirms that a lost device has stopped writing.
            Err(cause) if cause.kind() == offramp_transfer::ErrorKind::Lost => {
                job.abandon(cause.clone());
            }
            status => job.finish(status.clone().map(|()| bytes)),
        }
    }
}

impl Drop for Lane {
    /// Jobs can hold the last reference to a store. Waiting for them means that its memory is free
    /// on return.
    fn drop(&mut self) {
        let thread = self.finisher.take().map(|(_, thread)| thread);
        if let Some(thread) = thread.filter(|thread| thread.thread().id() != thread::current().id())
        {
            let _ = thread.join();
        }
    }
}
