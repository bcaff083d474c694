//! Why an attempt failed, and whether and when to make another.

use std::fmt::{self, Display};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::{Error, ErrorKind};

/// It bounds every time-out, every pause, and the time in which attempts begin without progress.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(300);

pub(super) type Notify<'a> = dyn FnMut(&str) + 'a;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    /// A time-out passed.
    Silence,
    /// A connection failed or ended early.
    Connection,
    /// The hub wants to be asked later, and may say when.
    Busy(Option<Duration>),
    /// What arrived is not what was asked for.
    Damage,
    /// The hub answered with this status, and would again.
    Refusal(u16),
    /// The cache may not be written.
    ReadOnly,
    Fatal(ErrorKind),
}

#[derive(Debug)]
pub(super) struct Failure {
    pub(super) cause: Cause,
    message: String,
}

impl Failure {
    pub(super) fn new(cause: Cause, message: impl Display) -> Self {
        Self { cause, message: message.to_string() }
    }

    pub(super) fn fatal(message: impl Display) -> Self {
        Self::new(Cause::Fatal(ErrorKind::Download), message)
    }

    pub(super) fn io(path: &Path, error: &io::Error) -> Self {
        let cause = match error.kind() {
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => Cause::ReadOnly,
            _ => Cause::Fatal(ErrorKind::Download),
        };
        Self::new(cause, format_args!("{}: {error}", path.display()))
    }

    pub(super) fn about(self, file: &str) -> Self {
        Self::new(self.cause, format_args!("{file:?}: {}", self.message))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(Cause::Fatal(error.kind()), error)
    }
}

/// Libraries quote servers in their errors, so the whole message is escaped.
impl Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        offramp_util::printable(&self.message).fmt(out)
    }
}

/// The failures of one request so far.
pub(super) struct Retries {
    since: Instant,
    stalled: u32,
    damaged: u32,
}

impl Retries {
    pub(super) fn new() -> Self {
        Self { since: Instant::now(), stalled: 0, damaged: 0 }
    }

    /// A transfer that gets further each time may break any number of times.
    pub(super) fn advanced(&mut self) {
        (self.since, self.stalled) = (Instant::now(), 0);
    }

    /// Pauses before the next attempt, or returns `failure` if there is to be none.
    pub(super) fn after(&mut self, failure: Failure, notify: &mut Notify) -> Result<(), Failure> {
        self.stalled += 1;
        self.damaged += u32::from(failure.cause == Cause::Damage);
        let short = Duration::from_millis(125 << self.stalled);
        let pause = match failure.cause {
            Cause::Silence if self.stalled < 3 => short,
            Cause::Damage if self.damaged < 3 => short,
            Cause::Connection if self.stalled < 6 => short,
            Cause::Busy(asked) if self.stalled < 6 => {
                asked.unwrap_or(4 * short.min(Duration::from_secs(2)))
            }
            _ => return Err(failure),
        };
        if pause > LONGEST_WAIT {
            let message = format!("{failure}, and asks for a pause of {} s", pause.as_secs());
            return Err(Failure::new(failure.cause, message));
        }
        if self.since.elapsed() >= LONGEST_WAIT {
            return Err(failure);
        }
        if matches!(failure.cause, Cause::Silence | Cause::Busy(_)) {
            notify(&format!("{failure}; trying again in {:.0} s", pause.as_secs_f64().ceil()));
        }
        thread::sleep(pause);
        Ok(())
    }
}

pub(super) fn retrying<T>(
    notify: &mut Notify,
    mut attempt: impl FnMut() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut retries = Retries::new();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(failure) => retries.after(failure, notify)?,
        }
    }
}
