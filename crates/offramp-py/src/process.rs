//! Values that a forked child must leave alone.

use std::{mem, process};

use pyo3::PyResult;

use crate::error::UnsupportedError;

/// A value that only the process which made it can use or drop.
///
/// A child has none of a runtime's memory or threads, and may have inherited its lock held.
pub(crate) struct Unforked<T> {
    process: u32,
    /// `None` only while it is dropped.
    value: Option<T>,
}

impl<T> Unforked<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { process: process::id(), value: Some(value) }
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        self.value.as_ref().filter(|_| self.process == process::id()).ok_or_else(|| {
            UnsupportedError::new_err(
                "offloaded tensors stay in the process that offloaded them, and this one was forked \
                 from it: use the model or the optimizer there, or make another one here",
            )
        })
    }
}

impl<T> Drop for Unforked<T> {
    fn drop(&mut self) {
        if self.process != process::id() {
            mem::forget(self.value.take());
        }
    }
}
