//! Experts, lent as they arrive.

use std::sync::Arc;

use dlpark::legacy::Dlpack;
use offramp::sched::{self, RouterId};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::capsule::capsules;
use crate::error::{invalid, raised};
use crate::piece::Registered;
use crate::process::Unforked;
use crate::waiting::patiently;

/// Each expert's pieces. The scheduler's router lasts as long as they do.
type Experts = Arc<[Vec<Arc<Registered>>]>;

#[pyclass(frozen, weakref, module = "offramp._native")]
pub(crate) struct Router(Unforked<(sched::Runtime, RouterId, Experts)>);

/// Yields each chosen expert's number, and a capsule for each of its pieces.
#[pyclass(frozen, module = "offramp._native")]
pub(crate) struct Routing(Unforked<Open>);

struct Open {
    routing: Mutex<sched::Routing>,
    experts: Experts,
    gpu: Option<i32>,
}

impl Router {
    pub(crate) fn new(scheduler: &sched::Runtime, experts: Experts) -> PyResult<Self> {
        let reads = experts.iter().map(|pieces| pieces.iter().map(|piece| piece.id.read()));
        let id = scheduler.add_router(reads).map_err(raised)?;
        Ok(Self(Unforked::new((scheduler.clone(), id, experts))))
    }

    pub(crate) fn route(
        &self,
        scheduler: &sched::Runtime,
        chosen: &[usize],
        gpu: Option<i32>,
    ) -> PyResult<Routing> {
        let (_, id, experts) = self.0.get()?;
        let routing = scheduler.route(*id, chosen).map_err(raised)?.into();
        Ok(Routing(Unforked::new(Open { routing, experts: experts.clone(), gpu })))
    }
}

#[pymethods]
impl Router {
    fn guess(&self, likely: Vec<usize>) -> PyResult<()> {
        let (scheduler, id, _) = self.0.get()?;
        scheduler.guess(*id, likely).map_err(raised)
    }
}

#[pymethods]
impl Routing {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<(usize, Vec<Dlpack>)>> {
        let Open { routing, experts, gpu } = self.0.get()?;
        let arrival = patiently(py, |timeout| {
            let arrival = routing.lock().next_within(timeout).transpose()?;
            Ok(arrival.map(|(expert, lease)| (expert, lease.into_owned())))
        })?;
        let Some((expert, lease)) = arrival else { return Ok(None) };
        let pieces = experts.get(expert).ok_or_else(|| invalid("the router has no such expert"))?;
        Ok(Some((expert, capsules(lease, pieces.clone(), *gpu)?)))
    }
}
