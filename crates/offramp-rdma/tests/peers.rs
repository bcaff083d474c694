//! Clients and servers on this machine's own RDMA addresses, which `OFFRAMP_RDMA_ADDRESSES` lists.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use offramp_rdma::{Client, ErrorKind, RdmaEngine, Server, Token};
use offramp_transfer::testing::check_store;
use offramp_transfer::{Engine, HostStore, Job, Space, Ticket};
use rustix::process::{Pid, Signal, kill_process};

const MIB: u64 = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(3);
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

fn token() -> Token {
    Token::new("secret").unwrap()
}

fn own_addresses() -> Vec<SocketAddr> {
    env::var("OFFRAMP_RDMA_ADDRESSES")
        .unwrap()
        .split(',')
        .map(|ip| SocketAddr::new(ip.parse().unwrap(), 0))
        .collect()
}

fn client(addresses: &[SocketAddr]) -> Client {
    let hosts: Vec<_> = addresses.iter().map(ToString::to_string).collect();
    Client::new(&format!("rdma://{}", hosts.join(",")), token()).unwrap().timeout(DEADLINE)
}

fn eventually(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE);
        thread::sleep(Duration::from_millis(10));
    }
}

/// A mebibyte borrowed, and room to read it into many times.
struct Borrowed {
    remote: Space,
    engine: RdmaEngine,
    host: Space,
}

impl Borrowed {
    fn from(address: SocketAddr) -> Self {
        let (store, engine) = client(&[address]).connect(MIB).unwrap();
        Self {
            remote: Space::new(store),
            engine,
            host: Space::new(HostStore::new(32 * MIB).unwrap()),
        }
    }

    fn start_reads(&self, count: usize) -> Vec<Ticket> {
        let source = Arc::new(self.remote.allocate(MIB).unwrap());
        let (jobs, tickets) = (0..count)
            .map(|_| Job::new(source.clone(), self.host.allocate(MIB).unwrap()).unwrap())
            .unzip();
        self.engine.submit(jobs);
        tickets
    }

    fn holds(&self, byte: u8) -> bool {
        self.start_reads(1).remove(0).wait().into_result().unwrap().bytes().unwrap()
            == vec![byte; MIB as usize]
    }

    fn fill(&self, byte: u8) {
        let mut source = self.host.allocate(MIB).unwrap();
        source.bytes_mut().unwrap().fill(byte);
        let (job, ticket) = Job::new(Arc::new(source), self.remote.allocate(MIB).unwrap()).unwrap();
        self.engine.submit(vec![job]);
        ticket.wait().into_result().unwrap();
    }

    /// Keeps reads in flight until `fault`, which runs beside them, has cost some.
    fn read_until_lost_to(&self, fault: impl FnOnce() + Send) {
        thread::scope(|scope| {
            let mut lost = self.reads_lost_to(|| drop(scope.spawn(fault)));
            let start = Instant::now();
            while lost == 0 {
                assert!(start.elapsed() < PATIENCE);
                lost = self.reads_lost_to(|| {});
            }
        });
    }

    /// Starts reads, lets `fault` happen, and counts those that are lost. Every buffer must come back.
    fn reads_lost_to(&self, fault: impl FnOnce()) -> usize {
        let tickets = self.start_reads(32);
        fault();
        let errors = tickets
            .into_iter()
            .filter_map(|ticket| ticket.wait_for(PATIENCE).unwrap().into_result().err());
        let lost = errors
            .inspect(|error| assert_eq!(error.kind(), offramp_transfer::ErrorKind::Lost, "{error}"))
            .count();
        assert_eq!(self.host.used_bytes(), 0);
        lost
    }
}

/// This test program again, as a server or as a client of `address`.
struct Peer(Child, SocketAddr);

impl Peer {
    fn start(role: &str, address: SocketAddr) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--exact", "a_peer_or_else_bad_addresses_are_refused", "--nocapture"])
            .env("OFFRAMP_TEST_PEER", format!("{role} {address}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let address = lines.find_map(|line| line.unwrap().parse().ok()).unwrap();
        Self(child, address)
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn a_peer_or_else_bad_addresses_are_refused() {
    let ready = |address: SocketAddr| {
        println!("\n{address}");
        std::io::stdin().read_line(&mut String::new()).unwrap();
    };
    match env::var("OFFRAMP_TEST_PEER")
        .unwrap_or_default()
        .split_once(' ')
        .map(|(role, address)| (role, address.parse().unwrap()))
    {
        Some(("server", address)) => {
            ready(Server::builder(token(), 8 * MIB).listen(&[address]).unwrap().addresses()[0])
        }
        Some((_, address)) => {
            let _borrowed = Borrowed::from(address);
            ready(address);
        }
        None => {
            for url in [
                "",
                "127.0.0.1:7",
                "tcp://127.0.0.1:7",
                "rdma://127.0.0.1",
                "rdma://127.0.0.1:7,",
                "rdma://127.0.0.1:99999",
            ] {
                assert_eq!(
                    Client::new(url, token()).unwrap_err().kind(),
                    ErrorKind::InvalidRequest,
                    "{url}"
                );
            }
            assert!(Client::new(" RDMA://127.0.0.1:7, [::1]:7/\r\n", token()).is_ok());
        }
    }
}

#[test]
fn without_a_device_for_the_address_a_server_is_a_typed_error() {
    let error =
        Server::builder(token(), MIB).listen(&["203.0.113.1:0".parse().unwrap()]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
}

mod verbs {
    use super::*;

    #[test]
    #[ignore = "needs an RDMA device: `cargo xtask matrix`"]
    fn conformance_on_one_connection_and_striped_over_every_nic() {
        let server = Server::builder(token(), 16 * MIB).listen(&own_addresses()).unwrap();
        let every_nic = [server.addresses(), &server.addresses()[..1]].concat();
        for addresses in [&server.addresses()[..1], &every_nic] {
            let (store, engine) = client(addresses).connect(4 * MIB).unwrap();
            assert_eq!(engine.mode().split(',').count(), addresses.len());
            check_store(store, engine);
        }
        eventually(|| server.lent_bytes() == 0);
    }

    #[test]
    #[ignore = "needs an RDMA device: `cargo xtask matrix`"]
    fn refusals_are_typed_and_clients_on_one_thread_keep_their_own_bytes() {
        let server = Server::builder(token(), 3 * MIB)
            .quota_bytes(2 * MIB)
            .listen(&own_addresses()[..1])
            .unwrap();
        let (address, stranger) = (server.addresses()[0], Token::new("guess").unwrap());
        assert_eq!(client(&[address]).connect(3 * MIB).unwrap_err().kind(), ErrorKind::OverQuota);
        let (first, second) = (Borrowed::from(address), Borrowed::from(address));
        first.fill(1);
        second.fill(2);
        let error = client(&[address]).connect(2 * MIB).unwrap_err();
        assert!(
            error.kind() == ErrorKind::OverQuota && error.to_string().contains("1048576"),
            "{error}"
        );
        assert_eq!(
            Client::new(&format!("rdma://{address}"), stranger)
                .unwrap()
                .connect(1)
                .unwrap_err()
                .kind(),
            ErrorKind::WrongToken
        );
        assert!(first.holds(1) && second.holds(2));

        drop(first);
        eventually(|| server.lent_bytes() == MIB);
        assert!(Borrowed::from(address).holds(0));
        let short = Server::builder(token(), 8 * MIB)
            .limited_by(|| MIB)
            .listen(&own_addresses()[..1])
            .unwrap();
        assert_eq!(
            client(short.addresses()).connect(2 * MIB).unwrap_err().kind(),
            ErrorKind::OverQuota
        );
        drop(server);
        assert_eq!(client(&[address]).connect(1).unwrap_err().kind(), ErrorKind::Unreachable);
    }

    #[test]
    #[ignore = "needs an RDMA device: `cargo xtask matrix`"]
    fn a_killed_server_fails_each_pending_read_and_reconnecting_works() {
        let server = Peer::start("server", own_addresses()[0]);
        let (address, borrowed) = (server.1, Borrowed::from(server.1));
        borrowed.fill(1);
        borrowed.read_until_lost_to(|| drop(server));
        assert_eq!(borrowed.reads_lost_to(|| {}), 32);
        let restarted = Peer::start("server", address);
        assert!(Borrowed::from(restarted.1).holds(0));
    }

    /// The adapter serves one-sided requests, so only connecting needs the server to run.
    #[test]
    #[ignore = "needs an RDMA device: `cargo xtask matrix`"]
    fn a_stopped_server_hangs_nobody() {
        let server = Peer::start("server", own_addresses()[0]);
        let borrowed = Borrowed::from(server.1);
        assert_eq!(borrowed.reads_lost_to(|| server.signal(Signal::STOP)), 0);
        let error =
            client(&[server.1]).connect_timeout(Duration::from_secs(1)).connect(MIB).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unreachable);
        server.signal(Signal::CONT);
        assert!(Borrowed::from(server.1).holds(0));
    }

    #[test]
    #[ignore = "needs an RDMA device: `cargo xtask matrix`"]
    fn a_killed_client_returns_its_loan() {
        let server = Server::builder(token(), MIB).listen(&own_addresses()[..1]).unwrap();
        let client = Peer::start("client", server.addresses()[0]);
        assert_eq!(server.lent_bytes(), MIB);
        drop(client);
        eventually(|| server.lent_bytes() == 0);
    }

    #[test]
    #[ignore = "needs an RDMA device: `cargo xtask matrix`"]
    fn dropped_forgotten_and_timed_out_tickets_let_no_late_byte_land() {
        let server = Server::builder(token(), MIB).listen(&own_addresses()[..1]).unwrap();
        let borrowed = Borrowed::from(server.addresses()[0]);
        let mut tickets = borrowed.start_reads(16);
        let last = tickets.pop().unwrap().wait_for(Duration::ZERO);
        std::mem::forget(tickets.pop());
        drop(tickets);
        let mut rest: Vec<_> = std::iter::from_fn(|| borrowed.host.allocate(MIB).ok()).collect();
        rest.iter_mut().for_each(|extent| extent.bytes_mut().unwrap().fill(9));
        last.unwrap_or_else(Ticket::wait).into_result().unwrap();
        assert!(rest.iter().all(|extent| extent.bytes().unwrap() == vec![9; MIB as usize]));
        drop(rest);
        assert_eq!(borrowed.host.used_bytes(), MIB, "only the forgotten ticket leaks");
    }

    #[test]
    #[ignore = "needs an RDMA device: `cargo xtask matrix`"]
    fn an_idle_engine_sleeps_and_outlives_the_servers_probes() {
        let server = Server::builder(token(), MIB).listen(&own_addresses()[..1]).unwrap();
        let borrowed = Borrowed::from(server.addresses()[0]);
        borrowed.fill(3);
        let wake_ups = || {
            let tasks = fs::read_dir("/proc/self/task")
                .unwrap()
                .filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
            let engines: String = tasks.filter(|status| status.contains("offramp-rdma")).collect();
            engines.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>()
        };
        thread::sleep(Duration::from_secs(1));
        let before = wake_ups();
        thread::sleep(Duration::from_secs(10));
        assert!(!before.is_empty() && wake_ups() == before);
        assert!(borrowed.holds(3));
    }
}

mod guest {
    use super::*;

    fn shell(command: &str) {
        assert!(
            Command::new("sh")
                .args(["-ec", command])
                .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
                .status()
                .unwrap()
                .success()
        );
    }

    /// On a device of its own, because after this fault a Soft-RoCE device takes no new connections.
    #[test]
    #[ignore = "takes a link down: `cargo xtask matrix`"]
    fn a_link_that_goes_down_ends_every_read_and_the_loan() {
        let (number, link) = (std::process::id() % 250 + 1, format!("fault{}", std::process::id()));
        shell(&format!(
            "ip link add {link} type dummy; ip addr add 198.18.{number}.1/24 dev {link}; ip link set {link} up"
        ));
        shell(&format!("rdma link add {link} type rxe netdev {link}; sleep 1"));
        let addresses = [format!("198.18.{number}.1:0").parse().unwrap(), own_addresses()[0]];
        let server = Server::builder(token(), MIB).listen(&addresses).unwrap();
        let borrowed = Borrowed::from(server.addresses()[0]);
        borrowed.read_until_lost_to(|| shell(&format!("ip link set {link} down")));
        eventually(|| server.lent_bytes() == 0);
        shell(&format!("ip link set {link} up"));
        assert_eq!(borrowed.reads_lost_to(|| {}), 32);
        assert!(Borrowed::from(server.addresses()[1]).holds(0));
    }

    #[test]
    #[ignore = "needs two devices: `cargo xtask matrix`"]
    fn a_server_answers_only_on_its_own_address() {
        let server = Server::builder(token(), MIB).listen(&own_addresses()[..1]).unwrap();
        let elsewhere = SocketAddr::new(own_addresses()[1].ip(), server.addresses()[0].port());
        let error = client(&[elsewhere]).connect(MIB).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unreachable && error.to_string().contains("REJECTED"),
            "{error}"
        );
    }
}
