use std::fmt::Display;

/// Why an optimizer could not be built, stepped, saved or restored.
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
    /// A wrong shape, type, name or hyperparameter. Nothing has changed.
    InvalidRequest,
    /// The runtime has no room for the state. The message says what would work.
    BudgetTooSmall,
    /// A tier of the runtime, or its disk, is full. Nothing has changed.
    NoSpace,
    /// Every thread that holds a lease of the runtime is waiting for another. Nothing has changed.
    Deadlock,
    /// The GPU has failed. Every later call fails too.
    DeviceLost,
    /// A transfer, a file or a device failed. Nothing has changed.
    Io,
    /// The file is damaged, or is not a checkpoint of this optimizer. Nothing has changed.
    InvalidData,
    /// A call failed part of the way through. The optimizer refuses all work until it is
    /// [restored](crate::Optimizer::restore).
    NeedsRestore,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidRequest, message)
    }

    pub(crate) fn io(what: impl Display, cause: impl Display) -> Self {
        Self::new(ErrorKind::Io, format_args!("{what}: {cause}"))
    }

    pub(crate) fn needs_restore(cause: impl Display) -> Self {
        let remedy = "the optimizer is half updated, and must be restored from a checkpoint";
        Self::new(ErrorKind::NeedsRestore, format_args!("{remedy}: {cause}"))
    }
}

offramp_util::convert_errors! {
    offramp_sched: InvalidRequest BudgetTooSmall NoSpace Deadlock DeviceLost, else Io;
}
