use std::fmt::{self, Debug, Display};
use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// Why memory could not be provided or registered.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call can never succeed, such as one with an alignment that is no power of two.
    InvalidRequest,
    /// The request does not fit in what is left of the pool's capacity.
    NoSpace,
    /// The kernel refused the mapping.
    MapRefused,
    /// The process may not lock that much memory. The message has the limit, the need and the remedy.
    LockLimit,
    /// A device or its driver refused.
    Registration,
    /// A library, a device or a cargo feature is missing.
    Unavailable,
}

impl Error {
    /// An error for a [`Registrar`](crate::Registrar) to report.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// A failure to pin `bytes` for `purpose`. The kernel reports its limit as a lack of memory.
    pub(crate) fn pinning(purpose: impl Display, bytes: usize, cause: io::Error) -> Self {
        let like_the_limit =
            matches!(Errno::from_io_error(&cause), Some(Errno::NOMEM | Errno::PERM));
        let Some(limit) = getrlimit(Resource::Memlock).current.filter(|_| like_the_limit) else {
            return Self::new(
                ErrorKind::Registration,
                format!("cannot pin {bytes} bytes for {purpose}: {cause}"),
            );
        };
        let message = format!(
            "cannot pin {bytes} more bytes for {purpose}: the locked-memory limit is {limit} bytes, and each \
             registration counts. Raise it with `ulimit -l`, systemd's LimitMEMLOCK or Docker's `--ulimit memlock=-1`"
        );
        Self::new(ErrorKind::LockLimit, message)
    }
}

/// A failure that gives the caller's memory back.
#[derive(thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Refusal<T> {
    /// Why it failed.
    pub error: Error,
    /// The memory, unless a device could not be made to let go of it, in which case it is leaked.
    pub memory: Option<T>,
}

impl<T> Debug for Refusal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Debug::fmt(&self.error, f)
    }
}

impl<T> From<Refusal<T>> for Error {
    fn from(refusal: Refusal<T>) -> Self {
        refusal.error
    }
}
