use std::fmt::Display;

/// Why a description of a machine could not be read.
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
    /// The file or folder cannot be read.
    Io,
    /// The input is in no format, or no version of one, that this crate reads.
    Unsupported,
    /// The input is cut off, malformed or contradicts itself.
    InvalidData,
    /// The input is past a limit of size, depth or devices.
    TooLarge,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        // It may quote the input, which must not drive a terminal.
        Self { kind, message: offramp_util::printable(message) }
    }

    pub(crate) fn malformed(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidData, message)
    }

    /// Names the line of `text` that holds the byte at `offset`.
    pub(crate) fn at(text: &str, offset: usize, message: impl Display) -> Self {
        Self::malformed(format_args!("line {}: {message}", line_of(text, offset)))
    }
}

pub(crate) fn line_of(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}
