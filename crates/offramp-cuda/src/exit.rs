//! Keeping our threads out of the driver while it shuts down with the process.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};
use std::{process, thread};

/// How long an exit waits for calls in progress. One may be waiting for a kernel that never ends.
const PATIENCE: Duration = Duration::from_secs(2);

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static CALLS: AtomicUsize = AtomicUsize::new(0);
/// The process that started the driver. A forked child has none of its threads.
static PROCESS: OnceLock<u32> = OnceLock::new();

/// Call it once the driver has started: exit handlers run in reverse, so ours then comes before its own.
pub(crate) fn watch() {
    PROCESS.get_or_init(|| {
        // SAFETY: the handler does not unwind, and the C library drops it if this code is unloaded.
        unsafe { libc::atexit(wait_for_calls) };
        process::id()
    });
}

/// Runs `call`, which uses the driver, unless the process has begun to exit.
pub(crate) fn unless_exiting<T>(call: impl FnOnce() -> T) -> Option<T> {
    struct InProgress;
    impl Drop for InProgress {
        fn drop(&mut self) {
            CALLS.fetch_sub(1, SeqCst);
        }
    }
    CALLS.fetch_add(1, SeqCst);
    let _in_progress = InProgress;
    (!IS_EXITING.load(SeqCst)).then(call)
}

extern "C" fn wait_for_calls() {
    IS_EXITING.store(true, SeqCst);
    let start = Instant::now();
    while CALLS.load(SeqCst) > 0
        && PROCESS.get() == Some(&process::id())
        && start.elapsed() < PATIENCE
    {
        thread::sleep(Duration::from_micros(200));
    }
}
