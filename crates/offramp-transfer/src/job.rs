use std::fmt::{self, Debug};
use std::mem;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::{Error, ErrorKind, Extent, Fence};

/// Copies between stores.
pub trait Engine: Debug + Send + Sync {
    /// How the engine moves bytes on this machine, in a few words for a report.
    fn mode(&self) -> String;

    /// Starts `jobs` without waiting for them. They may end in any order, on any thread.
    ///
    /// The engine calls [`Job::finish`] on each once the hardware is done with it, also when the
    /// engine is dropped first or does not know the job's stores. An engine that reaches a device's
    /// memory touches neither extent before [`Job::fences`] are reached.
    fn submit(&self, jobs: Vec<Job>);

    /// Whether it copies from [`Job::source_range`] to [`Job::target_range`], and not always whole
    /// extents. A scheduler then has it align tensors on their way into a device.
    fn copies_parts(&self) -> bool {
        false
    }
}

/// One copy from a shared source to a target that the job owns.
///
/// The target cannot be touched while it is in flight:
///
/// ```compile_fail,E0382
/// # use offramp_transfer::{Extent, Job};
/// fn touch(source: std::sync::Arc<Extent>, mut target: Extent) {
///     let job = Job::new(source, target);
///     target.bytes_mut();
/// }
/// ```
///
/// # Protocol
///
/// 1. The caller makes the job and gives it to an [`Engine`].
/// 2. The engine waits for the job's [`fences`](Self::fences), or has a device wait for them.
/// 3. An engine that writes a device may report the job as [`enqueued`](Self::enqueued).
/// 4. The engine ends it once: with [`finish`](Self::finish) when nothing will touch its extents
///    again, or with [`abandon`](Self::abandon) when something may.
///
/// Dropping a job unfinished quarantines its target for good, because a device may still write it.
pub struct Job {
    // `None` only after the job has ended.
    parts: Option<Parts>,
    /// The bytes that are left out at the start of the source, and of the target.
    skipped: [u64; 2],
    urgent: bool,
    fences: Vec<Arc<dyn Fence>>,
    on_enqueued: Option<OnEnqueued>,
}

type OnEnqueued = Box<dyn FnOnce(Arc<dyn Fence>) + Send>;

struct Parts {
    source: Arc<Extent>,
    target: Extent,
    on_end: Box<dyn FnOnce(Completion) + Send>,
}

impl Job {
    /// A job that calls `on_end` exactly once, on the thread that ends it. That thread outlives a panic in it.
    pub fn with_callback(
        source: Arc<Extent>,
        target: Extent,
        on_end: impl FnOnce(Completion) + Send + 'static,
    ) -> Result<Self, Error> {
        if !target.is_writable() {
            return Err(Error::invalid(format!("{} is read-only", target.space().store().name())));
        }
        let (from, to) = (source.len_bytes(), target.len_bytes());
        if from != to {
            return Err(Error::invalid(format!("cannot copy {from} bytes into {to}")));
        }
        Ok(Self {
            parts: Some(Parts { source, target, on_end: Box::new(on_end) }),
            skipped: [0; 2],
            urgent: false,
            fences: Vec::new(),
            on_enqueued: None,
        })
    }

    /// Leaves out the first `source_bytes` of the source and the first `target_bytes` of the target,
    /// and copies until either ends. It is only for an engine that [copies parts](Engine::copies_parts).
    ///
    /// # Panics
    ///
    /// If that would leave nothing to copy.
    pub fn skipping(mut self, source_bytes: u64, target_bytes: u64) -> Self {
        assert!(source_bytes.max(target_bytes) < self.target().len_bytes());
        self.skipped = [source_bytes, target_bytes];
        self
    }

    /// How many bytes it copies.
    pub fn len_bytes(&self) -> u64 {
        self.target().len_bytes() - self.skipped[0].max(self.skipped[1])
    }

    /// The offsets that it reads in the source's store.
    pub fn source_range(&self) -> Range<u64> {
        let start = self.source().offset() + self.skipped[0];
        start..start + self.len_bytes()
    }

    /// The offsets that it writes in the target's store.
    pub fn target_range(&self) -> Range<u64> {
        let start = self.target().offset() + self.skipped[1];
        start..start + self.len_bytes()
    }

    /// Asks the engine to start this job before those that it has queued.
    pub fn urgent(mut self) -> Self {
        self.urgent = true;
        self
    }

    /// Whether the job should pass those that are queued.
    pub fn is_urgent(&self) -> bool {
        self.urgent
    }

    /// Holds the copy until the device's work before each of `fences` has ended.
    pub fn after(mut self, fences: impl IntoIterator<Item = Arc<dyn Fence>>) -> Self {
        self.fences.extend(fences);
        self
    }

    /// What must be reached before the copy starts.
    pub fn fences(&self) -> &[Arc<dyn Fence>] {
        &self.fences
    }

    /// Has `listener` called before the job ends, if its engine reports it [`enqueued`](Self::enqueued).
    pub fn on_enqueued(mut self, listener: impl FnOnce(Arc<dyn Fence>) + Send + 'static) -> Self {
        self.on_enqueued = Some(Box::new(listener));
        self
    }

    /// Reports that the whole copy is in a device's queue, ahead of `fence`, so that work which
    /// reads the target can be queued at once. The listener may submit more jobs.
    ///
    /// The job must still be finished. From here on it may fail only with [`ErrorKind::Lost`].
    ///
    /// # Safety
    ///
    /// Kernels read the target once `fence` is reached, so the copy must have ended by then.
    pub unsafe fn enqueued(&mut self, fence: Arc<dyn Fence>) {
        if let Some(listener) = self.on_enqueued.take() {
            notify(listener, fence);
        }
    }

    /// The extent to read.
    pub fn source(&self) -> &Extent {
        &self.parts().source
    }

    /// The extent to write.
    pub fn target(&self) -> &Extent {
        &self.parts().target
    }

    /// The bytes to read and those to write, each if they are in host memory.
    pub fn host_bytes(&mut self) -> (Option<&[u8]>, Option<&mut [u8]>) {
        let len = self.len_bytes() as usize;
        let [read, written] = self.skipped.map(|skipped| skipped as usize..skipped as usize + len);
        self.parts.as_mut().map_or((None, None), |Parts { source, target, .. }| {
            (source.bytes().map(|all| &all[read]), target.bytes_mut().map(|all| &mut all[written]))
        })
    }

    /// Ends the job with the number of bytes copied. Any number but [its length](Self::len_bytes) is a failure.
    ///
    /// Call it only when nothing will access either extent again.
    pub fn finish(mut self, copied_bytes: Result<u64, Error>) {
        let wanted = self.len_bytes();
        let Some(Parts { source, target, on_end }) = self.parts.take() else { return };
        let status = copied_bytes.and_then(|copied| {
            if copied == wanted {
                return Ok(());
            }
            let (from, to) = (source.space().store().name(), target.space().store().name());
            let message = format!("only {copied} of {wanted} bytes went from {from} to {to}");
            Err(Error::new(ErrorKind::Short, message))
        });
        // Whoever hears of the end may rely on holding the only reference to the source.
        drop(source);
        notify(on_end, Completion { status, target: Some(target) });
    }

    /// Ends the job with `cause` while a device may still write its target, which is quarantined.
    pub fn abandon(mut self, cause: Error) {
        self.quarantine(cause);
    }

    fn quarantine(&mut self, cause: Error) {
        let Some(Parts { source, target, on_end }) = self.parts.take() else { return };
        // A device may go on reading the source's store, which is harmless while it stays mapped.
        mem::forget((source.space().clone(), target));
        drop(source);
        notify(on_end, Completion { status: Err(cause), target: None });
    }

    fn parts(&self) -> &Parts {
        self.parts.as_ref().expect("ending a job consumes it")
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(Parts { target, .. }) = &self.parts {
            let message = format!("a transfer to {} was abandoned", target.space().store().name());
            self.quarantine(Error::new(ErrorKind::Abandoned, message));
        }
    }
}

impl Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("source", self.source()).field("target", self.target()).finish()
    }
}

fn notify<T>(listener: impl FnOnce(T), news: T) {
    // One caller's panic must not take down the thread that serves every other job. The panic hook
    // has printed it, and a listener that others wait for catches its own, to tell them.
    let _ = catch_unwind(AssertUnwindSafe(|| listener(news)));
}

/// How a [`Job`] ended.
#[derive(Debug)]
#[must_use]
pub struct Completion {
    status: Result<(), Error>,
    target: Option<Extent>,
}

impl Completion {
    /// The filled target, or the failure.
    pub fn into_result(self) -> Result<Extent, Error> {
        self.status.map(|()| self.target.expect("only a failed job loses its target"))
    }

    /// The status and the target, which comes back after a failure too unless it is quarantined.
    pub fn into_parts(self) -> (Result<(), Error>, Option<Extent>) {
        (self.status, self.target)
    }
}
