//! Budgets as people type them, their defaults, and this machine's memory.

use offramp::Budget;
use pyo3::prelude::*;

use crate::error::raised;

#[derive(IntoPyObject)]
pub(crate) enum Size {
    Bytes(u64),
    Percent(f64),
}

#[pyfunction]
pub(crate) fn parse_budget(text: &str) -> PyResult<Size> {
    match text.parse().map_err(|cause: offramp::plan::Error| raised(cause))? {
        Budget::Bytes(bytes) => Ok(Size::Bytes(bytes)),
        Budget::Percent(share) => Ok(Size::Percent(share)),
        other => Err(crate::error::invalid(format_args!("{other:?} is not a size or a share"))),
    }
}

#[pyfunction]
pub(crate) fn default_memory_bytes() -> Option<u64> {
    offramp::default_memory_bytes()
}

#[pyfunction]
pub(crate) fn default_gpu_memory_bytes(free_bytes: u64) -> u64 {
    offramp::default_gpu_memory_bytes(free_bytes)
}

#[pyfunction]
pub(crate) fn free_memory_bytes() -> Option<u64> {
    offramp::topo::host::FreeMemory::here().map(|free| free.bytes)
}
