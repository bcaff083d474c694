//! Requests through io_uring, on one thread that sleeps in the kernel.

use std::collections::HashMap;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::{io, mem, thread};

use io_uring::types::Fd;
use io_uring::{IoUring, opcode, squeue};
use rustix::event::PollFlags;
use rustix::io::Errno;

use super::queue::{MAX_REQUESTS_IN_FLIGHT, Queue};
use super::request::Request;
use super::threads;
use crate::Error;
use crate::host_engine::spawn;

const DOORBELL: u64 = 0;

/// The kernel's `struct iovec`. No Rust slice may stand for memory that a device is writing.
#[repr(C)]
struct IoVec {
    base: *mut u8,
    len: usize,
}

struct Driver<'a> {
    ring: IoUring,
    queue: &'a Queue,
    /// Invariant: an entry stays here from before the kernel sees it until its completion is reaped.
    in_kernel: HashMap<u64, (Request, Vec<IoVec>)>,
    last_id: u64,
}

pub(super) fn start(queue: Arc<Queue>) -> Result<(), Error> {
    let refused = |cause| Error::io("io_uring refused", cause);
    let ring = IoUring::new(2 * MAX_REQUESTS_IN_FLIGHT as u32).map_err(refused)?;
    // A sandbox may allow the set-up call and deny this one.
    ring.submit().map_err(refused)?;
    spawn("offramp-uring", move || {
        let mut driver =
            Driver { ring, queue: &queue, in_kernel: HashMap::new(), last_id: DOORBELL };
        if driver.run().is_err() {
            driver.abandon();
            threads::serve(&queue);
        }
    })
}

impl Driver<'_> {
    fn run(&mut self) -> io::Result<()> {
        self.listen()?;
        let mut ended = Vec::new();
        loop {
            while let Some(request) = self.queue.try_next() {
                self.issue(request)?;
            }
            if self.queue.is_drained() {
                return Ok(());
            }
            if let Err(cause) = self.ring.submit_and_wait(1) {
                match Errno::from_io_error(&cause) {
                    Some(Errno::INTR | Errno::AGAIN | Errno::BUSY) => thread::yield_now(),
                    _ => return Err(cause),
                }
            }
            ended.extend(self.ring.completion().map(|entry| (entry.user_data(), entry.result())));
            for (id, result) in ended.drain(..) {
                let result =
                    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
                if id == DOORBELL {
                    let _ = rustix::io::read(&self.queue.doorbell, &mut [0; 8]);
                    self.listen()?;
                } else if let Some((request, _)) = self.in_kernel.remove(&id) {
                    self.advance(request, result)?;
                }
            }
        }
    }

    fn listen(&mut self) -> io::Result<()> {
        let doorbell = Fd(self.queue.doorbell.as_raw_fd());
        let poll = opcode::PollAdd::new(doorbell, PollFlags::IN.bits().into()).build();
        // SAFETY: a poll refers to no memory, and the queue's descriptor outlives the driver.
        unsafe { self.push(poll.user_data(DOORBELL)) }
    }

    fn issue(&mut self, mut request: Request) -> io::Result<()> {
        let vectors = match vectors(&mut request) {
            Ok(vectors) => vectors,
            Err(cause) => return self.advance(request, Err(cause)),
        };
        let (file, count) = (Fd(request.file.file().as_raw_fd()), vectors.len() as u32);
        let entry = match request.writes {
            true => opcode::Writev::new(file, vectors.as_ptr().cast(), count)
                .offset(request.position)
                .build(),
            false => opcode::Readv::new(file, vectors.as_ptr().cast(), count)
                .offset(request.position)
                .build(),
        };
        self.last_id += 1;
        self.in_kernel.insert(self.last_id, (request, vectors));
        // SAFETY: `in_kernel` owns the file, the vectors and the jobs until the completion is
        // reaped. Each vector lies in its job's extent, and a read's extent is that job's alone.
        unsafe { self.push(entry.user_data(self.last_id)) }
    }

    fn advance(&mut self, mut request: Request, result: io::Result<usize>) -> io::Result<()> {
        let Some(outcome) = request.advance(result) else { return self.issue(request) };
        self.queue.retire(&request);
        request.finish(outcome);
        Ok(())
    }

    /// # Safety
    ///
    /// Everything that `entry` refers to must stay valid until its completion is reaped.
    unsafe fn push(&mut self, entry: squeue::Entry) -> io::Result<()> {
        // SAFETY: the caller's promise is the one that `push` asks for.
        unsafe { self.ring.submission().push(&entry) }.map_err(io::Error::other)
    }

    /// Gives up a broken ring. Closing it does not prove that its I/O has ended, so the jobs drop
    /// unfinished, which quarantines their targets.
    fn abandon(self) {
        for (request, vectors) in self.in_kernel.into_values() {
            self.queue.retire(&request);
            mem::forget((vectors, request.file.clone()));
        }
    }
}

fn vectors(request: &mut Request) -> io::Result<Vec<IoVec>> {
    let parts = request.remaining()?.filter_map(|(job, range)| {
        let memory = job.target().host_memory().or(job.source().host_memory())?;
        assert!(range.end <= memory.len());
        Some(IoVec {
            base: memory.as_ptr().cast::<u8>().wrapping_add(range.start),
            len: range.len(),
        })
    });
    Ok(parts.collect())
}
