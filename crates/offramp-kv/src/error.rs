use std::fmt::Display;
use std::sync::Arc;

/// What a caller's own code fails with while it reads or fills blocks.
pub type CallbackError = Box<dyn std::error::Error + Send + Sync>;

/// Why a cache could not be built or used, or a trace read. A miss is not an error.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A size is zero or past its limit.
    InvalidRequest,
    /// The runtime has too little room. The message says how much more it needs.
    BudgetTooSmall,
    /// The runtime could not lend blocks.
    Runtime,
    /// The operating system refused a file or a thread.
    Io,
    /// The caller's own code failed, which is this error's source.
    Callback,
    /// A trace is malformed. The message names the line.
    InvalidData,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), source: None }
    }

    pub(crate) fn callback(cause: CallbackError) -> Self {
        let error = Self::new(ErrorKind::Callback, "the callback failed on a batch of KV blocks");
        Self { source: Some(cause.into()), ..error }
    }
}

impl From<offramp_sched::Error> for Error {
    fn from(cause: offramp_sched::Error) -> Self {
        let too_small = cause.kind() == offramp_sched::ErrorKind::BudgetTooSmall;
        Self::new(if too_small { ErrorKind::BudgetTooSmall } else { ErrorKind::Runtime }, cause)
    }
}
