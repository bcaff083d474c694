use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use parking_lot::Mutex;

use crate::{Error, ErrorKind};

/// Whoever would queue more than this waits.
const MAX_QUEUED: usize = 4096;

type Task = Box<dyn FnOnce() + Send>;

/// Threads that start tasks in order. They end once this is dropped, which one of them may do.
#[derive(Debug)]
pub(crate) struct Workers(SyncSender<Task>);

impl Workers {
    pub(crate) fn new(name: &str, threads: usize) -> Result<Self, Error> {
        let (tasks, queue) = mpsc::sync_channel::<Task>(MAX_QUEUED);
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..threads {
            let queue = queue.clone();
            let next = move || queue.lock().recv().ok();
            // A panic in a caller's pool or listener must not end the thread.
            let serve = || {
                std::iter::from_fn(next).for_each(|task| _ = catch_unwind(AssertUnwindSafe(task)))
            };
            thread::Builder::new().name(name.into()).spawn(serve).map_err(|cause| {
                Error::new(ErrorKind::Io, format_args!("cannot start a thread: {cause}"))
            })?;
        }
        Ok(Self(tasks))
    }

    /// Queues `task`. Its result arrives after everything that it captured has been dropped.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> Receiver<T> {
        let (answer, result) = mpsc::sync_channel(1);
        // If no thread is left, the receiver finds its sender gone.
        let _ = self.0.send(Box::new(move || _ = answer.send(task())));
        result
    }

    /// On a single thread, waits for every task so far.
    pub(crate) fn drain(&self) {
        let _ = self.run(|| ()).recv();
    }
}
