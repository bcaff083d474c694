//! Borrowing memory.

mod connection;
mod device_region;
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

/// In bytes a second. A server that has to fault in and zero small pages is faster than this.
const SLOWEST_PINNING: u64 = 512 << 20;

/// Where a server is, and how long to wait for it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Client {
    addresses: Vec<SocketAddr>,
    sources: HashMap<SocketAddr, IpAddr>,
    token: Token,
    deadline: Duration,
    connect_deadline: Option<Duration>,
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
            connect_deadline: None,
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

    /// How long connecting to each address may take, which includes the server pinning that
    /// address's share. The default is 60 s, and 2 s more for each GiB of the share.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        Self { connect_deadline: Some(timeout), ..self }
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
        let connections = self.with_deadlines(share).map(|(address, deadline)| {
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

    /// A server pins one share after another, so each address's time starts when its turn does.
    fn with_deadlines(&self, share: u64) -> impl Iterator<Item = (SocketAddr, Option<Instant>)> {
        let pinning = Duration::from_secs(share / SLOWEST_PINNING);
        let patience = self.connect_deadline.unwrap_or(Duration::from_secs(60) + pinning);
        self.addresses.iter().map(move |&address| (address, Instant::now().checked_add(patience)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_has_its_own_time_which_grows_with_its_share() {
        let client =
            Client::new("rdma://127.0.0.1:1,127.0.0.1:2", Token::new("s").unwrap()).unwrap();
        let hurried = client.clone().connect_timeout(Duration::from_secs(1));
        for (client, share, seconds) in
            [(&client, 4096, 60), (&client, 512 << 30, 1084), (&hurried, 512 << 30, 1)]
        {
            let (mut deadlines, patience) =
                (client.with_deadlines(share), Duration::from_secs(seconds));
            for &address in client.addresses() {
                let (before, next, after) = (Instant::now(), deadlines.next(), Instant::now());
                let (given, deadline) = next.unwrap();
                assert!(
                    given == address && (before..=after).contains(&(deadline.unwrap() - patience))
                );
            }
        }
    }
}
