//! The kernel's accounting for this process.

use anyhow::{Context, Result};

/// `VmRSS:` for now, or `VmHWM:` for the peak.
pub(crate) fn resident_mib(field: &str) -> Result<f64> {
    Ok(figure("/proc/self/status", field)? / 1024.0)
}

/// What has really come from a disk so far.
pub(crate) fn read_bytes() -> Result<f64> {
    figure("/proc/self/io", "read_bytes:")
}

fn figure(file: &str, field: &str) -> Result<f64> {
    let text = std::fs::read_to_string(file)?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(value.with_context(|| format!("{file} has no {field}"))?.parse()?)
}
