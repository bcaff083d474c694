use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{hint, io, mem};

use parking_lot::{Mutex, RwLock};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// How long the caller waits for a helper's last task before it sleeps. Being woken takes about as long.
const MAX_SPIN: Duration = Duration::from_micros(50);

/// Threads that help a caller who holds a lease.
///
/// rayon's own loops would make that caller wait for the pool, whose threads may in turn be waiting
/// for its lease to end. Here it works through the tasks itself, and waits only for helpers that
/// have already begun.
#[derive(Debug)]
pub struct Helpers {
    threads: Threads,
    spares_a_core: AtomicBool,
}

#[derive(Debug)]
enum Threads {
    Shared,
    Own(ThreadPool),
    None,
}

/// The work on offer. A helper holds the read lock for as long as it uses it.
type Offer = RwLock<Option<&'static (dyn Fn() + Sync)>>;

struct Withdraw(Arc<Offer>);

impl Drop for Withdraw {
    fn drop(&mut self) {
        let start = Instant::now();
        while self.0.is_locked() && start.elapsed() < MAX_SPIN {
            hint::spin_loop();
        }
        *self.0.write() = None;
    }
}

impl Helpers {
    /// Whichever threads of the current rayon pool are free.
    pub fn shared() -> Self {
        Self { threads: Threads::Shared, spares_a_core: false.into() }
    }

    /// Starts threads called `name`, so that there are `count` with the caller's own.
    pub fn start(name: &'static str, count: usize) -> io::Result<Self> {
        let builder = ThreadPoolBuilder::new().thread_name(|_| name.into());
        let threads = match count {
            ..=1 => Threads::None,
            _ => Threads::Own(builder.num_threads(count - 1).build().map_err(io::Error::other)?),
        };
        Ok(Self { threads, ..Self::shared() })
    }

    /// Uses one thread fewer. When transfers set the pace, their threads must not have to wait for a core.
    pub fn spare_a_core(&self, spares: bool) {
        self.spares_a_core.store(spares, Relaxed);
    }

    /// Calls `work` on every task. Each goes to whichever thread is free.
    pub fn share_out<T>(
        &self,
        tasks: impl ExactSizeIterator<Item = T> + Send,
        work: impl Fn(T) + Sync,
    ) {
        let threads = match &self.threads {
            Threads::Shared => rayon::current_num_threads(),
            Threads::Own(pool) => pool.current_num_threads() + 1,
            Threads::None => 1,
        };
        let threads = threads - usize::from(self.spares_a_core.load(Relaxed));
        let helpers = tasks.len().min(threads).saturating_sub(1);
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
            let help = move || {
                if let Some(offered) = offer.try_read()
                    && let Some(drain) = *offered
                {
                    drain();
                }
            };
            match &self.threads {
                Threads::Own(pool) => pool.spawn(help),
                _ => rayon::spawn(help),
            }
        }
        drain();
        drop(offer);
        if let Some(payload) = panic.lock().take() {
            resume_unwind(payload);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_and_a_panic_reaches_the_caller() {
        for helpers in
            [Helpers::shared(), Helpers::start("a", 1).unwrap(), Helpers::start("b", 3).unwrap()]
        {
            let mut counts = [0; 500];
            helpers.share_out(counts.iter_mut(), |count| *count += 1);
            helpers.spare_a_core(true);
            helpers.share_out(counts.iter_mut(), |count| *count += 1);
            assert_eq!(counts, [2; 500]);
            let failing = || helpers.share_out(0..500, |task| assert_ne!(task, 499));
            assert!(catch_unwind(AssertUnwindSafe(failing)).is_err());
        }
    }
}
