//! A name for a model's weights that is the same on every machine, and changes with any byte.

use std::fs::{self, File, Metadata};
use std::num::NonZeroUsize;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, SystemTime};

use offramp_transfer::{IoMode, Key, SourceFile};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::{Error, ErrorKind};

/// Pieces of this size are hashed in parallel.
const PIECE_BYTES: u64 = 4 << 20;
const MAX_THREADS: usize = 8;
/// A file that changed this recently could change again without its times showing it.
const SETTLED: Duration = Duration::from_secs(2);
/// How many pages a note is also tied to, since some file systems give every file the same times.
const SAMPLED_PAGES: u64 = 256;
const PAGE_BYTES: u64 = 4096;

/// A SHA-256 over every byte of one file, for a [`Namespace`](crate::Namespace). It keeps the file open.
#[derive(Debug)]
pub struct FileDigest {
    key: Key,
    file: SourceFile,
    /// Its state before it last gave that digest, or `None` once it has given another.
    confirmed: Mutex<Option<String>>,
}

impl FileDigest {
    /// Reads the file at `path`, unless the `notes` folder has its digest from before.
    ///
    /// A note holds for as long as the file's inode, size and times and a sample of its pages stay
    /// as they are. The folder need not be writable.
    pub fn of(path: impl AsRef<Path>, notes: Option<&Path>) -> Result<Self, Error> {
        Self::of_source(&SourceFile::open(path, IoMode::default()).map_err(unreadable)?, notes)
    }

    /// The same for a file that is open already, such as a checkpoint's. It shares the descriptor.
    pub fn of_source(file: &SourceFile, notes: Option<&Path>) -> Result<Self, Error> {
        let metadata = file.metadata().map_err(unreadable)?;
        let key = match notes {
            Some(notes) => noted_hash(file, &metadata, notes)?,
            None => hash(file)?,
        };
        Ok(Self { key, file: file.clone(), confirmed: Some(state_of(&metadata)).into() })
    }

    /// The digest.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Fails if the file has been written since, under whichever name it has now. Call it between
    /// computing blocks and storing them.
    ///
    /// If only its change time is new, as after a `chmod`, the file is hashed once more.
    pub fn confirm(&self) -> Result<(), Error> {
        let mut confirmed = self.confirmed.lock();
        self.file.check().map_err(unreadable)?;
        let state = state_of(&self.file.metadata().map_err(unreadable)?);
        if confirmed.as_ref().is_some_and(|earlier| *earlier != state) {
            *confirmed = (hash(&self.file)? == self.key).then_some(state);
        }
        confirmed.as_ref().map(drop).ok_or_else(|| {
            let path = self.file.path();
            let message = format!("{path:?} changed while it was in use: load it again");
            Error::new(ErrorKind::InvalidData, message)
        })
    }
}

fn unreadable(cause: offramp_transfer::Error) -> Error {
    let has_changed = cause.kind() == offramp_transfer::ErrorKind::InvalidData;
    Error::new(if has_changed { ErrorKind::InvalidData } else { ErrorKind::Io }, cause)
}

/// A note is the digest and then its own hash.
fn noted_hash(file: &SourceFile, metadata: &Metadata, notes: &Path) -> Result<Key, Error> {
    let note = notes.join(note_name(file, metadata)?);
    let mut noted = [0; 64];
    if File::open(&note).and_then(|note| note.read_exact_at(&mut noted, 0)).is_ok()
        && let Some((digest, check)) = noted.split_first_chunk()
        && *check == Sha256::digest(digest)[..]
    {
        return Ok(Key(*digest));
    }
    let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(metadata.ctime().max(0) as u64);
    let has_settled = changed.elapsed().is_ok_and(|age| age > SETTLED);
    let Key(digest) = hash(file)?;
    if has_settled && metadata.nlink() > 0 {
        // Without the note, the next process only reads the file again.
        let contents = [digest, Sha256::digest(digest).into()].concat();
        let _ = fs::create_dir_all(notes).and_then(|()| fs::write(note, contents));
    }
    Ok(Key(digest))
}

fn note_name(file: &SourceFile, metadata: &Metadata) -> Result<String, Error> {
    let (mut hasher, len) = (Sha256::new_with_prefix(state_of(metadata)), metadata.len());
    let mut page = [0; PAGE_BYTES as usize];
    for start in (0..len).step_by((len / SAMPLED_PAGES).max(PAGE_BYTES) as usize) {
        let page = &mut page[..PAGE_BYTES.min(len - start) as usize];
        file.read_exact_at(page, start).map_err(unreadable)?;
        hasher.update(page);
    }
    Ok(format!("v1-{}", Key(hasher.finalize().into())))
}

fn state_of(file: &Metadata) -> String {
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
    let times = times.map(|time| format!("{time:x}")).join("-");
    format!("{:x}-{:x}-{:x}-{times}", file.dev(), file.ino(), file.len())
}

/// The hash of the pieces' hashes.
fn hash(file: &SourceFile) -> Result<Key, Error> {
    let len = file.len_bytes();
    let starts: Vec<_> = (0..len).step_by(PIECE_BYTES as usize).collect();
    let hash_pieces = |starts: &[u64]| {
        let (mut digests, mut piece) = (Vec::new(), Vec::new());
        for &start in starts {
            piece.resize(PIECE_BYTES.min(len - start) as usize, 0);
            file.read_exact_at(&mut piece, start).map_err(unreadable)?;
            digests.extend(Sha256::digest(&piece));
        }
        Ok::<_, Error>(digests)
    };
    let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_THREADS);
    thread::scope(|scope| {
        let shares = starts.chunks(starts.len().div_ceil(threads).max(1));
        let spawn =
            |share| (share, thread::Builder::new().spawn_scoped(scope, move || hash_pieces(share)));
        let mut whole = Sha256::new();
        for (share, thread) in Vec::from_iter(shares.map(spawn)) {
            whole.update(match thread {
                Ok(thread) => thread.join().expect("hashing does not panic")?,
                Err(_) => hash_pieces(share)?,
            });
        }
        Ok(Key(whole.finalize().into()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_hash_of_the_pieces_hashes() {
        let (file, bytes) =
            (tempfile::NamedTempFile::new().unwrap(), vec![7; PIECE_BYTES as usize + 5]);
        fs::write(&file, &bytes).unwrap();
        let pieces: Vec<_> = bytes.chunks(PIECE_BYTES as usize).flat_map(Sha256::digest).collect();
        assert_eq!(FileDigest::of(&file, None).unwrap().key().0[..], Sha256::digest(pieces)[..]);
    }

    #[test]
    fn a_note_counts_only_if_it_is_intact_and_the_pages_match() {
        let folder = tempfile::tempdir().unwrap();
        let [one, other] = ["one", "two"].map(|name| {
            fs::write(folder.path().join(name), name).unwrap();
            SourceFile::open(folder.path().join(name), IoMode::default()).unwrap()
        });
        // Both have the same inode and times, as in two images of a read-only file system.
        let metadata = one.metadata().unwrap();
        let noted = |file| noted_hash(file, &metadata, folder.path()).unwrap();
        let note = folder.path().join(note_name(&one, &metadata).unwrap());
        fs::write(&note, [[1u8; 32], Sha256::digest([1u8; 32]).into()].concat()).unwrap();
        assert_eq!([noted(&one), noted(&other)], [Key([1; 32]), hash(&other).unwrap()]);
        fs::write(&note, [0; 64]).unwrap();
        assert_eq!(noted(&one), hash(&one).unwrap());
    }

    #[test]
    fn it_tells_a_replaced_file_from_a_written_one() {
        let folder = tempfile::tempdir().unwrap();
        let [path, moved] = ["weights", "moved"].map(|name| folder.path().join(name));
        fs::write(&path, "one").unwrap();
        let digest = FileDigest::of(&path, None).unwrap();
        assert!(digest.confirm().is_ok());
        fs::rename(&path, &moved).unwrap();
        fs::write(&path, "two").unwrap();
        assert!(digest.confirm().is_ok());
        fs::write(&moved, "three").unwrap();
        assert!(digest.confirm().is_err());
    }

    #[test]
    fn a_new_change_time_has_the_contents_confirmed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("weights");
        fs::write(&path, "one").unwrap();
        let [right, mut wrong] = [(); 2].map(|()| FileDigest::of(&path, None).unwrap());
        // As if the file had been written in a way that nothing showed.
        wrong.key.0[0] ^= 1;
        assert!(wrong.confirm().is_ok());
        fs::hard_link(&path, folder.path().join("link")).unwrap();
        assert!(right.confirm().is_ok());
        assert_eq!(
            [(); 2].map(|()| wrong.confirm().unwrap_err().kind()),
            [ErrorKind::InvalidData; 2]
        );
    }
}
