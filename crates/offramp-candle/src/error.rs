use std::fmt::Display;
use std::path::Path;

/// Why a model could not be opened or run.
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
    /// A file is missing or malformed, has changed since it was opened, or disagrees with another.
    InvalidData,
    /// The model is valid, but uses an architecture, an option or a type that is not implemented.
    Unsupported,
    /// The input does not suit the model, such as a token id out of range.
    InvalidRequest,
    /// The budget cannot hold one row. The message names the smallest that can.
    BudgetTooSmall,
    /// A tier of the runtime, or its disk, is full.
    NoSpace,
    /// Every thread that holds a lease of the runtime is waiting for another.
    Deadlock,
    /// The GPU has failed. Every later call fails too.
    DeviceLost,
    /// A transfer or a kernel failed.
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

    pub(crate) fn in_file(kind: ErrorKind, path: &Path, cause: impl Display) -> Self {
        Self::new(kind, format_args!("{}: {cause}", path.display()))
    }
}

offramp_util::convert_errors! {
    offramp_model: InvalidRequest InvalidData Unsupported, else Io;
    offramp_sched: InvalidRequest InvalidData BudgetTooSmall NoSpace Deadlock DeviceLost, else Io;
    offramp_transfer: InvalidData, else Io;
}

impl From<candle_core::Error> for Error {
    fn from(cause: candle_core::Error) -> Self {
        Self::new(ErrorKind::Io, cause)
    }
}

impl From<Error> for candle_core::Error {
    fn from(error: Error) -> Self {
        Self::wrap(error)
    }
}
