use std::fmt::Display;

/// Why there is no forecast, profile or report.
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
    /// The question has no answer, such as one about a GPU that the catalog lacks.
    InvalidRequest,
    /// A model's file, a trace, a topology or a profile is missing or malformed.
    InvalidData,
    /// The input is valid, but uses an architecture or a format that is not implemented.
    Unsupported,
    /// The memory is too small. The message names the least that works.
    BudgetTooSmall,
    /// A calibration found no room in memory or on the disk.
    NoSpace,
    /// A GPU could not be measured.
    Device,
    /// The operating system refused a file, a thread or a transfer.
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
}

offramp_util::convert_errors! {
    offramp_catalog: InvalidData, else InvalidRequest;
    offramp_model: InvalidRequest InvalidData Unsupported, else Io;
    offramp_plan: InvalidRequest BudgetTooSmall, else InvalidData;
    offramp_topo: Unsupported Io, else InvalidData;
    offramp_transfer: InvalidRequest InvalidData NoSpace, else Io;
    #[cfg(feature = "candle")]
    offramp_candle: InvalidRequest InvalidData Unsupported BudgetTooSmall NoSpace, else Io;
}
