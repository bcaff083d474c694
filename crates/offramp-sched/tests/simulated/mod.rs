//! A device in a vector. It is its own store and engine.

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use offramp_transfer::{
    DeviceMemory, Engine, Error, ErrorKind, Fence, Job, Store, StoreKind, Stream,
};
use parking_lot::Mutex;

const BASE: u64 = 1 << 40;
const UPLOADS: usize = 0;
const DOWNLOADS: usize = 1;

#[derive(Clone, Debug)]
pub(crate) struct Device(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    memory: Vec<u8>,
    /// What is queued, and how much has run.
    queues: Vec<(VecDeque<Work>, usize)>,
    rng: Rng,
    paused: bool,
    wrong_reads: usize,
}

#[derive(Debug)]
enum Work {
    Wait(Point),
    Expect(Range<u64>, u8),
    Fill(Range<u64>, u8),
    /// Its submitter holds the lock until it has reported the job as enqueued.
    Copy(Arc<Mutex<Option<Job>>>),
}

/// Reached once this many pieces of the queue's work have run.
#[derive(Clone, Copy, Debug)]
struct Point {
    queue: usize,
    count: usize,
}

#[derive(Debug)]
pub(crate) struct Queue(Device, usize);

impl Device {
    pub(crate) fn new(bytes: u64, seed: u64) -> Self {
        let (memory, rng) = (vec![0xEE; bytes as usize], Rng::with_seed(seed));
        let queues = vec![Default::default(), Default::default()];
        let state =
            Arc::new(Mutex::new(State { memory, queues, rng, paused: false, wrong_reads: 0 }));
        let weak = Arc::downgrade(&state);
        thread::spawn(move || {
            while let Some(device) = weak.upgrade().map(Self) {
                if !device.run_one(false) {
                    thread::sleep(Duration::from_micros(50));
                }
            }
        });
        Self(state)
    }

    pub(crate) fn stream(&self) -> Arc<Queue> {
        let mut state = self.0.lock();
        state.queues.push(Default::default());
        Arc::new(Queue(self.clone(), state.queues.len() - 1))
    }

    pub(crate) fn pause(&self, paused: bool) {
        self.0.lock().paused = paused;
    }

    pub(crate) fn drain(&self) {
        while self.0.lock().queues.iter().any(|(queue, _)| !queue.is_empty()) {
            self.run_one(true);
        }
        // The other thread may still be reporting a job that it has taken.
        thread::sleep(Duration::from_millis(20));
    }

    pub(crate) fn wrong_reads(&self) -> usize {
        self.drain();
        self.0.lock().wrong_reads
    }

    /// Fails the queued copies.
    pub(crate) fn lose(&self) {
        let queued = std::mem::take(&mut self.0.lock().queues[UPLOADS].0);
        for work in queued {
            if let Work::Copy(job) = work {
                let job = job.lock().take().unwrap();
                job.finish(Err(Error::new(ErrorKind::Lost, "the device fell off the bus")));
            }
        }
    }

    fn push(&self, queue: usize, work: Option<Work>) -> Point {
        let (queued, ran) = &mut self.0.lock().queues[queue];
        queued.extend(work);
        Point { queue, count: *ran + queued.len() }
    }

    /// Runs the head of one queue. Kernels are put off until a copy waits, unless `eager`.
    fn run_one(&self, eager: bool) -> bool {
        let mut guard = self.0.lock();
        let state = &mut *guard;
        let copies_wait = state.queues[..2].iter().any(|(queue, _)| !queue.is_empty());
        let ready = Vec::from_iter((0..state.queues.len()).filter(|&queue| {
            match state.queues[queue].0.front() {
                Some(Work::Wait(point)) => state.queues[point.queue].1 >= point.count,
                Some(Work::Copy(job)) => !job.is_locked(),
                Some(_) => eager || copies_wait,
                None => false,
            }
        }));
        let Some(queue) = state.rng.choice(ready).filter(|_| !state.paused) else { return false };
        state.queues[queue].1 += 1;
        let at = |range: Range<u64>| (range.start - BASE) as usize..(range.end - BASE) as usize;
        match state.queues[queue].0.pop_front().unwrap() {
            Work::Wait(_) => {}
            Work::Fill(range, byte) => state.memory[at(range)].fill(byte),
            Work::Expect(range, wanted) => {
                state.wrong_reads +=
                    state.memory[at(range)].iter().filter(|&&byte| byte != wanted).count()
            }
            Work::Copy(job) => {
                let mut job = job.lock().take().unwrap();
                let bytes = job.len_bytes();
                let target = job.target().device_address().map(|_| job.target_range());
                let range = target.or(job.source().device_address().map(|_| job.source_range()));
                let start = range.map(|range| BASE + range.start);
                let on_device = start.map(|start| &mut state.memory[at(start..start + bytes)]);
                match (job.host_bytes(), on_device) {
                    ((Some(source), Some(target)), _) | ((Some(source), None), Some(target)) => {
                        target.copy_from_slice(source)
                    }
                    ((_, target), source) => target.unwrap().copy_from_slice(source.unwrap()),
                }
                drop(guard);
                job.finish(Ok(bytes));
            }
        }
        true
    }
}

impl Store for Device {
    fn name(&self) -> &str {
        "device"
    }

    fn kind(&self) -> StoreKind {
        StoreKind::Device
    }

    fn capacity_bytes(&self) -> u64 {
        self.0.lock().memory.len() as u64
    }

    fn device_memory(&self) -> Option<&dyn DeviceMemory> {
        Some(self)
    }
}

// SAFETY: only the simulation uses its addresses, as indices.
unsafe impl DeviceMemory for Device {
    fn address(&self) -> u64 {
        BASE
    }

    fn export_dma_buf(&self) -> Result<OwnedFd, Error> {
        Err(Error::new(ErrorKind::InvalidRequest, "a vector is no dma-buf"))
    }
}

impl Engine for Device {
    fn mode(&self) -> String {
        "simulated".into()
    }

    fn submit(&self, jobs: Vec<Job>) {
        for job in jobs {
            let lane = if job.target().device_address().is_some() { UPLOADS } else { DOWNLOADS };
            let queue = Queue(self.clone(), lane);
            job.fences().iter().for_each(|fence| queue.wait_for(&**fence).unwrap());
            let job = Arc::new(Mutex::new(Some(job)));
            let mut held = job.lock();
            let end = self.push(lane, Some(Work::Copy(job.clone())));
            // SAFETY: `end` follows the copy in its queue.
            unsafe { held.as_mut().unwrap().enqueued(Arc::new(end)) };
        }
    }

    fn copies_parts(&self) -> bool {
        true
    }
}

impl Queue {
    /// Queues a kernel that reads `range`.
    pub(crate) fn expect(&self, range: Range<u64>, byte: u8) {
        self.0.push(self.1, Some(Work::Expect(range, byte)));
    }

    /// Queues a kernel that writes `range`.
    pub(crate) fn fill(&self, range: Range<u64>, byte: u8) {
        self.0.push(self.1, Some(Work::Fill(range, byte)));
    }
}

impl Stream for Queue {
    fn record(&self) -> Result<Arc<dyn Fence>, Error> {
        Ok(Arc::new(self.0.push(self.1, None)))
    }

    fn wait_for(&self, fence: &dyn Fence) -> Result<(), Error> {
        self.0.push(self.1, (fence as &dyn Any).downcast_ref().copied().map(Work::Wait));
        Ok(())
    }

    fn zero(&self, _: &dyn Store, range: Range<u64>) -> Result<(), Error> {
        self.fill(BASE + range.start..BASE + range.end, 0);
        Ok(())
    }

    /// Two in three can, so that both kinds meet.
    fn can_record_later(&self) -> bool {
        !(self.1 + self.0.0.lock().memory.len() / 4096).is_multiple_of(3)
    }
}

impl Fence for Point {
    fn is_reached(&self) -> Result<bool, Error> {
        Ok(false)
    }

    fn wait(&self) -> Result<(), Error> {
        panic!("the host waited for the device");
    }
}
