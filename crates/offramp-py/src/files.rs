//! Checkpoint files, read in place.

use std::path::PathBuf;

use offramp::transfer::{Checkpoint, IoMode, SourceFile};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::error::raised;

/// A name, a type as safetensors spells it, a shape, and a range of bytes.
type Entry = (String, String, Vec<usize>, u64, u64);

/// An open file, every read of which fails once it has been written to.
#[pyclass(frozen, module = "offramp._native")]
pub(crate) struct File(pub(crate) SourceFile);

#[pymethods]
impl File {
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        SourceFile::open(path, IoMode::default()).map(Self).map_err(raised)
    }

    fn read<'py>(
        &self,
        py: Python<'py>,
        start: u64,
        len: usize,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        PyByteArray::new_with(py, len, |bytes| {
            py.detach(|| self.0.read_exact_at(bytes, start)).map_err(raised)
        })
    }
}

#[pyfunction]
pub(crate) fn open_safetensors(py: Python<'_>, path: PathBuf) -> PyResult<(File, Vec<Entry>)> {
    let checkpoint = py.detach(|| Checkpoint::open(path, IoMode::default())).map_err(raised)?;
    let files = Vec::from_iter(checkpoint.files());
    let [file] = files[..] else { return Err(crate::error::invalid("expected a single file")) };
    let entries = checkpoint.tensors().iter().map(|(name, tensor)| {
        let range = &tensor.file_range;
        (name.clone(), tensor.dtype.clone(), tensor.shape.clone(), range.start, range.end)
    });
    Ok((File(file.clone()), entries.collect()))
}

#[pyfunction]
pub(crate) fn disk_folder() -> Option<PathBuf> {
    offramp::topo::host::disk_folder()
}
