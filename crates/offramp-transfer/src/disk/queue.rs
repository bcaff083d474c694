//! Jobs that wait for the disk. Waiting here, not in the kernel, lets neighbours find each other.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Condvar, Mutex};
use rustix::event::{EventfdFlags, eventfd};

use super::request::{Part, Request};
use crate::Error;

/// Enough to keep a drive busy while the next request is handed to it. More would only delay an
/// urgent job, which cannot pass what the kernel already has.
const MAX_BYTES_IN_FLIGHT: u64 = 3 << 20;
pub(super) const MAX_REQUESTS_IN_FLIGHT: usize = 64;

#[derive(Debug)]
pub(super) struct Queue {
    state: Mutex<State>,
    /// Wakes the blocking threads.
    changed: Condvar,
    /// Wakes the io_uring thread, which sleeps in the kernel.
    pub(super) doorbell: OwnedFd,
    pub(super) requests: AtomicU64,
}

#[derive(Debug, Default)]
struct State {
    parts: VecDeque<Part>,
    all: InFlight,
    urgent: InFlight,
    closed: bool,
}

#[derive(Debug, Default)]
struct InFlight {
    bytes: u64,
    requests: usize,
}

impl State {
    fn can_start(&self) -> bool {
        // Urgent jobs wait only for each other. If all started at once, all would end together, and
        // nothing could be computed on the first while the others are read.
        let has_room = |part: &Part| {
            let ahead = if part.job.is_urgent() { &self.urgent } else { &self.all };
            // Two requests always may, so that the drive has its next one however large they are.
            ahead.bytes < MAX_BYTES_IN_FLIGHT || ahead.requests < 2
        };
        self.all.requests < MAX_REQUESTS_IN_FLIGHT && self.parts.front().is_some_and(has_room)
    }

    fn counts_of(&mut self, request: &Request) -> impl Iterator<Item = &mut InFlight> {
        [&mut self.all].into_iter().chain(request.is_urgent.then_some(&mut self.urgent))
    }

    fn is_drained(&self) -> bool {
        self.closed && self.parts.is_empty() && self.all.requests == 0
    }
}

impl Queue {
    pub(super) fn new() -> Result<Self, Error> {
        let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|cause| Error::io("cannot start the disk engine", cause))?;
        Ok(Self { state: Mutex::default(), changed: Condvar::new(), doorbell, requests: 0.into() })
    }

    pub(super) fn push(&self, parts: Vec<Part>) {
        let mut state = self.state.lock();
        for part in parts {
            let index = match part.job.is_urgent() {
                true => state.parts.partition_point(|queued| queued.job.is_urgent()),
                false => state.parts.len(),
            };
            state.parts.insert(index, part);
        }
        // Otherwise the next completion looks at the queue anyway.
        if state.can_start() {
            drop(state);
            self.wake();
        }
    }

    /// Lets the threads end once they have finished everything queued.
    pub(super) fn close(&self) {
        self.state.lock().closed = true;
        self.wake();
    }

    pub(super) fn is_drained(&self) -> bool {
        self.state.lock().is_drained()
    }

    pub(super) fn try_next(&self) -> Option<Request> {
        self.start(&mut self.state.lock())
    }

    /// Blocks for the next request, or until the queue is closed and drained.
    pub(super) fn next(&self) -> Option<Request> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| !state.can_start() && !state.is_drained());
        let request = self.start(&mut state);
        if state.can_start() || state.is_drained() {
            self.changed.notify_one();
        }
        request
    }

    /// Frees the share of the disk that `request` held.
    pub(super) fn retire(&self, request: &Request) {
        for count in self.state.lock().counts_of(request) {
            (count.bytes, count.requests) = (count.bytes - request.len_bytes(), count.requests - 1);
        }
    }

    fn start(&self, state: &mut State) -> Option<Request> {
        let request = state.can_start().then(|| Request::take(&mut state.parts))??;
        for count in state.counts_of(&request) {
            (count.bytes, count.requests) = (count.bytes + request.len_bytes(), count.requests + 1);
        }
        self.requests.fetch_add(1, Relaxed);
        Some(request)
    }

    fn wake(&self) {
        if !self.changed.notify_one() {
            // It fails only when the counter is full, and then it has rung already.
            let _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
        }
    }
}
