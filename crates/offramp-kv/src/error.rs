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
    /// A tier of the runtime, or its disk, is full.
    NoSpace,
    /// Every thread that holds a lease of the runtime is waiting for another.
    Deadlock,
    /// The GPU has failed. Every later call fails too.
    DeviceLost,
    /// A transfer failed, or the operating system refused a file or a thread.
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

offramp_util::convert_errors! {
    offramp_sched: InvalidRequest BudgetTooSmall NoSpace Deadlock DeviceLost, else Io;
}
