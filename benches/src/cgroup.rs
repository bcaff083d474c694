//! A memory cap that counts the page cache, which no resource limit does.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise};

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

    /// The most that its processes have held at once.
    pub(crate) fn peak_bytes(&self) -> Result<u64> {
        let read = |name| fs::read_to_string(self.0.join(name));
        let text = read("memory.max_usage_in_bytes").or_else(|_| read("memory.peak"));
        Ok(text.context("this kernel records no peak for a cgroup")?.trim().parse()?)
    }

    /// A command that runs the program in its arguments under this cap.
    pub(crate) fn launcher(&self) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"echo $$ >"$0" && exec "$@""#]).arg(self.0.join("cgroup.procs"));
        shell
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

/// Drops a file from the page cache. Cached pages are charged to whoever read them, and would escape a cap.
pub(crate) fn evict(path: &Path) -> Result<()> {
    let file = File::open(path)?;
    file.sync_all()?;
    Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
}
