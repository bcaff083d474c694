/// Why a tensor could not be added, lent or planned for.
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
    /// The call can never succeed, such as one with a removed tensor.
    InvalidRequest,
    /// The request exceeds a tier. The message names the smallest size that would work.
    BudgetTooSmall,
    /// Every thread that holds a lease is waiting for another. Releasing one lets the rest go on.
    Deadlock,
    /// The tensor was never written or was discarded, its writer panicked, or its only copy was in a tier that is lost.
    NoContents,
    /// A tier or its disk is full. Nothing was lost.
    NoSpace,
    /// A transfer failed. Its source is intact, so the call may be tried again.
    Io,
    /// A source has changed since it was opened. Every later lease that reads it fails too.
    InvalidData,
    /// The device that holds the compute tier has failed. Every later lease fails too.
    DeviceLost,
    /// The time given for a lease has passed. Its loads go on, so the call may be made again.
    TimedOut,
    /// The planner found no plan, or the checker refused it.
    Plan,
    /// A policy, an engine or the runtime itself panicked on a transfer's thread. Every later lease fails too.
    Panicked,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidRequest, message)
    }

    pub(crate) fn transfer(tensor: &str, cause: offramp_transfer::Error) -> Self {
        let kind = match cause.kind() {
            offramp_transfer::ErrorKind::InvalidRequest => ErrorKind::InvalidRequest,
            offramp_transfer::ErrorKind::NoSpace => ErrorKind::NoSpace,
            offramp_transfer::ErrorKind::InvalidData => ErrorKind::InvalidData,
            _ => ErrorKind::Io,
        };
        Self::new(kind, format!("tensor {tensor:?}: {cause}"))
    }
}

impl From<offramp_plan::Error> for Error {
    fn from(cause: offramp_plan::Error) -> Self {
        let too_small = cause.kind() == offramp_plan::ErrorKind::BudgetTooSmall;
        Self::new(
            if too_small { ErrorKind::BudgetTooSmall } else { ErrorKind::Plan },
            cause.to_string(),
        )
    }
}
