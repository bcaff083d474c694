//! The faults that are in force, and the ways in which they reach the real disk engine.

use std::time::Duration;
use std::{io, thread};

use fastrand::Rng;
use offramp_transfer::{ALIGNMENT, DiskStore, Engine, Error, ErrorKind, Job};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::tally::Event;

/// The share of system calls or jobs that a storm of errors spoils.
pub(crate) const SPOILED_SHARE: f64 = 0.02;
const SHORTENED_SHARE: f64 = 0.1;
const DELAYED_SHARE: f64 = 0.01;
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Faults that may make a call fail. Delays and short system calls may not, and never stop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Storm {
    /// Some reads and writes fail with `EIO`.
    IoErrors,
    /// Some end before their last byte, as on a file that has shrunk.
    EarlyEnds,
    /// Every write to the spill file finds no space.
    FullDisk,
    /// Every write past some offset is refused, in any file.
    SizeLimit,
    /// The KV pool does not answer, and comes back empty.
    LostPool,
    /// The last tier is gone for good.
    LostPeer,
}

struct Weather {
    storm: Option<Storm>,
    rng: Rng,
    usual_limit: Rlimit,
}

/// `None` outside the run.
static WEATHER: Mutex<Option<Weather>> = Mutex::new(None);

impl Storm {
    pub(crate) const PASSING: [Self; 5] =
        [Self::IoErrors, Self::EarlyEnds, Self::FullDisk, Self::SizeLimit, Self::LostPool];

    /// What shows that it has struck.
    pub(crate) fn sign(self) -> Event {
        match self {
            Self::IoErrors => Event::IoErrors,
            Self::EarlyEnds => Event::EarlyEnds,
            Self::FullDisk => Event::FullDiskWrites,
            Self::SizeLimit => Event::OversizedWrites,
            Self::LostPool => Event::LostPoolCalls,
            Self::LostPeer => Event::LostPeers,
        }
    }

    pub(crate) fn is_in_force(self) -> bool {
        WEATHER.lock().as_ref().is_some_and(|weather| weather.storm == Some(self))
    }
}

pub(crate) fn install(seed: u64) {
    extern "C" fn count(_: libc::c_int) {
        Event::OversizedWrites.add(1);
    }
    // SAFETY: the handler only adds to an atomic.
    unsafe { libc::signal(libc::SIGXFSZ, count as *const () as libc::sighandler_t) };
    let usual_limit = getrlimit(Resource::Fsize);
    *WEATHER.lock() = Some(Weather { storm: None, rng: Rng::with_seed(seed), usual_limit });
}

pub(crate) fn set(storm: Option<Storm>) -> io::Result<()> {
    let Some(weather) = &mut *WEATHER.lock() else { return Ok(()) };
    weather.storm = storm;
    let lowered = (storm == Some(Storm::SizeLimit))
        .then(|| weather.rng.u64(..MAX_FILE_BYTES / ALIGNMENT) * ALIGNMENT);
    let current = lowered.or(weather.usual_limit.current);
    Ok(setrlimit(Resource::Fsize, Rlimit { current, ..weather.usual_limit })?)
}

pub(crate) fn end_for_good() {
    if let Some(weather) = WEATHER.lock().take() {
        // Going back to a limit that the process had is never refused.
        let _ = setrlimit(Resource::Fsize, weather.usual_limit);
    }
}

/// Decides how many of `bytes` one of a disk engine's system calls asks for.
pub(crate) fn intercept(bytes: u64) -> io::Result<u64> {
    let drawn = WEATHER.lock().as_mut().map(|weather| (weather.storm, weather.rng.fork()));
    let Some((storm, mut rng)) = drawn else { return Ok(bytes) };
    if rng.f64() < DELAYED_SHARE {
        Event::Delays.add(1);
        thread::sleep(Duration::from_micros(rng.u64(..1000)));
    }
    match storm.filter(|_| rng.f64() < SPOILED_SHARE) {
        Some(Storm::IoErrors) => {
            Event::IoErrors.add(1);
            Err(Errno::IO.into())
        }
        Some(Storm::EarlyEnds) => {
            Event::EarlyEnds.add(1);
            Ok(0)
        }
        _ if bytes > ALIGNMENT && rng.f64() < SHORTENED_SHARE => {
            Event::ShortCalls.add(1);
            Ok(rng.u64(1..bytes.div_ceil(ALIGNMENT)) * ALIGNMENT)
        }
        _ => Ok(bytes),
    }
}

/// An engine whose disk is full during [`Storm::FullDisk`], and can still be read.
#[derive(Debug)]
pub(crate) struct Fillable<E>(pub(crate) E);

impl<E: Engine> Engine for Fillable<E> {
    fn mode(&self) -> String {
        self.0.mode()
    }

    fn submit(&self, mut jobs: Vec<Job>) {
        if Storm::FullDisk.is_in_force() {
            for job in jobs.extract_if(.., |job| job.target().store::<DiskStore>().is_some()) {
                Event::FullDiskWrites.add(1);
                job.finish(Err(Error::new(ErrorKind::NoSpace, "the disk is full")));
            }
        }
        // The engine refuses these by itself. Only a write that races with a new limit gets the signal.
        let limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        let writes = jobs.iter().map(Job::target).filter(|it| it.store::<DiskStore>().is_some());
        let oversized = writes.filter(|it| it.offset() + it.len_bytes() > limit);
        Event::OversizedWrites.add(oversized.count() as u64);
        self.0.submit(jobs);
    }
}
