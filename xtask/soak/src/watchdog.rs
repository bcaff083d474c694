//! Ends the run at the first failure, panic or call that does not return, whatever the other threads do.

use std::panic;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail};
use parking_lot::Mutex;

const INTERVAL: Duration = Duration::from_millis(50);

static CALLS: Mutex<Vec<(ThreadId, &str, Instant)>> = Mutex::new(Vec::new());
static FAILURE: Mutex<Option<Error>> = Mutex::new(None);

/// Makes a call that must return within the patience.
pub(crate) fn watch<T>(name: &'static str, call: impl FnOnce() -> T) -> T {
    let entry = (thread::current().id(), name, Instant::now());
    CALLS.lock().push(entry);
    let result = call();
    CALLS.lock().retain(|other| *other != entry);
    result
}

/// Waits for something that must happen within the patience.
pub(crate) fn wait_until(name: &'static str, mut has_happened: impl FnMut() -> bool) {
    watch(name, || {
        while !has_happened() {
            thread::sleep(Duration::from_millis(1));
        }
    });
}

pub(crate) fn fail(cause: Error) {
    FAILURE.lock().get_or_insert(cause);
}

/// Runs `work` on another thread, which it leaves behind after a failure.
pub(crate) fn supervise<T: Send + 'static>(
    patience: Duration,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    // Engines and workers catch panics, which would otherwise pass unnoticed.
    panic::set_hook(Box::new(|panic| {
        fail(anyhow!("{} {panic}", thread::current().name().unwrap_or("a thread")))
    }));
    let worker = thread::spawn(work);
    loop {
        thread::sleep(INTERVAL);
        let has_ended = worker.is_finished();
        if let Some(cause) = FAILURE.lock().take() {
            return Err(cause);
        }
        if has_ended {
            return worker.join().map_err(|_| anyhow!("the run panicked"))?;
        }
        let calls = CALLS.lock();
        if calls.iter().any(|(.., since)| since.elapsed() > patience) {
            let waits =
                calls.iter().map(|(_, name, at)| format!("{name} for {:.1?}", at.elapsed()));
            bail!("deadlock: waited on {}", Vec::from_iter(waits).join(", "));
        }
    }
}
