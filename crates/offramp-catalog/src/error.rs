use std::fmt::Display;

/// Why a catalog is refused, or has no answer.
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
    /// A document or a workload is malformed.
    InvalidData,
    /// Nothing has that name. The message suggests the nearest names.
    UnknownName,
    /// The hardware is known, but not its speed under that back end.
    UnknownBackend,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        // It may quote the input, which must not drive a terminal.
        Self { kind, message: offramp_util::printable(message) }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// Refuses the input unless the condition holds.
macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::Error::new($crate::ErrorKind::InvalidData, format!($($message)+)));
        }
    };
}
pub(crate) use require;
