use std::fs;
use std::path::{Path, PathBuf};

use crate::Drive;

/// A line of `/proc/self/mounts`.
#[derive(Clone, Debug)]
pub struct Mount {
    source: String,
    /// Where it is mounted.
    pub point: PathBuf,
    /// Its type, such as `ext4`.
    pub file_system: String,
}

impl Mount {
    /// Those of the process whose `proc/self` is under `root`.
    pub fn all(root: &Path) -> Vec<Mount> {
        let bytes = fs::read(root.join("proc/self/mounts")).unwrap_or_default();
        let mount = |line: &str| {
            let mut words = line.split(' ').map(|word| word.replace("\\040", " "));
            Some(Mount {
                source: words.next()?,
                point: words.next()?.into(),
                file_system: words.next()?,
            })
        };
        String::from_utf8_lossy(&bytes).lines().filter_map(mount).collect()
    }

    /// The one of `mounts` that holds `folder`. Of several at one point, it is the last.
    pub fn holding<'a>(mounts: &'a [Mount], folder: &Path) -> Option<&'a Mount> {
        let folder = folder.canonicalize().ok()?;
        mounts
            .iter()
            .filter(|mount| folder.starts_with(&mount.point))
            .max_by_key(|mount| mount.point.as_os_str().len())
    }

    /// Whether it is a namespace of `drive`, or a partition of one.
    pub fn is_on(&self, drive: &Drive) -> bool {
        let rest = |name: &String| self.source.strip_prefix("/dev/")?.strip_prefix(name);
        drive
            .block_devices
            .iter()
            .filter_map(rest)
            .any(|rest| rest.is_empty() || rest.starts_with('p'))
    }
}
