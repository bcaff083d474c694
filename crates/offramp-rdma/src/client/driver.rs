//! The engine's thread. It sleeps in `poll` unless there is something to post or to reap.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use offramp_transfer::Job;

use super::connection::Connection;
use crate::cm::readable;
use crate::queue::Segment;
use crate::{Error, ErrorKind};

/// Requests on one queue pair at once.
pub(super) const MAX_POSTED: usize = 256;
/// More than any link's bandwidth times its delay, and little for an urgent job to wait behind.
const MAX_POSTED_BYTES: u64 = 8 << 20;
/// A request is signalled when this many, or this many bytes, have gone without, and at the end of a batch.
const SIGNAL_EVERY: (usize, u64) = (32, 1 << 20);

pub(super) struct Transfer {
    segments: Vec<(usize, Segment)>,
    pub(super) job: Job,
}

impl Transfer {
    /// # Safety
    ///
    /// Every segment's local memory must lie in `job`'s local extent, and a READ's in its target.
    pub(super) unsafe fn new(segments: Vec<(usize, Segment)>, job: Job) -> Self {
        Self { segments, job }
    }
}

pub(super) struct Driver {
    rails: Vec<Rail>,
    /// By number, with how many of its segments have yet to complete. Invariant: a job stays here
    /// until they all have, or every queue pair is destroyed.
    jobs: BTreeMap<u64, (Job, usize)>,
    last_job: u64,
    inbox: Receiver<Vec<Transfer>>,
    doorbell: Arc<OwnedFd>,
    deadline: Duration,
}

struct Rail {
    connection: Connection,
    /// Segments with their job's number.
    waiting: VecDeque<(u64, Segment)>,
    posted: VecDeque<(u64, Segment)>,
    posted_bytes: u64,
    /// How many requests have completed, which also numbers the first in `posted`.
    completed: u64,
    progressed_at: Instant,
}

impl Driver {
    pub(super) fn new(
        connections: Vec<Connection>,
        inbox: Receiver<Vec<Transfer>>,
        doorbell: Arc<OwnedFd>,
        deadline: Duration,
    ) -> Self {
        let rail = |connection| Rail {
            connection,
            waiting: VecDeque::new(),
            posted: VecDeque::new(),
            posted_bytes: 0,
            completed: 0,
            progressed_at: Instant::now(),
        };
        Self {
            rails: connections.into_iter().map(rail).collect(),
            jobs: BTreeMap::new(),
            last_job: 0,
            inbox,
            doorbell,
            deadline,
        }
    }

    pub(super) fn run(mut self) {
        let Err(cause) = self.serve() else { return };
        let lost = offramp_transfer::Error::new(
            offramp_transfer::ErrorKind::Lost,
            format!("the remote memory is lost: {cause}"),
        );
        let stuck = self
            .rails
            .into_iter()
            .map(|rail| rail.connection.queue.destroy())
            .filter(|destroyed| !destroyed)
            .count();
        // If a device may still be at work, the jobs drop unfinished, which quarantines their targets.
        let pending = self.jobs.into_values().filter(|_| stuck == 0).map(|(job, _)| job);
        pending
            .chain(self.inbox.into_iter().flatten().map(|transfer| transfer.job))
            .for_each(|job| job.finish(Err(lost.clone())));
    }

    fn serve(&mut self) -> Result<(), Error> {
        while self.take_arrivals() || !self.jobs.is_empty() {
            for rail in &mut self.rails {
                // SAFETY: each segment's memory belongs to a job in `self.jobs`.
                unsafe { rail.post() }.map_err(|cause| rail.blame(cause))?;
            }
            let busy = self.rails.iter().filter(|rail| !rail.posted.is_empty());
            let due = busy.filter_map(|rail| rail.progressed_at.checked_add(self.deadline)).min();
            let files = self.rails.iter().flat_map(|rail| {
                [rail.connection.queue.as_fd(), rail.connection.id.channel.as_fd()]
            });
            let ready =
                readable(&Vec::from_iter([self.doorbell.as_fd()].into_iter().chain(files)), due)?;
            if ready[0] {
                let _ = rustix::io::read(&self.doorbell, &mut [0; 8]);
            }
            let mut ended = Vec::new();
            for (rail, &[has_completions, has_event]) in
                self.rails.iter_mut().zip(ready[1..].as_chunks().0)
            {
                rail.attend(has_completions, has_event, self.deadline, &mut ended)
                    .map_err(|cause| rail.blame(cause))?;
            }
            ended.into_iter().for_each(|job| self.end_segment(job));
        }
        Ok(())
    }

    /// Says whether more can arrive.
    fn take_arrivals(&mut self) -> bool {
        loop {
            match self.inbox.try_recv() {
                Ok(transfers) => transfers.into_iter().for_each(|transfer| self.enqueue(transfer)),
                Err(cause) => return cause == TryRecvError::Empty,
            }
        }
    }

    fn enqueue(&mut self, Transfer { segments, job }: Transfer) {
        self.last_job += 1;
        for &(rail, segment) in &segments {
            let (waiting, entry) = (&mut self.rails[rail].waiting, (self.last_job, segment));
            if job.is_urgent() { waiting.push_front(entry) } else { waiting.push_back(entry) }
        }
        self.jobs.insert(self.last_job, (job, segments.len()));
    }

    fn end_segment(&mut self, number: u64) {
        self.jobs.entry(number).and_modify(|(_, left)| *left -= 1);
        for (_, (job, _)) in self.jobs.extract_if(number..=number, |_, (_, left)| *left == 0) {
            let bytes = job.len_bytes();
            job.finish(Ok(bytes));
        }
    }
}

impl Rail {
    /// Posts as much as there is room for, in one batch.
    ///
    /// # Safety
    ///
    /// As for [`QueuePair::post`](crate::queue::QueuePair::post), for every waiting segment.
    unsafe fn post(&mut self) -> Result<(), Error> {
        if self.posted.is_empty() {
            self.progressed_at = Instant::now();
        }
        let (mut batch, mut unsignalled) = (Vec::new(), (0, 0));
        let has_room =
            |rail: &Self| rail.posted.len() < MAX_POSTED && rail.posted_bytes < MAX_POSTED_BYTES;
        while has_room(self)
            && let Some((job, segment)) = self.waiting.pop_front()
        {
            self.posted.push_back((job, segment));
            self.posted_bytes += u64::from(segment.bytes);
            unsignalled = (unsignalled.0 + 1, unsignalled.1 + u64::from(segment.bytes));
            let is_last = self.waiting.is_empty() || !has_room(self);
            let signalled =
                is_last || unsignalled.0 >= SIGNAL_EVERY.0 || unsignalled.1 >= SIGNAL_EVERY.1;
            if signalled {
                unsignalled = (0, 0);
            }
            batch.push((segment, signalled.then_some(self.completed + self.posted.len() as u64)));
        }
        // SAFETY: the caller's promise.
        unsafe { self.connection.queue.post(&batch) }
    }

    /// Adds the job of each segment that has completed to `ended`, or finds the rail broken.
    fn attend(
        &mut self,
        has_completions: bool,
        has_event: bool,
        deadline: Duration,
        ended: &mut Vec<u64>,
    ) -> Result<(), Error> {
        let overdue =
            |rail: &Self| !rail.posted.is_empty() && rail.progressed_at.elapsed() >= deadline;
        // This thread may have been held up itself, so the queue has the last word on a deadline.
        if has_completions || overdue(self) {
            self.connection.queue.rearm()?;
            if let Some(completed) = self.connection.queue.reap()? {
                for (job, segment) in self.posted.drain(..(completed - self.completed) as usize) {
                    self.posted_bytes -= u64::from(segment.bytes);
                    ended.push(job);
                }
                (self.completed, self.progressed_at) = (completed, Instant::now());
            } else if overdue(self) {
                return Err(Error::new(
                    ErrorKind::Unreachable,
                    format!("nothing completed for {deadline:?}"),
                ));
            }
        }
        match has_event.then(|| self.connection.id.channel.next_event()).flatten() {
            Some(event) => Err(Error::new(
                ErrorKind::Unreachable,
                format!("the connection ended ({})", event.description),
            )),
            None => Ok(()),
        }
    }

    fn blame(&self, cause: Error) -> Error {
        cause.about(format_args!("rdma://{}", self.connection.address))
    }
}
