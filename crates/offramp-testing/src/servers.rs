//! What starting and stopping any server takes.

use std::net::{TcpListener, UdpSocket};
use std::ops::Range;
use std::process::{self, Child, Command};
use std::time::{Duration, Instant};
use std::{mem, thread};

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
/// Below the ports that Linux gives to connections, and to sockets that ask for any.
const PORTS: Range<u16> = 20000..32768;

/// A free loopback port, which no other test is given while this process lives.
pub fn free_port() -> u16 {
    let claim = |port: u16| {
        // The UDP port of that number is the lock, so the TCP one stays open to a server.
        let lock = UdpSocket::bind(("127.0.0.1", port)).ok()?;
        TcpListener::bind(("127.0.0.1", port)).ok()?;
        mem::forget(lock);
        Some(port)
    };
    // Another start in each process keeps clear of connections that the last one left closing.
    let ports = PORTS.cycle().skip(process::id() as usize * 64 % PORTS.len());
    ports.take(PORTS.len()).find_map(claim).expect("a free port")
}

/// Polls until `is_done`, and panics after 30 s.
#[track_caller]
pub fn wait_until(is_done: impl FnMut() -> bool) {
    wait_within(PATIENCE, is_done);
}

#[track_caller]
pub(crate) fn wait_within(patience: Duration, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < patience, "it did not happen within {patience:?}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Sends a signal, such as `STOP` or `TERM`.
pub fn signal(process: &Child, name: &str) {
    let script = format!("kill -{name} {}", process.id());
    assert!(Command::new("sh").args(["-c", &script]).status().expect("a shell").success());
}
