//! Lending memory.

mod loan;

use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use loan::Loan;
use offramp_mr::{MRManageStrategy, Pool, page_bytes};
use offramp_sys::verbs::{
    RDMA_CM_EVENT_DEVICE_REMOVAL, RDMA_CM_EVENT_DISCONNECTED, RDMA_CM_EVENT_ESTABLISHED,
};
use rustix::event::{EventfdFlags, eventfd};

use crate::cm::{Channel, Event, Id, readable};
use crate::protocol::Refusal;
use crate::{Error, ErrorKind, Token};

/// How often each client is probed. A machine that loses power never disconnects.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);

/// Sets up a [`Server`].
#[must_use]
pub struct ServerBuilder {
    token: Token,
    capacity: u64,
    quota: u64,
    free_bytes: Box<dyn Fn() -> u64 + Send>,
    log: Box<dyn Fn(&str) + Send>,
}

/// Lends this machine's memory, on a thread of its own, until it is dropped.
#[derive(Debug)]
pub struct Server {
    addresses: Vec<SocketAddr>,
    pool: Pool,
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<Result<(), Error>>>,
    /// A forked child shares `stop`, and must not end the parent's server.
    started_by: u32,
}

impl ServerBuilder {
    /// The most that one connection may have. The default is all of the capacity.
    pub fn quota_bytes(self, quota: u64) -> Self {
        Self { quota, ..self }
    }

    /// Asks `free_bytes` before each loan, and lends no more. Without it, a capacity that the machine
    /// cannot back lets one request run the process out of memory.
    pub fn limited_by(self, free_bytes: impl Fn() -> u64 + Send + 'static) -> Self {
        Self { free_bytes: Box::new(free_bytes), ..self }
    }

    /// Calls `log` with a line for each loan, return and refusal.
    pub fn log(self, log: impl Fn(&str) + Send + 'static) -> Self {
        Self { log: Box::new(log), ..self }
    }

    /// Starts serving on exactly these addresses, one for each NIC. Port 0 takes any free port.
    pub fn listen(self, addresses: &[SocketAddr]) -> Result<Server, Error> {
        if addresses.is_empty() || self.capacity.min(self.quota) < page_bytes() {
            return Err(Error::new(
                ErrorKind::InvalidRequest,
                "a server needs an address, and at least a page to lend",
            ));
        }
        let (channel, mut listeners, mut bound) = (Channel::new()?, Vec::new(), Vec::new());
        for &address in addresses {
            let listener = Id::new(&channel)?;
            bound.push(listener.listen(address).map_err(|cause| cause.about(address))?);
            listeners.push(listener);
        }
        let pool = Pool::builder()
            .strategy(MRManageStrategy::Raw)
            .capacity_bytes(self.capacity)
            .build()?;
        let stop = Arc::new(
            eventfd(0, EventfdFlags::CLOEXEC)
                .map_err(|cause| Error::system("start the server", cause))?,
        );
        let lender = Lender {
            loans: HashMap::new(),
            listeners,
            channel,
            pool: pool.clone(),
            stop: stop.clone(),
            options: self,
        };
        let thread = thread::Builder::new().name("offramp-serve".into()).spawn(|| lender.run());
        Ok(Server {
            started_by: std::process::id(),
            addresses: bound,
            pool,
            stop,
            thread: Some(thread.map_err(|cause| Error::system("start the server", cause))?),
        })
    }
}

impl Debug for ServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerBuilder")
            .field("capacity", &self.capacity)
            .field("quota", &self.quota)
            .finish_non_exhaustive()
    }
}

impl Server {
    /// Starts on a server that lends up to `capacity_bytes` in all, to clients that have `token`.
    ///
    /// Memory is mapped and pinned when a client asks for it.
    pub fn builder(token: Token, capacity_bytes: u64) -> ServerBuilder {
        ServerBuilder {
            token,
            capacity: capacity_bytes,
            quota: u64::MAX,
            free_bytes: Box::new(|| u64::MAX),
            log: Box::new(|_| {}),
        }
    }

    /// Where it listens.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// What clients have now.
    pub fn lent_bytes(&self) -> u64 {
        self.pool.stats().mapped_bytes
    }

    /// Blocks until the server cannot go on, as when its device is removed, and says why.
    pub fn wait(mut self) -> Error {
        let outcome = self.thread.take().and_then(|thread| thread.join().ok());
        outcome
            .and_then(Result::err)
            .unwrap_or_else(|| Error::new(ErrorKind::Io, "the server's thread ended"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::process::id() != self.started_by {
            std::mem::forget(self.thread.take());
        } else if rustix::io::write(&self.stop, &1u64.to_ne_bytes()).is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

struct Lender {
    /// By the key of their id.
    loans: HashMap<usize, Loan>,
    listeners: Vec<Id>,
    channel: Arc<Channel>,
    pool: Pool,
    stop: Arc<OwnedFd>,
    options: ServerBuilder,
}

impl Lender {
    fn run(mut self) -> Result<(), Error> {
        let mut next_probe = Instant::now();
        while !readable(
            &[self.stop.as_fd(), self.channel.as_fd()],
            (!self.loans.is_empty()).then_some(next_probe),
        )?[0]
        {
            while let Some(event) = self.channel.next_event() {
                self.handle(event)?;
            }
            if Instant::now() >= next_probe {
                let silent: Vec<_> = self
                    .loans
                    .iter_mut()
                    .filter_map(|(&key, loan)| Some((key, loan.probe().err()?)))
                    .collect();
                silent.into_iter().for_each(|(key, cause)| self.end_loan(key, &cause.to_string()));
                next_probe = Instant::now() + PROBE_INTERVAL;
            }
        }
        Ok(())
    }

    fn handle(&mut self, event: Event) -> Result<(), Error> {
        match (event.request, event.kind) {
            (Some((id, reads)), _) => self.answer(id, &event.message, reads),
            (None, RDMA_CM_EVENT_ESTABLISHED) => {
                self.loans.get_mut(&event.subject).into_iter().for_each(Loan::establish)
            }
            (None, RDMA_CM_EVENT_DEVICE_REMOVAL)
                if self.listeners.iter().any(|id| id.key() == event.subject) =>
            {
                return Err(Error::new(ErrorKind::Unavailable, "the RDMA device was removed"));
            }
            (None, RDMA_CM_EVENT_DISCONNECTED) => {
                self.end_loan(event.subject, "the client disconnected")
            }
            (None, _) => self.end_loan(event.subject, &event.description),
        }
        Ok(())
    }

    fn answer(&mut self, id: Id, request: &[u8], reads: u8) {
        let ServerBuilder { token, capacity, quota, free_bytes, log } = &self.options;
        let available = (capacity - self.pool.stats().mapped_bytes).min(*quota).min(free_bytes());
        let available_bytes = available - available % page_bytes();
        let within_quota = |bytes| {
            if bytes <= available_bytes {
                Ok(bytes)
            } else {
                Err(Refusal::OverQuota { available_bytes })
            }
        };
        match token.admit(request).and_then(within_quota) {
            Ok(bytes) => match Loan::grant(id, &self.pool, bytes, reads) {
                Ok(loan) => {
                    log(&format!("lent {bytes} bytes"));
                    self.loans.insert(loan.key(), loan);
                }
                Err(cause) => log(&format!("could not lend {bytes} bytes: {cause}")),
            },
            Err(refusal) => {
                id.reject(&refusal.encode());
                log(&format!("refused a client: {}", Error::from(refusal)));
            }
        }
    }

    fn end_loan(&mut self, key: usize, cause: &str) {
        if let Some(bytes) = self.loans.remove(&key).map(|loan| loan.bytes) {
            (self.options.log)(&format!("took {bytes} bytes back: {cause}"));
        }
    }
}
