//! One vectored read or write, and the rules for ending it truthfully.

use std::collections::VecDeque;
use std::io;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use rustix::fs::{self, Advice};
use rustix::process::{Resource, getrlimit};

use super::SourceFile;
use super::store::{DiskStore, OpenFile};
use crate::{ALIGNMENT, Error, ErrorKind, Extent, HostStore, Job};

/// Larger requests gain nothing, and delay the first job in them.
const MAX_MERGED_BYTES: u64 = 2 << 20;
/// The kernel's `IOV_MAX`.
const MAX_PARTS: usize = 1024;
/// How far down the queue to look for a neighbour.
const SEARCH_DEPTH: usize = 32;

/// A job, with its place in a file.
#[derive(Debug)]
pub(super) struct Part {
    pub(super) job: Job,
    file: Arc<OpenFile>,
    range: Range<u64>,
    writes: bool,
}

impl Part {
    /// Locates `job`, or fails it if it does not run between one file and host memory.
    pub(super) fn accept(job: Job) -> Option<Self> {
        let locate = |disk: &Extent, host: &Extent| {
            host.store::<HostStore>()?;
            let file = disk.store::<DiskStore>()?.file_at(disk.offset())?;
            let start = disk.offset() - file.base;
            let range = start..start + disk.len_bytes();
            (range.end <= file.len.next_multiple_of(ALIGNMENT)).then(|| (file.clone(), range))
        };
        let read = locate(job.source(), job.target());
        let writes = read.is_none();
        let Some((file, range)) = read.or_else(|| locate(job.target(), job.source())) else {
            job.finish(Err(Error::invalid(
                "a disk transfer runs between one file and host memory",
            )));
            return None;
        };
        // The kernel would end the process with SIGXFSZ.
        let limit = writes.then(|| getrlimit(Resource::Fsize).current).flatten();
        if let Some(limit) = limit.filter(|&limit| range.end > limit) {
            let message = format!(
                "{} would pass the limit of {limit} bytes that `ulimit -f` sets",
                file.label
            );
            job.finish(Err(Error::new(ErrorKind::NoSpace, message)));
            return None;
        }
        Some(Self { job, file, range, writes })
    }

    /// Whether `next` carries on where this part ends.
    ///
    /// Tensors are not aligned in a checkpoint, so neighbours both want the page between them.
    fn leads_into(&self, next: &Self) -> bool {
        let shares_page = !self.writes && next.range.start + ALIGNMENT == self.range.end;
        Arc::ptr_eq(&self.file, &next.file)
            && self.writes == next.writes
            && (next.range.start == self.range.end || shares_page)
    }
}

/// Parts that each lead into the next, and how far the kernel has got with them.
#[derive(Debug)]
pub(super) struct Request {
    parts: VecDeque<Part>,
    pub(super) file: Arc<OpenFile>,
    pub(super) writes: bool,
    pub(super) is_urgent: bool,
    range: Range<u64>,
    /// The file offset that the next system call starts at.
    pub(super) position: u64,
}

impl Request {
    /// Takes the first queued part, and its neighbours.
    pub(super) fn take(queue: &mut VecDeque<Part>) -> Option<Self> {
        let first = queue.pop_front()?;
        let (file, writes, mut range) = (first.file.clone(), first.writes, first.range.clone());
        let (is_urgent, mut parts) = (first.job.is_urgent(), VecDeque::from([first]));
        while parts.len() < MAX_PARTS {
            let (front, back) = (&parts[0], &parts[parts.len() - 1]);
            let room = MAX_MERGED_BYTES.saturating_sub(range.end - range.start);
            let joins = |part: &Part| {
                part.range.end - part.range.start <= room
                    && (back.leads_into(part) || part.leads_into(front))
            };
            let Some(index) = queue.iter().take(SEARCH_DEPTH).position(joins) else { break };
            let part = queue.remove(index)?;
            range = range.start.min(part.range.start)..range.end.max(part.range.end);
            if back.leads_into(&part) { parts.push_back(part) } else { parts.push_front(part) }
        }
        Some(Self { parts, file, writes, is_urgent, position: range.start, range })
    }

    pub(super) fn len_bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// What the next system call covers: each job with a range of its host extent, in file order.
    pub(super) fn remaining(
        &mut self,
    ) -> io::Result<impl Iterator<Item = (&mut Job, Range<usize>)>> {
        let (mut covered, left) = (self.position, self.range.end - self.position);
        let limit =
            covered + self.file.interceptor.as_ref().map_or(Ok(left), |call| call(left))?.min(left);
        Ok(self.parts.iter_mut().filter_map(move |Part { job, range, .. }| {
            let (start, end) = (covered.max(range.start), limit.min(range.end));
            covered = covered.max(end);
            (start < end)
                .then(|| (job, (start - range.start) as usize..(end - range.start) as usize))
        }))
    }

    /// Takes a system call's result, and returns the request's outcome if that ends it.
    pub(super) fn advance(&mut self, result: io::Result<usize>) -> Option<Result<(), Error>> {
        let copied = match result {
            Ok(copied) => copied as u64,
            Err(cause)
                if matches!(
                    cause.kind(),
                    io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock
                ) =>
            {
                return None;
            }
            Err(cause) => return Some(Err(Error::io(&self.file.label, cause))),
        };
        self.position += copied;
        if self.position >= self.range.end.min(self.file.len) {
            return Some(
                self.leave_page_cache().map_err(|cause| Error::io(&self.file.label, cause)),
            );
        }
        // A read stops inside a page only at the end of the file.
        if copied == 0 || !(self.writes || self.position.is_multiple_of(ALIGNMENT)) {
            let cause =
                if self.writes { "takes no more bytes" } else { "is truncated: it has no data" };
            let message = format!("{} {cause} at offset {}", self.file.label, self.position);
            return Some(Err(Error::new(ErrorKind::Short, message)));
        }
        None
    }

    fn leave_page_cache(&self) -> io::Result<()> {
        if self.file.is_direct() {
            return Ok(());
        }
        if self.writes {
            // Dirty pages cannot be dropped, and some file systems report a full disk only now.
            self.file.file().sync_data()?;
        }
        let len = NonZeroU64::new(self.len_bytes());
        let _ = fs::fadvise(self.file.file(), self.range.start, len, Advice::DontNeed);
        Ok(())
    }

    /// Ends every job. The kernel must be done with the request.
    pub(super) fn finish(mut self, outcome: Result<(), Error>) {
        // Only after the read, since a write may have begun while it ran.
        let outcome = self.file.source.as_ref().map_or(Ok(()), SourceFile::check).and(outcome);
        if outcome.is_ok() && !self.writes {
            self.fill_unread_bytes();
        }
        for Part { job, range, .. } in self.parts {
            job.finish(outcome.clone().map(|()| range.end - range.start));
        }
    }

    /// Copies each shared page to the later part, and zeroes what lies past the end of the file.
    fn fill_unread_bytes(&mut self) {
        const PAGE: usize = ALIGNMENT as usize;
        let mut previous: Option<(&[u8], u64)> = None;
        for Part { job, range, .. } in &mut self.parts {
            let Some(bytes) = job.host_bytes().1 else { continue };
            if let Some((earlier, end)) = previous
                && end > range.start
            {
                bytes[..PAGE].copy_from_slice(&earlier[earlier.len() - PAGE..]);
            }
            bytes[(self.file.len.min(range.end) - range.start) as usize..].fill(0);
            previous = Some((bytes, range.end));
        }
    }
}
