use std::fmt::Display;
use std::path::Path;

/// Why a model could not be read or fetched.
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
    /// The call can never succeed with those arguments.
    InvalidRequest,
    /// A file is missing or malformed, or the files disagree.
    InvalidData,
    /// The model is valid, but uses an architecture, an option or a type that is not implemented.
    Unsupported,
    /// The hub could not provide the model.
    Download,
    /// The operating system refused a file.
    Io,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: offramp_util::printable(message) }
    }

    pub(crate) fn invalid(cause: impl Display) -> Self {
        Self::new(ErrorKind::InvalidData, cause)
    }

    pub(crate) fn unsupported(cause: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, cause)
    }

    /// The same error, with the file that it is about.
    pub(crate) fn in_file(self, path: &Path) -> Self {
        Self::new(self.kind, format_args!("{}: {self}", path.display()))
    }
}

offramp_util::convert_errors! {
    offramp_transfer: InvalidData, else Io;
}
