use offramp_mr::Pool;
use offramp_mr::verbs::{Exposed, RemoteAccess};

use crate::cm::Id;
use crate::protocol::{Grant, MAX_WINDOWS, Refusal};
use crate::queue::{Depths, QueuePair, Segment};
use crate::{Error, ErrorKind};

/// One client's memory, in a protection domain that no other queue pair is in.
pub(super) struct Loan {
    /// Dropped before `id`, which keeps the domain's device open.
    access: Access,
    id: Id,
    pub(super) bytes: u64,
    established: bool,
    probing: bool,
}

struct Access {
    queue: QueuePair,
    memory: Option<Exposed>,
}

impl Loan {
    /// Accepts the request behind `id`, or rejects it and says why.
    pub(super) fn grant(id: Id, pool: &Pool, bytes: u64, reads: u8) -> Result<Self, Error> {
        let refusal = |cause: &Error| {
            if cause.kind() == ErrorKind::LockLimit { Refusal::LockLimit } else { Refusal::Failed }
        };
        let access = Self::accept(&id, pool, bytes, reads)
            .inspect_err(|cause| id.reject(&refusal(cause).encode()))?;
        Ok(Self { access, id, bytes, established: false, probing: false })
    }

    fn accept(id: &Id, pool: &Pool, bytes: u64, reads: u8) -> Result<Access, Error> {
        // SAFETY: only the `Access` holds the domain, and it goes before the id.
        let domain = unsafe { id.new_domain() }?;
        // A pool of raw slabs gives only fresh pages, which are zero.
        let memory = Exposed::new(pool.allocate(bytes as usize)?, &domain, RemoteAccess::ReadWrite)
            .map_err(offramp_mr::Error::from)?;
        let (windows, first) = (memory.windows(), &memory.windows()[0].addresses);
        if windows.len() > MAX_WINDOWS {
            let message = format!(
                "a loan is at most {MAX_WINDOWS} times the device's limit of {} bytes for a registration",
                first.len()
            );
            return Err(Error::new(ErrorKind::OverQuota, message));
        }
        let keys = windows.iter().map(|window| window.key as u32).collect();
        let grant = Grant { address: first.start as u64, window_bytes: first.len() as u64, keys };
        // SAFETY: the domain is on the id's device, and the id is accepted only here.
        let queue = unsafe { QueuePair::new(id, &domain, Depths { requests: 1, completions: 2 }) }?;
        let access = Access { queue, memory: Some(memory) };
        id.accept(&grant.encode(), id.limits()?.max_qp_rd_atom.clamp(0, reads.into()) as u8)?;
        Ok(access)
    }

    pub(super) fn key(&self) -> usize {
        self.id.key()
    }

    pub(super) fn establish(&mut self) {
        self.established = true;
    }

    /// Fails if the last probe did, and otherwise sends the next: an empty write, which needs no key.
    pub(super) fn probe(&mut self) -> Result<(), Error> {
        self.probing &= self.access.queue.reap()?.is_none();
        if self.established && !self.probing {
            self.probing = true;
            // SAFETY: it has no local memory.
            unsafe {
                self.access.queue.post(&[(Segment { writes: true, ..Segment::default() }, Some(0))])
            }?;
        }
        Ok(())
    }
}

impl Drop for Access {
    fn drop(&mut self) {
        if let Some(Ok(mut region)) = self.memory.take().map(Exposed::revoke) {
            // The kernel clears freed pages only when it hands them out again.
            region.fill(0);
            std::hint::black_box(&region);
        }
    }
}
