//! Faults that only a damaged client could cause, on a real device.

mod direct;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use offramp_transfer::ErrorKind::Lost;
use offramp_transfer::{Engine, HostStore, Job, Space};

use super::{Connection, DEPTHS, RdmaEngine, driver, engine};
use crate::queue::{Depths, Segment};
use crate::{Error, ErrorKind, Server, Token};

const BYTES: u64 = 4 << 20;

fn token() -> Token {
    Token::new("secret").unwrap()
}

fn server() -> Server {
    let addresses = std::env::var("OFFRAMP_RDMA_ADDRESSES").unwrap();
    let address = SocketAddr::new(addresses.split(',').next().unwrap().parse().unwrap(), 0);
    Server::builder(token(), 4 * BYTES).listen(&[address]).unwrap()
}

fn open(server: &Server, request: &[u8], depths: Depths) -> Result<Connection, Error> {
    Connection::open(server.addresses()[0], None, request, BYTES, depths, None)
}

fn connection(server: &Server) -> Connection {
    open(server, &token().request(BYTES), DEPTHS).unwrap()
}

fn start(connection: Connection) -> (Space, RdmaEngine) {
    let (store, engine) =
        engine::start(vec![connection], BYTES, Duration::from_secs(2), None).unwrap();
    (Space::new(store), engine)
}

/// Writes ones to the last `pages` pages, a job each.
fn write_end(
    (remote, engine): &(Space, RdmaEngine),
    pages: u64,
) -> Vec<Result<(), offramp_transfer::Error>> {
    let mut ones = Space::new(HostStore::new(1 << 16).unwrap()).allocate(4096).unwrap();
    ones.bytes_mut().unwrap().fill(1);
    let (ones, page) = (Arc::new(ones), |index| {
        remote.claim(BYTES - 4096 * (index + 1)..BYTES - 4096 * index).unwrap()
    });
    let (jobs, tickets): (Vec<_>, Vec<_>) =
        (0..pages).map(|index| Job::new(ones.clone(), page(index)).unwrap()).unzip();
    engine.submit(jobs);
    tickets.into_iter().map(|ticket| ticket.wait().into_result().map(drop)).collect()
}

fn is_zero((remote, engine): &(Space, RdmaEngine)) -> bool {
    let target = Space::new(HostStore::new(1 << 16).unwrap()).allocate(4096).unwrap();
    let (job, ticket) =
        Job::new(Arc::new(remote.claim(BYTES - 4096..BYTES).unwrap()), target).unwrap();
    engine.submit(vec![job]);
    ticket.wait().into_result().unwrap().bytes() == Some(&[0; 4096])
}

#[test]
#[ignore = "needs an RDMA device: `cargo xtask matrix`"]
fn a_wrong_key_a_stray_byte_and_another_clients_grant_write_nothing() {
    let server = server();
    let victim = connection(&server);
    let (stolen, victim) = (victim.grant.clone(), start(victim));
    for fault in 0..3 {
        let mut faulty = connection(&server);
        match fault {
            0 => faulty.grant.keys[0] ^= 0x5555,
            1 => faulty.grant.address += 1,
            _ => faulty.grant = stolen.clone(),
        }
        let faulty = start(faulty);
        for _ in ["at first", "and from then on"] {
            let error = write_end(&faulty, 1).remove(0).unwrap_err();
            assert!(
                error.kind() == Lost && error.to_string().contains("remote access error"),
                "{error}"
            );
        }
    }
    assert!(is_zero(&victim));
}

#[test]
#[ignore = "needs an RDMA device: `cargo xtask matrix`"]
fn an_empty_write_needs_no_key_which_is_why_it_can_probe() {
    let server = server();
    let connection = connection(&server);
    // SAFETY: it has no local memory.
    unsafe { connection.queue.post(&[(Segment { writes: true, ..Segment::default() }, Some(7))]) }
        .unwrap();
    assert_eq!(
        std::iter::repeat_with(|| connection.queue.reap().unwrap()).flatten().next(),
        Some(7)
    );
}

#[test]
#[ignore = "needs an RDMA device: `cargo xtask matrix`"]
fn a_flood_fits_the_queues_and_queues_that_are_too_small_end_every_job() {
    let (server, flood) = (server(), 4 * driver::MAX_POSTED as u64);
    assert!(write_end(&start(connection(&server)), flood).iter().all(Result::is_ok));

    let full =
        start(open(&server, &token().request(BYTES), Depths { requests: 4, ..DEPTHS }).unwrap());
    assert!(write_end(&full, flood).iter().all(|outcome| {
        outcome.as_ref().is_err_and(|error| error.to_string().contains("send queue"))
    }));

    // Its completions overrun while nobody reaps, and the device stops the queue pair.
    let overrun =
        open(&server, &token().request(BYTES), Depths { completions: 1, ..DEPTHS }).unwrap();
    // SAFETY: they have no local memory.
    unsafe { overrun.queue.post(&[(Segment { writes: true, ..Segment::default() }, Some(0)); 64]) }
        .unwrap();
    std::thread::sleep(Duration::from_millis(500));
    let outcomes = write_end(&start(overrun), flood);
    assert_eq!(outcomes.last().unwrap().as_ref().unwrap_err().kind(), Lost);
}

#[test]
#[ignore = "needs an RDMA device: `cargo xtask matrix`"]
fn malformed_and_oversized_requests_are_refused_and_the_server_goes_on() {
    let (server, good) = (server(), token().request(BYTES));
    let client = start(connection(&server));
    for request in
        [&b""[..], b"GET / HTTP/1.1", &[&good[..], &[1; 12]].concat(), &token().request(0)]
    {
        assert_eq!(
            open(&server, request, DEPTHS).err().map(|error| error.kind()),
            Some(ErrorKind::Protocol)
        );
    }
    assert!(open(&server, &[1; 200], DEPTHS).is_err(), "the handshake itself cannot carry it");
    assert!(is_zero(&client) && is_zero(&start(connection(&server))));
}
