use std::fmt::{self, Display};

/// Why a program cannot run on Offramp. `exec` fails with it, and `doctor` shows its two parts.
#[derive(Debug)]
pub(super) struct Obstacle {
    pub(super) cause: String,
    pub(super) remedy: String,
}

impl Obstacle {
    pub(super) fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }
}

impl Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.cause, self.remedy)
    }
}

impl std::error::Error for Obstacle {}
