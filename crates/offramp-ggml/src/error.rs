use std::fmt::Display;

/// Why a graph could not be run.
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
    /// The library or a back end works in a way that this crate does not know.
    Unsupported,
    /// The budget is too small. The message names the smallest that works.
    BudgetTooSmall,
    /// The [`Supplier`](crate::Supplier) gave no budget or no runtime.
    Refused,
    /// A model's file has changed, or a graph names a row or an expert that does not exist.
    InvalidData,
    /// A read failed. The graph may be run again.
    Io,
    /// This crate has panicked inside ggml's callback.
    Fault,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: format!("{message:#}") }
    }
}

/// Converts a layer's errors. The listed kinds keep their names.
macro_rules! from_layer {
    ($layer:ident: $($same:ident)*) => {
        impl From<$layer::Error> for Error {
            fn from(cause: $layer::Error) -> Self {
                let kind = match cause.kind() {
                    $($layer::ErrorKind::$same => ErrorKind::$same,)*
                    _ => ErrorKind::Io,
                };
                Self::new(kind, cause)
            }
        }
    };
}

from_layer!(offramp_sched: BudgetTooSmall InvalidData);
from_layer!(offramp_transfer: InvalidData);
