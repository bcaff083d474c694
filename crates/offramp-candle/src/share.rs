//! Parallel work for a thread that holds a lease.
//!
//! rayon's own loops would make that thread wait for the pool, whose threads may in turn be waiting
//! for its lease to end. Here it works through the tasks itself, and waits only for helpers that
//! have already begun.

use std::error::Error as _;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use crate::{Error, ErrorKind};

/// The work on offer. A helper holds the read lock for as long as it uses it.
type Offer = RwLock<Option<&'static (dyn Fn() + Sync)>>;

struct Withdraw(Arc<Offer>);

impl Drop for Withdraw {
    fn drop(&mut self) {
        *self.0.write() = None;
    }
}

/// Calls `work` on every task, with help from whichever threads of the current rayon pool are free.
pub(crate) fn share_out<T>(
    tasks: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(T) + Sync,
) {
    let helpers = tasks.len().min(rayon::current_num_threads()).saturating_sub(1);
    let tasks = Mutex::new(tasks);
    let panic = Mutex::new(None);
    // A panic on a helper would abort the process, so it is carried back to the caller.
    let drain = || {
        let tasks = std::iter::from_fn(|| tasks.lock().next());
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| tasks.for_each(&work))) {
            *panic.lock() = Some(payload);
        }
    };
    // SAFETY: helpers reach `drain` only under the offer's read lock, and `offer` clears it under
    // the write lock before `drain` goes out of scope, on a panic too.
    let erased =
        unsafe { mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(&drain) };
    let offer = Withdraw(Arc::new(RwLock::new(Some(erased))));
    for _ in 0..helpers {
        let offer = offer.0.clone();
        rayon::spawn(move || {
            if let Some(offered) = offer.try_read()
                && let Some(drain) = *offered
            {
                drain();
            }
        });
    }
    drain();
    drop(offer);
    if let Some(payload) = panic.lock().take() {
        resume_unwind(payload);
    }
}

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
