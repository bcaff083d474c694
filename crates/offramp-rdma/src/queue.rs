//! A queue pair for one-sided requests, with its completion queue.

use std::ffi::{CStr, c_int};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::{io, mem, ptr};

use offramp_mr::verbs::Domain;
use offramp_sys::verbs::*;
use rustix::fs::{OFlags, fcntl_setfl};

use crate::cm::Id;
use crate::{Error, ErrorKind};

/// One READ or WRITE.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Segment {
    pub(crate) writes: bool,
    pub(crate) bytes: u32,
    pub(crate) local_address: u64,
    pub(crate) local_key: u32,
    pub(crate) remote_address: u64,
    pub(crate) remote_key: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Depths {
    pub(crate) requests: u32,
    /// After an error even unsignalled requests complete, so anything below `requests` can overrun.
    pub(crate) completions: u32,
}

/// It borrows its id and domain in all but name: whoever owns them drops it first.
pub(crate) struct QueuePair {
    verbs: &'static Functions,
    /// Invariant: each is live or null, and none is null once `new` has returned, until `destroy`.
    channel: *mut ibv_comp_channel,
    completions: *mut ibv_cq,
    pair: *mut ibv_qp,
    domain: Arc<Domain>,
}

// SAFETY: libibverbs is thread-safe, and ties nothing to a thread.
unsafe impl Send for QueuePair {}

fn created<T>(pointer: *mut T, action: &str) -> Result<*mut T, Error> {
    if pointer.is_null() {
        Err(Error::system(action, io::Error::last_os_error()))
    } else {
        Ok(pointer)
    }
}

impl QueuePair {
    /// # Safety
    ///
    /// `domain` must be on `id`'s device, and `id` must not be connected or accepted once this is gone.
    pub(crate) unsafe fn new(id: &Id, domain: &Arc<Domain>, depths: Depths) -> Result<Self, Error> {
        let (verbs, context) = (id.channel.verbs, id.context()?.as_ptr());
        let mut queue = Self {
            verbs,
            channel: ptr::null_mut(),
            completions: ptr::null_mut(),
            pair: ptr::null_mut(),
            domain: domain.clone(),
        };
        // SAFETY: the id, its context and the domain are live, and each step has checked the last.
        unsafe {
            queue.channel =
                created(verbs.ibv_create_comp_channel(context), "make a completion channel")?;
            fcntl_setfl(&queue, OFlags::NONBLOCK)
                .map_err(|cause| Error::system("set up a completion channel", cause))?;
            let completions = verbs.ibv_create_cq(
                context,
                depths.completions as c_int,
                ptr::null_mut(),
                queue.channel,
                0,
            );
            queue.completions = created(completions, "make a completion queue")?;
            let cap = ibv_qp_cap {
                max_send_wr: depths.requests,
                max_recv_wr: 1,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            };
            let mut attributes = ibv_qp_init_attr {
                send_cq: completions,
                recv_cq: completions,
                cap,
                qp_type: IBV_QPT_RC,
                ..Default::default()
            };
            let status = verbs.rdma_create_qp(
                id.raw.as_ptr(),
                domain.as_raw().as_ptr().cast(),
                &mut attributes,
            );
            queue.pair = created(
                if status == 0 { id.raw.as_ref().qp } else { ptr::null_mut() },
                "make a queue pair",
            )?;
        }
        queue.rearm()?;
        Ok(queue)
    }

    /// Posts requests in one call. One with a number is signalled, and completes under that number.
    ///
    /// # Safety
    ///
    /// Each segment's local memory must be left to the device until it or a later request has
    /// completed, or [`destroy`](Self::destroy) has succeeded. That holds after an error too.
    pub(crate) unsafe fn post(&self, batch: &[(Segment, Option<u64>)]) -> Result<(), Error> {
        if batch.is_empty() {
            return Ok(());
        }
        let pieces = batch.iter().map(|(segment, _)| ibv_sge {
            addr: segment.local_address,
            length: segment.bytes,
            lkey: segment.local_key,
        });
        let (mut pieces, mut requests): (Vec<_>, _) =
            (pieces.collect(), vec![ibv_send_wr::default(); batch.len()]);
        let (first_piece, first, mut refused) =
            (pieces.as_mut_ptr(), requests.as_mut_ptr(), ptr::null_mut());
        for (index, (segment, number)) in batch.iter().enumerate() {
            let mut request = ibv_send_wr {
                wr_id: number.unwrap_or_default(),
                next: if index + 1 < batch.len() {
                    first.wrapping_add(index + 1)
                } else {
                    ptr::null_mut()
                },
                sg_list: first_piece.wrapping_add(index),
                num_sge: (segment.bytes > 0).into(),
                opcode: if segment.writes { IBV_WR_RDMA_WRITE } else { IBV_WR_RDMA_READ },
                send_flags: if number.is_some() { IBV_SEND_SIGNALED } else { 0 },
                ..Default::default()
            };
            (request.wr.rdma.remote_addr, request.wr.rdma.rkey) =
                (segment.remote_address, segment.remote_key);
            // SAFETY: `index` is inside `requests`.
            unsafe { first.add(index).write(request) };
        }
        // SAFETY: the chain is whole and outlives the call, and the caller answers for the memory.
        match unsafe { ibv_post_send(self.pair, first, &mut refused) } {
            0 => Ok(()),
            code => Err(Error::system(
                "post to the send queue",
                io::Error::from_raw_os_error(code.abs()),
            )),
        }
    }

    /// The number of the latest request to complete, which stands for all before it.
    pub(crate) fn reap(&self) -> Result<Option<u64>, Error> {
        let (mut entries, mut latest) = ([ibv_wc::default(); 16], None);
        loop {
            // SAFETY: the queue is live, and the count is the array's.
            let count = unsafe {
                ibv_poll_cq(self.completions, entries.len() as c_int, entries.as_mut_ptr())
            };
            let count = usize::try_from(count)
                .map_err(|_| Error::new(ErrorKind::Io, "cannot poll the completion queue"))?;
            if let Some(failed) =
                entries[..count].iter().find(|entry| entry.status != IBV_WC_SUCCESS)
            {
                // SAFETY: it returns a static string for any status.
                let cause = unsafe { CStr::from_ptr(self.verbs.ibv_wc_status_str(failed.status)) };
                return Err(Error::new(ErrorKind::Unreachable, cause.to_string_lossy()));
            }
            latest = entries[..count].last().map(|entry| entry.wr_id).or(latest);
            if count < entries.len() {
                return Ok(latest);
            }
        }
    }

    /// Makes the descriptor readable at the next completion. Call it before [`reap`](Self::reap).
    pub(crate) fn rearm(&self) -> Result<(), Error> {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel and the queue are live, and each event is acknowledged at once.
        let status = unsafe {
            if self.verbs.ibv_get_cq_event(self.channel, &mut queue, &mut context) == 0 {
                self.verbs.ibv_ack_cq_events(queue, 1);
            }
            ibv_req_notify_cq(self.completions, 0)
        };
        if status == 0 {
            Ok(())
        } else {
            Err(Error::system("ask for completion events", io::Error::from_raw_os_error(status)))
        }
    }

    /// Destroys the queue pair, and says whether the device is certainly done with every request.
    #[must_use]
    pub(crate) fn destroy(mut self) -> bool {
        self.destroy_pair()
    }

    fn destroy_pair(&mut self) -> bool {
        // SAFETY: it is live, and is not used again after a success.
        if !self.pair.is_null() && unsafe { self.verbs.ibv_destroy_qp(self.pair) } == 0 {
            self.pair = ptr::null_mut();
        }
        self.pair.is_null()
    }
}

impl AsFd for QueuePair {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel lives.
        unsafe { BorrowedFd::borrow_raw((*self.channel).fd) }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        if !self.destroy_pair() {
            return mem::forget(self.domain.clone());
        }
        // SAFETY: each is live unless it is null, and nothing uses it any more.
        unsafe {
            if !self.completions.is_null() {
                self.verbs.ibv_destroy_cq(self.completions);
            }
            if !self.channel.is_null() {
                self.verbs.ibv_destroy_comp_channel(self.channel);
            }
        }
    }
}
