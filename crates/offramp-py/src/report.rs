//! A recording as a page and as a Chrome trace.

use offramp::report::Report;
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
        let report = Report::of_recording(title, &recording)
            .map_err(raised)?
            .simulated_speed_curve("passes/s");
        Ok(Some((report.html(), report.chrome_trace())))
    })
}
