use std::fmt::{self, Debug};
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;
use std::{io, thread};

use parking_lot::Mutex;
use rustix::fs::{Advice, fadvise};

use super::IoMode;
use super::changes::{Changes, time_to_settle};
use super::direct::Route;
use crate::{ALIGNMENT, Error, ErrorKind, aligned_window};

/// A file that is open for reading, and has to stay as it was then. Clones share one descriptor.
#[derive(Clone)]
pub struct SourceFile {
    pub(super) descriptor: Arc<Descriptor>,
    history: Arc<History>,
}

#[derive(Debug)]
pub(super) struct Descriptor {
    pub(super) file: File,
    pub(super) route: Route,
}

struct History {
    path: PathBuf,
    len: u64,
    /// From then on, every write shows in the file's times.
    settles_at: Instant,
    changes: Mutex<Changes>,
}

impl SourceFile {
    /// Opens the regular file at `path`. It stays that file, whatever becomes of its name.
    pub fn open(path: impl AsRef<Path>, mode: IoMode) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::try_open(path, mode).map_err(|cause| Error::io(path.display(), cause))
    }

    pub(crate) fn try_open(path: &Path, mode: IoMode) -> io::Result<Self> {
        // Opening a pipe would wait for its other end.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let file = File::open(path)?;
        let changes = Changes::new(&file)?;
        let (len, settles_at) =
            (changes.known().len(), Instant::now() + time_to_settle(changes.known()));
        let history = History { path: path.into(), len, settles_at, changes: changes.into() };
        Ok(Self { descriptor: Descriptor::new(file, mode), history: history.into() })
    }

    /// The same file in `mode`. Direct I/O belongs to a descriptor, so only a change of that takes another.
    pub(super) fn in_mode(&self, mode: IoMode) -> Result<Self, Error> {
        if self.descriptor.route.was_asked_direct() == (mode != IoMode::Buffered) {
            return Ok(self.clone());
        }
        let file = File::open(offramp_util::path_of(&self.descriptor.file))
            .map_err(|cause| self.failure(cause))?;
        Ok(Self { descriptor: Descriptor::new(file, mode), history: self.history.clone() })
    }

    /// The path that it was opened with.
    pub fn path(&self) -> &Path {
        &self.history.path
    }

    /// Its length when it was opened.
    pub fn len_bytes(&self) -> u64 {
        self.history.len
    }

    /// Its metadata as it is now.
    pub fn metadata(&self) -> Result<Metadata, Error> {
        self.descriptor.file.metadata().map_err(|cause| self.failure(cause))
    }

    /// Whether `path` leads to this very file.
    pub fn is_at(&self, path: impl AsRef<Path>) -> bool {
        let both = path.as_ref().metadata().ok().zip(self.metadata().ok());
        both.is_some_and(|(named, ours)| (named.dev(), named.ino()) == (ours.dev(), ours.ino()))
    }

    /// Fails with [`ErrorKind::InvalidData`] once the file has been written to, and from then on.
    ///
    /// Success vouches for all that was read before the call. A new mode, owner or name is no change.
    pub fn check(&self) -> Result<(), Error> {
        let found = self.history.changes.lock().find(&self.descriptor.file);
        let Some(what) = found.map_err(|cause| self.failure(cause))? else { return Ok(()) };
        let path = self.path().display();
        let message = format!("{path} changed while it was in use (it was {what}): load it again");
        Err(Error::new(ErrorKind::InvalidData, message))
    }

    /// Fills `bytes` from `offset` on with what the file held when it was opened, or fails.
    pub fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> Result<(), Error> {
        self.settle();
        let outcome = self.read_unchecked(bytes, offset);
        self.check().and(outcome.map_err(|cause| self.failure(cause)))
    }

    pub(crate) fn read_unchecked(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let Descriptor { file, route } = &*self.descriptor;
        let window = aligned_window(offset..offset.saturating_add(bytes.len() as u64));
        let len = window.end - window.start;
        if !route.is_direct() {
            file.read_exact_at(bytes, offset)?;
            // The page cache is outside every budget.
            let _ = fadvise(file, window.start, len.try_into().ok(), Advice::DontNeed);
            return Ok(());
        }
        let mut room = vec![0; (len + ALIGNMENT) as usize];
        let skipped = room.as_ptr().addr().wrapping_neg() % ALIGNMENT as usize;
        let (pages, start) = (&mut room[skipped..][..len as usize], offset - window.start);
        let (mut filled, wanted) = (0, start as usize..start as usize + bytes.len());
        while filled < wanted.end {
            match file.read_at(&mut pages[filled..], window.start + filled as u64) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => filled += count,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        bytes.copy_from_slice(pages.get(wanted).ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    /// Waits, if the file is so new that a write could leave its times as they are.
    pub(super) fn settle(&self) {
        thread::sleep(self.history.settles_at.saturating_duration_since(Instant::now()));
    }

    fn failure(&self, cause: io::Error) -> Error {
        Error::io(self.path().display(), cause)
    }
}

impl Descriptor {
    pub(super) fn new(file: File, mode: IoMode) -> Arc<Self> {
        Arc::new(Self { route: Route::choose(&file, mode != IoMode::Buffered), file })
    }
}

// A panic leaves nothing half changed: a finding is only ever added.
impl UnwindSafe for SourceFile {}
impl RefUnwindSafe for SourceFile {}

/// Equal if they come from one opening of the file, and so hold the same bytes or fail alike.
impl PartialEq for SourceFile {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.history, &other.history)
    }
}

impl Debug for SourceFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path().fmt(f)
    }
}
