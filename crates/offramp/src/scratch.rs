use std::env;
use std::path::PathBuf;

use rustix::fs::{Access, access, statfs};

const TMPFS: u32 = 0x0102_1994;
const RAMFS: u32 = 0x8584_58f6;

/// The first of `$TMPDIR`, `/var/tmp` and the current folder that is writable and really on a disk.
/// `/tmp` is often memory.
pub fn disk_folder() -> Option<PathBuf> {
    [env::temp_dir(), "/var/tmp".into(), ".".into()].into_iter().find(|folder| {
        let on_disk =
            statfs(folder).is_ok_and(|system| ![TMPFS, RAMFS].contains(&(system.f_type as u32)));
        on_disk && access(folder, Access::WRITE_OK).is_ok()
    })
}

/// A path that reaches an open file, even one with no name.
#[cfg(feature = "candle")]
pub(crate) fn path_of(file: &std::fs::File) -> PathBuf {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)).into()
}
