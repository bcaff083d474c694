use std::fmt::Display;
use std::io;

/// Why a server could not start or a client connect.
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
    /// An address, a token or a size can never work.
    InvalidRequest,
    /// The verbs libraries are missing, no RDMA device has or reaches the address, or it is iWARP.
    Unavailable,
    /// No server answered in time, or it went away.
    Unreachable,
    /// The server has another token.
    WrongToken,
    /// The server will not or cannot lend that much.
    OverQuota,
    /// The server cannot pin that much, under its locked-memory limit.
    LockLimit,
    /// A control message is malformed, oversized or of another version.
    Protocol,
    /// A device or the kernel refused.
    Io,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn system(action: &str, cause: impl Into<io::Error>) -> Self {
        Self::new(ErrorKind::Io, format_args!("cannot {action}: {}", cause.into()))
    }

    pub(crate) fn about(self, subject: impl Display) -> Self {
        Self::new(self.kind, format_args!("{subject}: {self}"))
    }
}

impl From<offramp_mr::Error> for Error {
    fn from(cause: offramp_mr::Error) -> Self {
        let at_the_limit = cause.kind() == offramp_mr::ErrorKind::LockLimit;
        Self::new(if at_the_limit { ErrorKind::LockLimit } else { ErrorKind::Io }, cause)
    }
}
