use std::env;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access, statfs, statvfs};

const TMPFS: u32 = 0x0102_1994;
const RAMFS: u32 = 0x8584_58f6;

/// The first of `$TMPDIR`, `/var/tmp` and the current folder that is writable and really on a disk.
/// `/tmp` is often memory.
pub fn disk_folder() -> Option<PathBuf> {
    [env::temp_dir(), "/var/tmp".into(), ".".into()]
        .into_iter()
        .find(|folder| !is_in_memory(folder) && access(folder, Access::WRITE_OK).is_ok())
}

/// Whether `path` is on a file system that is memory.
pub fn is_in_memory(path: &Path) -> bool {
    statfs(path).is_ok_and(|system| [TMPFS, RAMFS].contains(&(system.f_type as u32)))
}

/// The room that an ordinary user has on the file system that holds `path`.
pub fn room_bytes(path: &Path) -> Option<u64> {
    statvfs(path).ok().map(|system| system.f_bavail.saturating_mul(system.f_frsize))
}
