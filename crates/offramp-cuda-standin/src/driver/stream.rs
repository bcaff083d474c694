//! Streams, which are threads, and events, which are places in their queues.

use std::ffi::c_uint;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::context::Fault;
use super::{Driver, Handle};
use crate::status::{
    Code, INVALID_HANDLE, INVALID_VALUE, NOT_READY, Out, Refusal, Status, give, refuse_if, require,
};

pub(crate) const LEGACY_STREAMS: [Handle; 2] = [0, 1];
const PER_THREAD_STREAM: Handle = 2;

/// Its failure is a sticky error.
type Work = Box<dyn FnOnce() -> Result<(), Code> + Send>;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Legacy,
    /// It takes turns with the legacy stream.
    Blocking,
    NonBlocking,
}

pub(crate) struct Stream {
    pub(crate) device: usize,
    kind: Kind,
    queue: mpsc::Sender<Work>,
    /// After everything that has been queued.
    end: Mark,
}

pub(crate) struct Event {
    pub(crate) device: usize,
    recorded: Option<Mark>,
    is_blocking: bool,
}

/// A place in a stream's queue.
#[derive(Clone)]
pub(crate) struct Mark {
    progress: Arc<Progress>,
    place: u64,
}

struct Progress {
    ended: Mutex<u64>,
    advanced: Condvar,
    fault: Fault,
}

impl Mark {
    pub(crate) fn wait(&self) -> Status {
        let mut ended = self.progress.ended.lock();
        self.progress.advanced.wait_while(&mut ended, |ended| *ended < self.place);
        self.progress.fault.check()
    }

    fn query(&self) -> Status {
        let reached = *self.progress.ended.lock() >= self.place;
        self.progress.fault.check().and(refuse_if(!reached, NOT_READY))
    }
}

impl Stream {
    fn new(device: usize, kind: Kind, fault: Fault) -> Self {
        let (queue, arrivals) = mpsc::channel::<Work>();
        let progress = Arc::new(Progress { ended: 0.into(), advanced: Condvar::new(), fault });
        let end = Mark { progress: progress.clone(), place: 0 };
        thread::spawn(move || {
            for work in arrivals {
                // Run or not, the work lets go of its memory before it counts as ended.
                if let Some(Err(code)) = progress.fault.check().is_ok().then(work) {
                    progress.fault.raise(code);
                }
                *progress.ended.lock() += 1;
                progress.advanced.notify_all();
            }
        });
        Self { device, kind, queue, end }
    }

    fn push(&mut self, work: Work) {
        self.end.place += 1;
        self.queue.send(work).expect("a stream's thread outlives it");
    }

    fn hold_until(&mut self, mark: Mark) {
        // A failure there belongs to the mark's own context.
        self.push(Box::new(move || mark.wait().or(Ok(()))));
    }
}

impl Driver {
    fn new_stream(&mut self, device: usize, kind: Kind) -> Handle {
        let handle = self.new_handle();
        self.streams
            .insert(handle, Stream::new(device, kind, self.contexts[&device].fault.clone()));
        handle
    }

    /// The stream that `handle` means on this thread, in a healthy context.
    fn stream(&mut self, mut handle: Handle) -> Status<&mut Stream> {
        let device = self.current()?;
        if handle <= PER_THREAD_STREAM {
            let owner = (handle == PER_THREAD_STREAM).then(|| thread::current().id());
            let kind = if owner.is_some() { Kind::Blocking } else { Kind::Legacy };
            let known = self.contexts[&device].default_streams.get(&owner).copied();
            handle = known.unwrap_or_else(|| self.new_stream(device, kind));
            self.contexts.entry(device).or_default().default_streams.insert(owner, handle);
        }
        let stream = self.streams.get_mut(&handle).filter(|stream| stream.device == device);
        stream.ok_or(Refusal::Misuse(INVALID_HANDLE, "the current context has no such stream"))
    }

    /// As `stream`, once it is behind the streams that it takes turns with.
    fn stream_in_turn(&mut self, handle: Handle) -> Status<&mut Stream> {
        let Stream { device, kind, .. } = *self.stream(handle)?;
        let partners = self.streams.values().filter(|other| {
            let kinds = [kind, other.kind];
            other.device == device
                && kinds.contains(&Kind::Legacy)
                && kinds.contains(&Kind::Blocking)
        });
        let marks: Vec<_> = partners.map(|other| other.end.clone()).collect();
        let stream = self.stream(handle)?;
        marks.into_iter().for_each(|mark| stream.hold_until(mark));
        Ok(stream)
    }

    /// Queues `work` to run after `time` and a seeded delay, and returns the place after it.
    pub(crate) fn enqueue(
        &mut self,
        stream: Handle,
        time: Duration,
        work: impl FnOnce() -> Result<(), Code> + Send + 'static,
    ) -> Status<Mark> {
        let time = time + self.controls.delay();
        let stream = self.stream_in_turn(stream)?;
        stream.push(Box::new(move || {
            thread::sleep(time);
            work()
        }));
        Ok(stream.end.clone())
    }

    pub(crate) fn await_streams_of(&mut self, device: usize) {
        let streams = self.streams.values().filter(|stream| stream.device == device);
        self.awaited.extend(streams.map(|stream| stream.end.clone()));
    }

    fn event(&mut self, handle: Handle) -> Status<&mut Event> {
        let event = self.events.get_mut(&handle);
        let event = event.ok_or(Refusal::Misuse(INVALID_HANDLE, "there is no such event"))?;
        self.contexts[&event.device].fault.check().map(|()| event)
    }
}

entry_points! {
    fn cuStreamCreate(driver, out: Out<Handle>, flags: c_uint) {
        let device = driver.current()?;
        require(flags <= 1, INVALID_VALUE, "unknown flags")?;
        let kind = if flags == 1 { Kind::NonBlocking } else { Kind::Blocking };
        give(out, driver.new_stream(device, kind))
    }

    fn cuStreamDestroy_v2(driver, stream: Handle) {
        require(driver.streams.remove(&stream).is_some(), INVALID_HANDLE, "there is no such stream")
    }

    fn cuStreamSynchronize(driver, stream: Handle) {
        let end = driver.stream_in_turn(stream)?.end.clone();
        driver.trim_pool(driver.current()?);
        driver.awaited.push(end);
        Ok(())
    }

    fn cuStreamQuery(driver, stream: Handle) {
        driver.stream(stream)?.end.query()
    }

    fn cuStreamWaitEvent(driver, stream: Handle, event: Handle, flags: c_uint) {
        require(flags == 0, INVALID_VALUE, "these flags are valid only during a capture")?;
        driver.refuse_unless_current(stream)?;
        let recorded = driver.event(event)?.recorded.clone();
        let stream = driver.stream_in_turn(stream)?;
        recorded.into_iter().for_each(|mark| stream.hold_until(mark));
        Ok(())
    }

    fn cuEventCreate(driver, out: Out<Handle>, flags: c_uint) {
        let (device, handle) = (driver.current()?, driver.new_handle());
        require(flags <= 3, INVALID_VALUE, "unknown flags")?;
        driver.events.insert(handle, Event { device, recorded: None, is_blocking: flags & 1 == 1 });
        give(out, handle)
    }

    fn cuEventDestroy_v2(driver, event: Handle) {
        require(driver.events.remove(&event).is_some(), INVALID_HANDLE, "there is no such event")
    }

    fn cuEventRecord(driver, event: Handle, stream: Handle) {
        driver.refuse_unless_current(stream)?;
        let stream = driver.stream_in_turn(stream)?;
        let (device, end) = (stream.device, stream.end.clone());
        let event = driver.event(event)?;
        require(event.device == device, INVALID_HANDLE, "the event is of another context")?;
        event.recorded = Some(end);
        Ok(())
    }

    fn cuEventQuery(driver, event: Handle) {
        driver.event(event)?.recorded.as_ref().map_or(Ok(()), Mark::query)
    }

    fn cuEventSynchronize(driver, event: Handle) {
        let Event { recorded, is_blocking, .. } = driver.event(event)?;
        let (recorded, kind) = (recorded.clone(), if *is_blocking { "sleeps" } else { "spins" });
        driver.controls.count(kind, 1);
        driver.awaited.extend(recorded);
        Ok(())
    }
}
