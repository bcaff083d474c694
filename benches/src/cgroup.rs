//! A memory cap that counts the page cache, which no resource limit does.

use std::path::{Path, PathBuf};
use std::{fs, process};

use anyhow::{Context, Result};

/// A temporary child of this process's memory cgroup.
pub(crate) struct Cap(PathBuf);

impl Cap {
    pub(crate) fn new(bytes: u64) -> Result<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup")?;
        let own = |controller: &str| {
            groups.lines().find_map(|line| line.split_once(':')?.1.strip_prefix(controller))
        };
        let (parent, limit) = match own("memory:") {
            Some(path) => (format!("/sys/fs/cgroup/memory{path}"), "memory.limit_in_bytes"),
            None => (format!("/sys/fs/cgroup{}", own(":").unwrap_or_default()), "memory.max"),
        };
        let remedy = || {
            format!("cannot make a memory cgroup in {parent}: it takes root or a delegated cgroup")
        };
        let folder = Path::new(&parent).join(format!("offramp-bench-{}", process::id()));
        fs::create_dir(&folder).with_context(remedy)?;
        let cap = Self(folder);
        fs::write(cap.0.join(limit), bytes.to_string()).with_context(remedy)?;
        Ok(cap)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.0
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// Moves this process under the cap in `folder`.
pub(crate) fn join(folder: &Path) -> Result<()> {
    Ok(fs::write(folder.join("cgroup.procs"), process::id().to_string())?)
}
