//! A runtime, and the passes through it.

use std::iter::zip;
use std::sync::Arc;

use dlpark::legacy::Dlpack;
use offramp::sched::{self, CPUOffloadStats, OwnedPass, TensorId, Use};
use offramp::{Budget, Device};
use parking_lot::Mutex;
use pyo3::prelude::*;
use serde_json::json;

use crate::capsule::capsules;
use crate::error::{invalid, raised};
use crate::files::File;
use crate::piece::{Piece, Source, registered};
use crate::process::Unforked;
use crate::routing::{Router, Routing};
use crate::waiting::patiently;

/// A handle on a runtime. One from `open_pass` takes its leases as steps of a pass, which ends with it.
#[pyclass(frozen, module = "offramp._native")]
pub(crate) struct Runtime(Unforked<Handle>);

struct Handle {
    runtime: Arc<offramp::Runtime>,
    pass: Option<OwnedPass>,
    /// The scheduler on the `CUstream` that was named last.
    on_stream: Mutex<Option<(usize, sched::Runtime)>>,
}

impl Runtime {
    fn of(runtime: Arc<offramp::Runtime>, pass: Option<OwnedPass>) -> Self {
        Self(Unforked::new(Handle { runtime, pass, on_stream: Mutex::default() }))
    }

    pub(crate) fn inner(&self) -> PyResult<&offramp::Runtime> {
        Ok(&self.0.get()?.runtime)
    }
}

impl Handle {
    /// The scheduler, with its leases ordered on `stream` if it is on a GPU, and that GPU's index.
    fn on(&self, stream: usize) -> (sched::Runtime, Option<i32>) {
        let scheduler = self.pass.as_deref().unwrap_or(&self.runtime);
        let Some(gpu) = self.runtime.gpu() else { return (scheduler.clone(), None) };
        let mut latest = self.on_stream.lock();
        latest.take_if(|(handle, _)| *handle != stream);
        let (_, ordered) = latest.get_or_insert_with(|| {
            // SAFETY: the package passes torch's current stream for this GPU, which is of the primary
            // context as ours is. It takes and ends leases only within an operation on that stream, which
            // is live for so long. A handle or a routing that is kept meanwhile does not touch it.
            (stream, scheduler.on_stream(unsafe { gpu.raw_stream(stream) }))
        });
        (ordered.clone(), Some(gpu.index() as i32))
    }
}

#[pymethods]
impl Runtime {
    #[new]
    fn new(py: Python<'_>, budget: u64, gpu: Option<usize>, host_budget: u64) -> PyResult<Self> {
        let builder = offramp::Runtime::builder().budget(Budget::Bytes(budget));
        let builder = match gpu {
            Some(gpu) => builder.device(Device::Cuda(gpu)).host_budget(Budget::Bytes(host_budget)),
            None => builder,
        };
        Ok(Self::of(Arc::new(py.detach(|| builder.build()).map_err(raised)?), None))
    }

    fn attach(&self, files: Vec<Bound<'_, File>>) -> PyResult<Source> {
        Source::new(self.inner()?, &Vec::from_iter(files.iter().map(|file| file.get().0.clone())))
    }

    fn create(&self, name: &str, len: u64) -> PyResult<Piece> {
        Piece::created(self.inner()?, name, len)
    }

    fn add_router(&self, experts: Vec<Vec<Bound<'_, Piece>>>) -> PyResult<Router> {
        let experts = experts.iter().map(|pieces| registered(pieces));
        Router::new(self.inner()?, experts.collect::<PyResult<_>>()?)
    }

    fn open_pass(&self, py: Python<'_>) -> PyResult<Self> {
        let runtime = self.0.get()?.runtime.clone();
        let pass = py.detach(|| runtime.owned_pass());
        Ok(Self::of(runtime, Some(pass)))
    }

    /// `accesses` has a letter for each piece, as [`use_of`] reads it.
    fn acquire(
        &self,
        py: Python<'_>,
        pieces: Vec<Bound<'_, Piece>>,
        accesses: &str,
        is_step: bool,
        stream: usize,
    ) -> PyResult<Vec<Dlpack>> {
        let ((scheduler, gpu), pieces) = (self.0.get()?.on(stream), registered(&pieces)?);
        if accesses.len() != pieces.len() {
            return Err(invalid("each piece needs one access"));
        }
        let uses = zip(&pieces, accesses.bytes()).map(|(piece, access)| use_of(piece.id, access));
        let uses = uses.collect::<PyResult<Vec<_>>>()?;
        let lease = patiently(py, |timeout| match is_step {
            true => Ok(scheduler.acquire_within(&uses, timeout)?.into_owned()),
            false => Ok(scheduler.acquire_aside_within(&uses, timeout)?.into_owned()),
        })?;
        capsules(lease, pieces, gpu.filter(|_| !accesses.contains('h')))
    }

    /// A piece to read, if that takes no waiting.
    fn try_acquire(&self, piece: Bound<'_, Piece>, stream: usize) -> PyResult<Option<Dlpack>> {
        let ((scheduler, gpu), pieces) = (self.0.get()?.on(stream), registered(&[piece])?);
        match scheduler.try_acquire([pieces[0].id.read()]).map_err(raised)? {
            Some(lease) => Ok(capsules(lease.into_owned(), pieces, gpu)?.pop()),
            None => Ok(None),
        }
    }

    fn prefetch(&self, pieces: Vec<Bound<'_, Piece>>) -> PyResult<()> {
        let pieces = registered(&pieces)?;
        self.inner()?.prefetch(pieces.iter().map(|piece| piece.id.read())).map_err(raised)
    }

    fn route(&self, router: &Router, chosen: Vec<usize>, stream: usize) -> PyResult<Routing> {
        let (scheduler, gpu) = self.0.get()?.on(stream);
        router.route(&scheduler, &chosen, gpu)
    }

    fn loaded_bytes(&self) -> PyResult<u64> {
        Ok(self.inner()?.loaded_bytes())
    }

    fn record(&self, passes: usize) -> PyResult<()> {
        self.inner().map(|runtime| runtime.record(passes))
    }

    /// As JSON: the scheduler's statistics, with those of `CPUOffloadStats` under `summary`.
    fn stats(&self, py: Python<'_>) -> PyResult<String> {
        let runtime = self.inner()?;
        let stats = py.detach(|| runtime.stats());
        Ok(json!({"summary": CPUOffloadStats::from(&stats), "scheduler": stats}).to_string())
    }
}

/// Read, read for the last time, update, overwrite, or overwrite in host memory.
fn use_of(tensor: TensorId, access: u8) -> PyResult<Use> {
    match access {
        b'r' => Ok(tensor.read()),
        b'l' => Ok(tensor.read().then_discard()),
        b'u' => Ok(tensor.update()),
        b'o' => Ok(tensor.overwrite().over_own_bytes()),
        b'h' => Ok(tensor.overwrite().in_host()),
        _ => Err(invalid("an access is one of r, l, u, o and h")),
    }
}
