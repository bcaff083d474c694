//! What starting and stopping any server takes.

use std::net::TcpListener;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// A loopback port that was free a moment ago.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr()).expect("a free port").port()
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
