use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};

use super::{MAX_CACHED_BYTES, drop_cached_pages};

/// A file that takes another's place once it is whole and on the disk, and is otherwise removed.
///
/// Its name is fixed, so what a killed process leaves behind is reused by the next save.
pub(super) struct Replacement<'a> {
    path: &'a Path,
    /// `None` once it has taken that place.
    partial: Option<PathBuf>,
    file: File,
    cached_bytes: usize,
}

impl<'a> Replacement<'a> {
    pub(super) fn new(path: &'a Path) -> io::Result<Self> {
        if path.file_name().is_none() || path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("not a regular file"));
        }
        let partial = path.with_added_extension("partial");
        let file = File::options().write(true).create(true).truncate(false).open(&partial)?;
        // Some network file systems have no locks, which is no reason to lose a checkpoint.
        let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        // A save that has just ended has renamed the file that was opened.
        let opened = file.metadata()?.ino();
        if is_taken || !partial.metadata().is_ok_and(|named| named.ino() == opened) {
            return Err(io::Error::other("another save to it is under way"));
        }
        file.set_len(0)?;
        if let Ok(previous) = path.metadata() {
            // It stays writable, so that the next save can reuse what a killed one leaves.
            let mode = previous.mode() & 0o777 | 0o200;
            // Some file systems have no permissions to set.
            let _ = file.set_permissions(Permissions::from_mode(mode));
        }
        Ok(Self { path, partial: Some(partial), file, cached_bytes: 0 })
    }

    pub(super) fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        // The kernel would end the process with SIGXFSZ.
        if getrlimit(Resource::Fsize)
            .current
            .is_some_and(|limit| offset + bytes.len() as u64 > limit)
        {
            return Err(io::Error::other("it would pass the limit that `ulimit -f` sets"));
        }
        self.file.write_all_at(bytes, offset)?;
        self.cached_bytes += bytes.len();
        if self.cached_bytes >= MAX_CACHED_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub(super) fn commit(mut self) -> io::Result<()> {
        self.flush()?;
        self.partial.iter().try_for_each(|partial| fs::rename(partial, self.path))?;
        self.partial = None;
        let folder = self.path.parent().filter(|folder| !folder.as_os_str().is_empty());
        match File::open(folder.unwrap_or(Path::new("."))).and_then(|folder| folder.sync_all()) {
            // Not every folder can be opened, and not every file system can sync one.
            Err(cause)
                if ![PermissionDenied, InvalidInput, Unsupported].contains(&cause.kind()) =>
            {
                Err(io::Error::other(format!(
                    "it was replaced, but a crash may undo that: {cause}"
                )))
            }
            _ => Ok(()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.sync_data()?;
        drop_cached_pages(&self.file);
        self.cached_bytes = 0;
        Ok(())
    }
}

impl Drop for Replacement<'_> {
    fn drop(&mut self) {
        if let Some(partial) = &self.partial {
            // The save is failing already, with the error that matters.
            let _ = fs::remove_file(partial);
        }
    }
}
