//! The scheduler's tensors and sources, which leave it when Python drops them.

use std::sync::Arc;

use offramp::sched::{Runtime, SourceId, TensorId};
use offramp::transfer::{DiskStore, SourceFile};
use pyo3::prelude::*;

use crate::error::{invalid, raised};
use crate::process::Unforked;

/// One tensor of the scheduler: a weight, or a run of its rows.
#[pyclass(frozen, weakref, module = "offramp._native")]
pub(crate) struct Piece(pub(crate) Unforked<Arc<Registered>>);

/// Every lease holds one of these for each of its tensors, so none is removed while it is leased.
pub(crate) struct Registered {
    runtime: Runtime,
    pub(crate) id: TensorId,
    _source: Option<Arc<Attached>>,
}

/// Files that are attached to a runtime.
#[pyclass(frozen, module = "offramp._native")]
pub(crate) struct Source(Unforked<Arc<Attached>>);

struct Attached {
    runtime: Runtime,
    id: SourceId,
    /// Where each file starts in the source.
    bases: Vec<u64>,
}

impl Piece {
    pub(crate) fn created(runtime: &Runtime, name: &str, bytes: u64) -> PyResult<Self> {
        Ok(Self::new(runtime, runtime.create(name, bytes).map_err(raised)?, None))
    }

    fn new(runtime: &Runtime, id: TensorId, source: Option<Arc<Attached>>) -> Self {
        Self(Unforked::new(Arc::new(Registered { runtime: runtime.clone(), id, _source: source })))
    }
}

pub(crate) fn registered(pieces: &[Bound<'_, Piece>]) -> PyResult<Vec<Arc<Registered>>> {
    pieces.iter().map(|piece| piece.get().0.get().cloned()).collect()
}

impl Source {
    pub(crate) fn new(runtime: &offramp::Runtime, files: &[SourceFile]) -> PyResult<Self> {
        let id = runtime.attach_files(files).map_err(raised)?;
        let attached =
            Attached { runtime: Runtime::clone(runtime), id, bases: DiskStore::starts_of(files) };
        Ok(Self(Unforked::new(Arc::new(attached))))
    }
}

#[pymethods]
impl Source {
    fn register(&self, name: &str, file: usize, start: u64, len: u64) -> PyResult<Piece> {
        let source = self.0.get()?;
        let base = source.bases.get(file).ok_or_else(|| invalid("the source has no such file"))?;
        let start = base.saturating_add(start);
        let id = source.runtime.register(name, source.id, start..start.saturating_add(len));
        Ok(Piece::new(&source.runtime, id.map_err(raised)?, Some(source.clone())))
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        // It is refused only if a lost device may still write it.
        let _ = self.runtime.remove(self.id);
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        // Its tensors have gone, so none is leased.
        let _ = self.runtime.detach(self.id);
    }
}
