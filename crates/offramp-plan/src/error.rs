/// Why there is no plan, or why a plan is refused.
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
    /// A budget is malformed.
    InvalidRequest,
    /// The trace or the machine is malformed.
    InvalidData,
    /// A tier cannot hold what it must. The message names the size that would.
    BudgetTooSmall,
    /// A tensor must cross between two tiers that no link joins.
    NoRoute,
    /// The plan could give a step the wrong bytes, lose a tensor or deadlock.
    UnsafePlan,
}

impl Error {
    /// An error for a [`Planner`](crate::Planner) to report.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// Returns an error of the kind named unless the condition holds.
macro_rules! require {
    ($holds:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)));
        }
    };
}
pub(crate) use require;
