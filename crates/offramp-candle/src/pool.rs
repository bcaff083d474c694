//! Running on rayon's pool.

use std::error::Error as _;
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::{Error, ErrorKind};

/// Runs a whole forward pass, on a pool thread if no other is there, so that its parallel loops
/// do not put the caller to sleep.
///
/// A second stays on its own thread. The first one's could otherwise take it up while it waits in
/// a loop, and its leases would then count as the first one's steps.
pub(crate) fn lead<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    static LEADER: Mutex<()> = Mutex::new(());
    match LEADER.try_lock() {
        Some(_leader) => rayon::scope(|_| work()),
        None => work(),
    }
}

/// Starts rayon's global pool if the caller would use it, since rayon panics when it cannot.
pub(crate) fn require_pool() -> Result<(), Error> {
    static REFUSAL: OnceLock<Option<String>> = OnceLock::new();
    if rayon::current_thread_index().is_some() {
        return Ok(());
    }
    // An error with no source says that the pool is already there.
    let start =
        || Some(rayon::ThreadPoolBuilder::new().build_global().err()?.source()?.to_string());
    REFUSAL.get_or_init(start).as_ref().map_or(Ok(()), |cause| {
        Err(Error::new(ErrorKind::Io, format_args!("cannot start the compute threads: {cause}")))
    })
}
