//! Jobs that wait for the disk. Waiting here, not in the kernel, lets neighbours find each other.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
    bytes_in_flight: u64,
    requests_in_flight: usize,
    closed: bool,
}

impl State {
    fn can_start(&self) -> bool {
        // Two requests always may, so that the drive has its next one however large they are.
        let has_room = self.bytes_in_flight < MAX_BYTES_IN_FLIGHT || self.requests_in_flight < 2;
        self.requests_in_flight < MAX_REQUESTS_IN_FLIGHT
            && self.parts.front().is_some_and(|part| has_room || part.job.is_urgent())
    }

    fn is_drained(&self) -> bool {
        self.closed && self.parts.is_empty() && self.requests_in_flight == 0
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
        let mut state = self.state.lock();
        state.bytes_in_flight -= request.len_bytes();
        state.requests_in_flight -= 1;
    }

    fn start(&self, state: &mut State) -> Option<Request> {
        let request = state.can_start().then(|| Request::take(&mut state.parts))??;
        state.bytes_in_flight += request.len_bytes();
        state.requests_in_flight += 1;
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
