//! What will slow or break offload on a machine.
//!
//! ```
//! use offramp_forecast::doctor::{self, Status};
//!
//! for finding in doctor::examine(None).iter().filter(|finding| finding.status != Status::Ok) {
//!     println!("{}: {}", finding.message, finding.remedy.as_deref().unwrap_or_default());
//! }
//! ```

mod devices;
mod disk;
mod libraries;
mod memory;

use std::path::Path;

use offramp_topo::Topology;
use serde::Serialize;

use crate::Error;

/// The outcome of one check, or of one check on one device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// `pcie`, `acs`, `iommu`, `numa`, `nic`, `memlock`, `cgroup`, `huge_pages`, `spill`, `io_uring` or `library`.
    pub check: &'static str,
    /// How bad it is.
    pub status: Status,
    /// What was found.
    pub message: String,
    /// What to do, unless all is well.
    pub remedy: Option<String>,
}

/// How bad a [`Finding`] is, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Nothing is in the way.
    Ok,
    /// It could not be told.
    Unknown,
    /// It will slow offload or limit it.
    Warning,
    /// It will break a tier.
    Error,
}

/// Examines this machine, as this process sees it. `None` is the folder that a runtime spills to by default.
pub fn examine(spill_folder: Option<&Path>) -> Vec<Finding> {
    let topology = Topology::discover();
    let mut findings = devices::examine(&topology);
    findings.extend(memory::examine(&topology, Path::new("/")));
    findings.extend(disk::examine(spill_folder));
    findings.extend(libraries::examine(&topology));
    findings
}

/// Examines what [`Topology::open`] reads: the devices, and for a folder the limits in its `proc/` and `sys/`.
pub fn examine_description(path: impl AsRef<Path>) -> Result<Vec<Finding>, Error> {
    let topology = Topology::open(&path)?;
    let mut findings = devices::examine(&topology);
    if path.as_ref().is_dir() {
        findings.extend(memory::examine(&topology, path.as_ref()));
    }
    Ok(findings)
}

impl Finding {
    /// The outcome of a check of the caller's own, to list beside these.
    pub fn new(
        check: &'static str,
        status: Status,
        message: impl Into<String>,
        remedy: Option<String>,
    ) -> Self {
        Self { check, status, message: message.into(), remedy }
    }

    fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self::new(check, Status::Ok, message, None)
    }
}

impl Status {
    fn of(
        self,
        check: &'static str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Finding {
        Finding::new(check, self, message, Some(remedy.into()))
    }
}
