use std::io;

/// Why memory could not be provided.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request does not fit in what is left of the pool's capacity.
    OverCapacity,
    /// The kernel refused the mapping.
    MapRefused,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn over_capacity(bytes: u64, mapped: u64, capacity: u64) -> Self {
        let message =
            format!("cannot map {bytes} bytes: the pool has mapped {mapped} of its {capacity}");
        Self { kind: ErrorKind::OverCapacity, message }
    }

    pub(crate) fn map_refused(bytes: u64, cause: io::Error) -> Self {
        Self { kind: ErrorKind::MapRefused, message: format!("cannot map {bytes} bytes: {cause}") }
    }
}
