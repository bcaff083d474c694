use std::fmt::Display;
use std::io;

/// Why a store could not be opened or a transfer failed.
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
    /// The call can never succeed: unequal lengths, a read-only target, the wrong engine.
    InvalidRequest,
    /// The store, or the disk or memory under it, has no room.
    NoSpace,
    /// Fewer bytes arrived than were asked for.
    Short,
    /// The operating system or a device reported a failure.
    Io,
    /// The store is gone, with everything that it held. Every later transfer fails too.
    Lost,
    /// A file is not a usable checkpoint, or has changed since it was opened.
    InvalidData,
    /// The engine lost track of the job, so its target is quarantined.
    Abandoned,
}

impl Error {
    /// An error for a back end to report. The message should name the store and the cause.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: offramp_util::printable(message.into()) }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidRequest, message)
    }

    pub(crate) fn io(subject: impl Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let kind = match cause.kind() {
            io::ErrorKind::StorageFull
            | io::ErrorKind::QuotaExceeded
            | io::ErrorKind::FileTooLarge => ErrorKind::NoSpace,
            _ => ErrorKind::Io,
        };
        Self::new(kind, format!("{subject}: {cause}"))
    }
}

impl From<offramp_mr::Error> for Error {
    fn from(cause: offramp_mr::Error) -> Self {
        use offramp_mr::ErrorKind::{LockLimit, MapRefused, NoSpace};
        let no_room = matches!(cause.kind(), NoSpace | MapRefused | LockLimit);
        Self::new(if no_room { ErrorKind::NoSpace } else { ErrorKind::Io }, cause.to_string())
    }
}
