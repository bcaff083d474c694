//! A recording as a page and as a Chrome trace.

use offramp::report::{Report, speed_against_budget};
use pyo3::prelude::*;

use crate::error::raised;
use crate::runtime::Runtime;

/// The page and the trace, or nothing if no whole pass has been recorded.
#[pyfunction]
pub(crate) fn report(
    py: Python<'_>,
    runtime: &Runtime,
    title: &str,
) -> PyResult<Option<(String, String)>> {
    let Some(recording) = runtime.inner()?.recording() else { return Ok(None) };
    py.detach(|| {
        let mut report = Report::of_recording(title, &recording).map_err(raised)?;
        if !recording.has_routings() {
            let speeds = speed_against_budget(&recording.trace, &recording.machine);
            report = report.speed_curve("passes/s", speeds);
        }
        Ok(Some((report.html(), report.chrome_trace())))
    })
}
