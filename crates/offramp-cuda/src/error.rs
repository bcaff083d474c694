/// Why a GPU could not be used. The message has the remedy, where there is one.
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
    /// NVIDIA's driver is missing, or cannot start.
    NoDriver,
    /// The driver is older than CUDA 12.0.
    OldDriver,
    /// There is no GPU, or none with that index.
    NoDevice,
    /// The GPU has less memory free than was asked for.
    NoSpace,
    /// The call can never succeed, such as one with another GPU's stream.
    InvalidRequest,
    /// The driver refused a call, and the GPU can still be used.
    Io,
    /// A sticky error has ended the context and all that it held. Every later call fails too.
    DeviceLost,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidRequest, message)
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<Error> for offramp_transfer::Error {
    fn from(cause: Error) -> Self {
        use offramp_transfer::ErrorKind::{InvalidRequest, Io, Lost, NoSpace};
        let kind = match cause.kind {
            ErrorKind::NoSpace => NoSpace,
            ErrorKind::InvalidRequest => InvalidRequest,
            ErrorKind::DeviceLost => Lost,
            _ => Io,
        };
        Self::new(kind, cause.message)
    }
}
