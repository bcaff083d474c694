//! Borrowing memory.

mod connection;
mod direct;
mod driver;
mod engine;
mod stripes;
#[cfg(test)]
mod verbs;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use connection::Connection;
pub use engine::{RdmaEngine, RdmaStore};

use crate::queue::Depths;
use crate::{Error, ErrorKind, Token};

const DEPTHS: Depths =
    Depths { requests: driver::MAX_POSTED as u32, completions: driver::MAX_POSTED as u32 };

/// Where a server is, and how long to wait for it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Client {
    addresses: Vec<SocketAddr>,
    sources: HashMap<SocketAddr, IpAddr>,
    token: Token,
    deadline: Duration,
    connect_deadline: Duration,
}

impl Client {
    /// A client of `rdma://HOST:PORT`. Several addresses, with commas between them, are striped over.
    pub fn new(url: &str, token: Token) -> Result<Self, Error> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::new(
                ErrorKind::InvalidRequest,
                format!("{url:?} is not rdma://HOST:PORT: {cause}"),
            )
        };
        let (_, hosts) = url
            .trim()
            .split_once("://")
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("rdma"))
            .ok_or_else(|| invalid(&"the scheme is wrong"))?;
        let addresses = hosts.trim_end_matches('/').split(',').map(|host| {
            host.trim()
                .to_socket_addrs()
                .map_err(|cause| invalid(&cause))?
                .next()
                .ok_or_else(|| invalid(&"the host has no address"))
        });
        let addresses = addresses.collect::<Result<_, _>>()?;
        Ok(Self {
            addresses,
            sources: HashMap::new(),
            token,
            deadline: Duration::from_secs(10),
            connect_deadline: Duration::from_secs(60),
        })
    }

    /// The server's addresses.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// Reaches `address` from the NIC that has the address `local`. The default is the kernel's route.
    pub fn source(mut self, address: SocketAddr, local: IpAddr) -> Self {
        self.sources.insert(address, local);
        self
    }

    /// How long requests may be in flight with none completing, before the store counts as lost.
    /// The default is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { deadline: timeout, ..self }
    }

    /// How long connecting may take, which includes the server pinning the memory. The default is 60 s.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        Self { connect_deadline: timeout, ..self }
    }

    /// Borrows at least `bytes` of zeroed memory, until the engine is dropped.
    ///
    /// After a failure the store is lost for good. Connecting again gives a new, empty one.
    pub fn connect(&self, bytes: u64) -> Result<(RdmaStore, RdmaEngine), Error> {
        let (connections, share) = self.open(bytes)?;
        engine::start(connections, share, self.deadline, None)
    }

    /// A connection to each address, and what each has borrowed.
    fn open(&self, bytes: u64) -> Result<(Vec<Connection>, u64), Error> {
        let share = stripes::share(bytes, self.addresses.len());
        let share = share.ok_or_else(|| {
            Error::new(ErrorKind::InvalidRequest, format!("cannot borrow {bytes} bytes"))
        })?;
        let deadline = Instant::now().checked_add(self.connect_deadline);
        let connections = self.addresses.iter().map(|&address| {
            Connection::open(
                address,
                self.sources.get(&address).copied(),
                &self.token.request(share),
                share,
                DEPTHS,
                deadline,
            )
        });
        Ok((connections.collect::<Result<_, _>>()?, share))
    }
}
