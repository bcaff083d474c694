//! Waiting without the interpreter's lock, so that other threads run and Ctrl-C gets through.

use std::time::Duration;

use offramp::sched::{Error, ErrorKind};
use pyo3::{PyResult, Python};

use crate::error::raised;

const BETWEEN_SIGNAL_CHECKS: Duration = Duration::from_millis(50);

/// Repeats `attempt`, which takes a timeout, until it ends otherwise or a signal's handler raises.
pub(crate) fn patiently<T: Send>(
    py: Python<'_>,
    mut attempt: impl FnMut(Duration) -> Result<T, Error> + Send,
) -> PyResult<T> {
    loop {
        match py.detach(|| attempt(BETWEEN_SIGNAL_CHECKS)) {
            Err(cause) if cause.kind() == ErrorKind::TimedOut => py.check_signals()?,
            outcome => return outcome.map_err(raised),
        }
    }
}
