//! rdma_cm: event channels, and the ids that connect through them.

use std::ffi::{CStr, c_int};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Instant;
use std::{io, slice};

use offramp_mr::verbs::Domain;
use offramp_sys::verbs::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::Errno;
use rustix::net::SocketAddrAny;

use crate::{Error, ErrorKind};

/// An unanswered packet is sent again after 4 us times two to this power: about half a second.
const ACK_TIMEOUT: u8 = 17;
/// Seven would mean for ever.
const RETRIES: u8 = 6;
const RESOLVE_MILLISECONDS: c_int = 2000;

pub(crate) struct Channel {
    pub(crate) verbs: &'static Functions,
    /// Invariant: live.
    raw: NonNull<rdma_event_channel>,
}

pub(crate) struct Id {
    pub(crate) channel: Arc<Channel>,
    /// Invariant: live, with no event left unacknowledged.
    pub(crate) raw: NonNull<rdma_cm_id>,
}

// SAFETY: librdmacm is thread-safe, and ties nothing to a thread.
unsafe impl Send for Channel {}
// SAFETY: as for `Send`.
unsafe impl Sync for Channel {}
// SAFETY: as for `Channel`.
unsafe impl Send for Id {}

pub(crate) struct Event {
    pub(crate) kind: rdma_cm_event_type,
    /// The [`Id::key`] of the id that it concerns.
    pub(crate) subject: usize,
    pub(crate) message: Vec<u8>,
    pub(crate) description: String,
    /// The new id of a connection request, and how many reads the peer wants in flight.
    pub(crate) request: Option<(Id, u8)>,
}

/// Turns a C status, with its cause in `errno`, into a result.
fn checked(status: c_int, action: &str) -> Result<(), Error> {
    if status == 0 { Ok(()) } else { Err(Error::system(action, io::Error::last_os_error())) }
}

/// iWARP delivers a READ as a write by the peer, and a borrower's memory takes none.
fn refuse_iwarp(device: &ibv_device) -> Result<(), Error> {
    if device.transport_type != IBV_TRANSPORT_IWARP {
        return Ok(());
    }
    let message = "the RDMA device is iWARP, which is not supported: use InfiniBand or RoCE";
    Err(Error::new(ErrorKind::Unavailable, message))
}

/// Sleeps until one of `files` can be read or `deadline` has come, and says which can.
pub(crate) fn readable(
    files: &[BorrowedFd],
    deadline: Option<Instant>,
) -> Result<Vec<bool>, Error> {
    let mut polled: Vec<_> = files.iter().map(|file| PollFd::new(file, PollFlags::IN)).collect();
    let timeout = deadline.and_then(|deadline| {
        Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok()
    });
    match poll(&mut polled, timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => {
            Ok(polled.iter().map(|file| !file.revents().is_empty()).collect())
        }
        Err(cause) => Err(Error::system("wait for events", cause)),
    }
}

impl Channel {
    pub(crate) fn new() -> Result<Arc<Self>, Error> {
        let unavailable = |message: String| Error::new(ErrorKind::Unavailable, message);
        let verbs = functions().map_err(|cause| unavailable(cause.into()))?;
        // SAFETY: it takes no arguments.
        let raw = NonNull::new(unsafe { verbs.rdma_create_event_channel() })
            .ok_or_else(io::Error::last_os_error);
        let raw = raw.map_err(|cause| {
            unavailable(format!(
                "there is no RDMA device, or the rdma_ucm module is not loaded: {cause}"
            ))
        })?;
        let channel = Self { verbs, raw };
        fcntl_setfl(&channel, OFlags::NONBLOCK)
            .map_err(|cause| Error::system("set up rdma_cm", cause))?;
        Ok(Arc::new(channel))
    }

    pub(crate) fn next_event(self: &Arc<Self>) -> Option<Event> {
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is live. The event and its data stay so until it is acknowledged, and
        // these kinds of event have connection parameters. A request's id is new, and ours.
        unsafe {
            if self.verbs.rdma_get_cm_event(self.raw.as_ptr(), &mut raw) != 0 {
                return None;
            }
            let (kind, id, parameters) = ((*raw).event, (*raw).id, (*raw).param.conn);
            let has_data =
                [RDMA_CM_EVENT_CONNECT_REQUEST, RDMA_CM_EVENT_ESTABLISHED, RDMA_CM_EVENT_REJECTED]
                    .contains(&kind);
            let data =
                NonNull::new(parameters.private_data.cast_mut().cast::<u8>()).filter(|_| has_data);
            let message = data.map_or(Vec::new(), |data| {
                slice::from_raw_parts(data.as_ptr(), parameters.private_data_len.into()).to_vec()
            });
            let description = format!(
                "{}, status {}",
                CStr::from_ptr(self.verbs.rdma_event_str(kind)).to_string_lossy(),
                (*raw).status
            );
            self.verbs.rdma_ack_cm_event(raw);
            let new_id = NonNull::new(id).filter(|_| kind == RDMA_CM_EVENT_CONNECT_REQUEST);
            let request = new_id
                .map(|raw| (Id { channel: self.clone(), raw }, parameters.responder_resources));
            Some(Event { kind, subject: id.addr(), message, description, request })
        }
    }

    pub(crate) fn wait_for_event(
        self: &Arc<Self>,
        deadline: Option<Instant>,
    ) -> Result<Event, Error> {
        loop {
            if let Some(event) = self.next_event() {
                return Ok(event);
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Err(Error::new(ErrorKind::Unreachable, "no answer came in time"));
            }
            readable(&[self.as_fd()], deadline)?;
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel lives.
        unsafe { BorrowedFd::borrow_raw(self.raw.as_ref().fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: every id has a reference to its channel, so none is left.
        unsafe { self.verbs.rdma_destroy_event_channel(self.raw.as_ptr()) }
    }
}

impl Id {
    pub(crate) fn new(channel: &Arc<Channel>) -> Result<Self, Error> {
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is live.
        let status = unsafe {
            channel.verbs.rdma_create_id(
                channel.raw.as_ptr(),
                &mut raw,
                ptr::null_mut(),
                RDMA_PS_TCP,
            )
        };
        checked(status, "make an rdma_cm id")?;
        Ok(Self { channel: channel.clone(), raw: NonNull::new(raw).expect("success gives an id") })
    }

    pub(crate) fn key(&self) -> usize {
        self.raw.addr().get()
    }

    /// Listens on `address`, and returns it with its port filled in.
    pub(crate) fn listen(&self, mut address: SocketAddr) -> Result<SocketAddr, Error> {
        let (verbs, id) = (self.channel.verbs, self.raw.as_ptr());
        // SAFETY: the id is live, and the address is only read, during the call.
        unsafe {
            checked(
                verbs.rdma_bind_addr(id, SocketAddrAny::from(address).as_ptr().cast_mut().cast()),
                "bind",
            )
            .map_err(|cause| {
                Error::new(
                    ErrorKind::Unavailable,
                    format!("{cause}; it must be a free port on an RDMA device's address"),
                )
            })?;
            self.check_transport()?;
            checked(verbs.rdma_listen(id, 128), "listen")?;
            address.set_port(u16::from_be(verbs.rdma_get_src_port(id)));
        }
        Ok(address)
    }

    /// Finds the device and the route to `address`. The id must be alone on its channel.
    pub(crate) fn resolve(
        &self,
        address: SocketAddr,
        source: Option<IpAddr>,
        deadline: Option<Instant>,
    ) -> Result<(), Error> {
        let (verbs, id) = (self.channel.verbs, self.raw.as_ptr());
        let expect = |wanted, started: Result<(), Error>| {
            let no_route = |cause: String| {
                Error::new(ErrorKind::Unavailable, format!("no RDMA device reaches it ({cause})"))
            };
            started.map_err(|cause| no_route(cause.to_string()))?;
            let event = self.channel.wait_for_event(deadline)?;
            if event.kind == wanted { Ok(()) } else { Err(no_route(event.description)) }
        };
        let address = SocketAddrAny::from(address);
        let source = source.map(|ip| SocketAddrAny::from(SocketAddr::new(ip, 0)));
        // SAFETY: the id is live, and the addresses are only read, during the call.
        let status = unsafe {
            verbs.rdma_resolve_addr(
                id,
                source.as_ref().map_or(ptr::null_mut(), |source| source.as_ptr().cast_mut().cast()),
                address.as_ptr().cast_mut().cast(),
                RESOLVE_MILLISECONDS,
            )
        };
        expect(RDMA_CM_EVENT_ADDR_RESOLVED, checked(status, "resolve the address"))?;
        self.check_transport()?;
        // SAFETY: the id is live.
        let status = unsafe { verbs.rdma_resolve_route(id, RESOLVE_MILLISECONDS) };
        expect(RDMA_CM_EVENT_ROUTE_RESOLVED, checked(status, "resolve the route"))
    }

    /// Refuses the id's device if it cannot be used. An id on a wildcard address has none.
    fn check_transport(&self) -> Result<(), Error> {
        // SAFETY: the context is open while the id lives, so its device is live.
        self.context().map_or(Ok(()), |context| refuse_iwarp(unsafe { &*context.as_ref().device }))
    }

    /// Another id on the same device, which keeps that device's context open.
    pub(crate) fn on_same_device(&self) -> Result<Self, Error> {
        let other = Self::new(&Channel::new()?)?;
        // SAFETY: both ids are live. A resolved id's source is an IP address, whose port is at the
        // same place in both families.
        let status = unsafe {
            let mut source = self.raw.as_ref().route.addr.__bindgen_anon_1;
            source.src_sin.sin_port = 0;
            self.channel.verbs.rdma_bind_addr(other.raw.as_ptr(), (&raw mut source).cast())
        };
        checked(status, "bind to the device").map(|()| other)
    }

    /// The context of the id's device, once it has one.
    pub(crate) fn context(&self) -> Result<NonNull<ibv_context>, Error> {
        // SAFETY: the id is live.
        NonNull::new(unsafe { self.raw.as_ref().verbs })
            .ok_or_else(|| Error::new(ErrorKind::Unavailable, "the address is on no RDMA device"))
    }

    /// A new protection domain on the id's device.
    ///
    /// # Safety
    ///
    /// The id must outlive it, or it must never be used or dropped afterwards.
    pub(crate) unsafe fn new_domain(&self) -> Result<Arc<Domain>, Error> {
        // SAFETY: rdma_cm keeps a context open while an id is on its device.
        Ok(unsafe { Domain::in_context(self.context()?.cast()) }?)
    }

    pub(crate) fn limits(&self) -> Result<ibv_device_attr, Error> {
        let mut limits = ibv_device_attr::default();
        // SAFETY: the context is open while the id lives.
        let status =
            unsafe { self.channel.verbs.ibv_query_device(self.context()?.as_ptr(), &mut limits) };
        checked(status, "query the device").map(|()| limits)
    }

    /// Starts connecting, with this many reads in flight at most.
    pub(crate) fn connect(&self, message: &[u8], reads: u8) -> Result<(), Error> {
        let mut parameters = rdma_conn_param { initiator_depth: reads, ..self.parameters(message) };
        // SAFETY: the id is live, and the message is only read, during the call.
        checked(
            unsafe { self.channel.verbs.rdma_connect(self.raw.as_ptr(), &mut parameters) },
            "connect",
        )
    }

    /// Accepts a request, and serves this many reads at once.
    pub(crate) fn accept(&self, message: &[u8], reads: u8) -> Result<(), Error> {
        let mut parameters =
            rdma_conn_param { responder_resources: reads, ..self.parameters(message) };
        // SAFETY: as in `connect`.
        checked(
            unsafe { self.channel.verbs.rdma_accept(self.raw.as_ptr(), &mut parameters) },
            "accept",
        )
    }

    pub(crate) fn reject(&self, message: &[u8]) {
        // SAFETY: as in `connect`. If it fails, destroying the id rejects without the message.
        unsafe {
            self.channel.verbs.rdma_reject(
                self.raw.as_ptr(),
                message.as_ptr().cast(),
                message.len() as u8,
            )
        };
    }

    fn parameters(&self, message: &[u8]) -> rdma_conn_param {
        let (mut timeout, option) = (ACK_TIMEOUT, RDMA_OPTION_ID_ACK_TIMEOUT as c_int);
        // SAFETY: the id is live, and the option is one byte. A kernel without it keeps its default.
        unsafe {
            self.channel.verbs.rdma_set_option(
                self.raw.as_ptr(),
                RDMA_OPTION_ID as c_int,
                option,
                (&raw mut timeout).cast(),
                1,
            )
        };
        let private_data_len = message.len().try_into().unwrap_or(u8::MAX);
        rdma_conn_param {
            private_data: message.as_ptr().cast(),
            private_data_len,
            retry_count: RETRIES,
            ..Default::default()
        }
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: it is live with no event outstanding, and is not used again. This also disconnects.
        unsafe { self.channel.verbs.rdma_destroy_id(self.raw.as_ptr()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iwarp_is_refused_by_name() {
        let check =
            |transport_type| refuse_iwarp(&ibv_device { transport_type, ..Default::default() });
        // RoCE has InfiniBand's transport.
        assert!(check(IBV_TRANSPORT_IB).is_ok());
        let error = check(IBV_TRANSPORT_IWARP).unwrap_err();
        assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("iWARP"));
    }
}
