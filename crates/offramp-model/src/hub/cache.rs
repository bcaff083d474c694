//! One model's part of the Hugging Face cache. `docs/reference/downloads.md` draws the layout.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata, TryLockError};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use offramp_util::read_text;

use super::client::is_commit;
use super::retry::{Failure, Notify};
use super::verify::{Hash, Wanted};
use super::{Listener, settings};

/// Hashing this much takes long enough to explain.
const LARGE_BYTES: u64 = 256 << 20;

pub(super) enum State {
    Whole,
    Missing,
    Damaged(String),
}

pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
    uses_symlinks: bool,
}

impl Cache {
    pub(super) fn new(model: &str) -> Result<Self, Failure> {
        let (root, name) = (settings::cache()?, format!("models--{}", model.replace('/', "--")));
        Ok(Self {
            folder: root.join(&name),
            locks: root.join(".locks").join(name),
            uses_symlinks: !settings::flag("HF_HUB_DISABLE_SYMLINKS"),
        })
    }

    pub(super) fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub(super) fn blob(&self, hash: &Hash) -> PathBuf {
        self.folder.join("blobs").join(hash.to_string())
    }

    /// The commit that `revision` last stood for.
    pub(super) fn commit(&self, revision: &str) -> Option<String> {
        let named = read_text(&self.folder.join("refs").join(revision), 128);
        let commit = named.as_deref().map_or(revision, str::trim);
        (is_commit(commit) && self.snapshot(commit).is_dir()).then(|| commit.into())
    }

    pub(super) fn set_commit(&self, revision: &str, commit: &str) -> io::Result<()> {
        if self.commit(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        replace(&self.folder.join("refs").join(revision), |new| fs::write(new, commit))
    }

    /// The names in a snapshot and in its `subfolder`, those of broken links too.
    pub(super) fn names(&self, commit: &str, subfolder: &str) -> BTreeSet<String> {
        let within = |prefix| {
            let names = entries(&self.snapshot(commit).join(prefix));
            names.filter_map(move |entry| Some(format!("{prefix}{}", entry.file_name().to_str()?)))
        };
        within("").chain(within(subfolder)).collect()
    }

    /// Whether `path` holds `file`. A match is noted, so that an unchanged file is hashed once.
    pub(super) fn check(
        &self,
        path: &Path,
        file: &Wanted,
        notify: &mut Notify,
    ) -> Result<State, Failure> {
        if !path.is_file() {
            return Ok(State::Missing);
        }
        let failed = |cause| Failure::fatal(Failure::io(path, &cause));
        let opened = match File::open(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(State::Missing),
            opened => opened.map_err(failed)?,
        };
        let before = opened.metadata().map_err(failed)?;
        if let Some(hash) = &file.hash {
            if read_text(&self.note(hash), 128).is_ok_and(|note| note == identity(&before)) {
                return Ok(State::Whole);
            }
            if before.len() >= LARGE_BYTES {
                notify(&format!("checking the cached {:?} against its hash", file.name));
            }
        }
        if let Some(flaw) = file.flaw(&opened).map_err(failed)? {
            return Ok(State::Damaged(flaw));
        }
        file.hash.iter().for_each(|hash| self.note_verified(hash, &before));
        Ok(State::Whole)
    }

    /// Without the note, as in a read-only cache, the file is only hashed again.
    pub(super) fn note_verified(&self, hash: &Hash, file: &Metadata) {
        let _ = replace(&self.note(hash), |new| fs::write(new, identity(file)));
    }

    fn note(&self, hash: &Hash) -> PathBuf {
        self.folder.join(".verified").join(hash.to_string())
    }

    /// Puts a blob into a snapshot: as a link, or itself where there are no links.
    pub(super) fn place(&self, commit: &str, name: &str, hash: &Hash) -> Result<(), Failure> {
        let entry = self.snapshot(commit).join(name);
        let folder = entry.parent().unwrap_or(&entry);
        fs::create_dir_all(folder).map_err(|cause| Failure::io(folder, &cause))?;
        self.link(&entry, name, hash)
            .or_else(|_| replace(&entry, |new| fs::hard_link(self.blob(hash), new)))
            .or_else(|_| fs::rename(self.blob(hash), &entry))
            .map_err(|cause| Failure::io(&entry, &cause))
    }

    pub(super) fn link(&self, entry: &Path, name: &str, hash: &Hash) -> io::Result<()> {
        if !self.uses_symlinks {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let up: String = iter::repeat_n("../", 1 + name.split('/').count()).collect();
        replace(entry, |new| symlink(format!("{up}blobs/{hash}"), new))
    }

    /// Makes a blob of a snapshot's plain file that is known to be whole. Nothing is copied, and a
    /// process that is reading the snapshot never misses the file.
    pub(super) fn adopt(&self, plain: &Path, name: &str, hash: &Hash) -> io::Result<()> {
        let (blob, inode) = (self.blob(hash), plain.metadata()?.ino());
        // A blob that is a link leads into huggingface_hub's store for all repositories, and stays.
        if blob.is_symlink() {
            return Ok(());
        }
        if !blob.metadata().is_ok_and(|blob| blob.ino() == inode) {
            replace(&blob, |new| {
                fs::hard_link(plain, new)?;
                // Another process has just adopted it, and this would replace the blob by its link.
                if new.is_symlink() {
                    fs::remove_file(new)?;
                    return Err(io::ErrorKind::NotFound.into());
                }
                Ok(())
            })?;
        }
        self.link(plain, name, hash)
    }

    /// The plain files of this name in all snapshots.
    pub(super) fn plain_files(&self, name: &str) -> Vec<PathBuf> {
        let paths = entries(&self.folder.join("snapshots")).map(|entry| entry.path().join(name));
        paths.filter(|path| !path.is_symlink()).collect()
    }

    /// Takes huggingface_hub's lock on a blob. It waits while the holder's download grows, and gives
    /// up after `patience` without growth, or if the file system has no locks.
    pub(super) fn lock(
        &self,
        hash: &Hash,
        file: &Wanted,
        patience: Duration,
        listener: &mut Listener,
    ) -> Option<File> {
        let path = self.locks.join(format!("{hash}.lock"));
        fs::create_dir_all(&self.locks).ok()?;
        let (mut seen, mut since) = (None, Instant::now());
        while since.elapsed() < patience {
            // Another user's file can be locked without being written.
            let lock = File::options().append(true).create(true).open(&path);
            let lock = lock.or_else(|_| File::open(&path)).ok()?;
            match lock.try_lock() {
                // Python deletes the file when it lets go, and a lock on that one keeps no one out.
                Ok(()) if lock.metadata().ok()?.nlink() > 0 => return Some(lock),
                Ok(()) | Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(_)) => return None,
            }
            if seen.is_none() {
                (listener.notice)(&format!("waiting for another download of {:?}", file.name));
            }
            let start = format!("{hash}.");
            let arrived = entries(&self.folder.join("blobs"))
                .filter(|entry| entry.file_name().to_string_lossy().starts_with(&start))
                .filter_map(|entry| entry.metadata().ok())
                .max_by_key(|partial| partial.modified().ok())
                .map_or(0, |partial| partial.len());
            if seen.replace(arrived) != Some(arrived) {
                since = Instant::now();
                (listener.progress)(&file.name, arrived, file.size);
            }
            thread::sleep(Duration::from_millis(100));
        }
        None
    }
}

/// The hash that a snapshot's link claims for its blob.
pub(super) fn linked_hash(entry: &Path) -> Option<Hash> {
    Hash::parse(entry.read_link().ok()?.file_name()?.to_str()?)
}

/// The change time is in it, since a writer can set the modification time back.
fn identity(file: &Metadata) -> String {
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
    format!("{} {} {times:?}", file.ino(), file.len())
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Has `make` create a file beside `path`, and renames it over `path`.
fn replace(path: &Path, make: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    // The name is dropped afterwards, since a rename between two links to one file leaves both.
    let new = tempfile::Builder::new().make_in(folder, make)?;
    fs::rename(new.path(), path)
}
