//! A name for a model's weights that is the same on every machine, and changes with any byte.

use std::fs::{self, File, Metadata};
use std::num::NonZeroUsize;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{io, thread};

use offramp_transfer::Key;
use rustix::fs::{Advice, fadvise};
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
    file: File,
    /// From before it was read.
    metadata: Metadata,
}

impl FileDigest {
    /// Reads the file at `path`, unless the `notes` folder has its digest from before.
    ///
    /// A note holds for as long as the file's inode, size and times and a sample of its pages stay
    /// as they are. The folder need not be writable.
    pub fn of(path: impl AsRef<Path>, notes: Option<&Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let digest = || {
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            let key = match notes {
                Some(notes) => noted_hash(&file, &metadata, notes)?,
                None => hash(&file, metadata.len())?,
            };
            io::Result::Ok(Self { key, file, metadata })
        };
        digest()
            .map_err(|cause| Error::new(ErrorKind::Io, format_args!("{}: {cause}", path.display())))
    }

    /// The digest.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Whether `path` leads to that very file, as it was. Ask it after loading the weights from there.
    pub fn is_of(&self, path: impl AsRef<Path>) -> bool {
        path.as_ref().metadata().is_ok_and(|now| state_of(&now) == state_of(&self.metadata))
    }

    /// Whether the file has not been written since, under whichever name it has now.
    pub fn is_current(&self) -> bool {
        let contents = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
        self.file.metadata().is_ok_and(|now| contents(&now) == contents(&self.metadata))
    }
}

/// A note is the digest and then its own hash.
fn noted_hash(file: &File, metadata: &Metadata, notes: &Path) -> io::Result<Key> {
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
    let Key(digest) = hash(file, metadata.len())?;
    if has_settled && metadata.nlink() > 0 {
        // Without the note, the next process only reads the file again.
        let contents = [digest, Sha256::digest(digest).into()].concat();
        let _ = fs::create_dir_all(notes).and_then(|()| fs::write(note, contents));
    }
    Ok(Key(digest))
}

fn note_name(file: &File, metadata: &Metadata) -> io::Result<String> {
    let (mut hasher, len) = (Sha256::new_with_prefix(state_of(metadata)), metadata.len());
    let mut page = [0; PAGE_BYTES as usize];
    for start in (0..len).step_by((len / SAMPLED_PAGES).max(PAGE_BYTES) as usize) {
        let page = &mut page[..PAGE_BYTES.min(len - start) as usize];
        file.read_exact_at(page, start)?;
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
fn hash(file: &File, len: u64) -> io::Result<Key> {
    let starts: Vec<_> = (0..len).step_by(PIECE_BYTES as usize).collect();
    let hash_pieces = |starts: &[u64]| {
        let (mut digests, mut piece) = (Vec::new(), Vec::new());
        for &start in starts {
            piece.resize(PIECE_BYTES.min(len - start) as usize, 0);
            file.read_exact_at(&mut piece, start)?;
            // The page cache is outside every budget.
            let _ = fadvise(file, start, PIECE_BYTES.try_into().ok(), Advice::DontNeed);
            digests.extend(Sha256::digest(&piece));
        }
        io::Result::Ok(digests)
    };
    let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_THREADS);
    thread::scope(|scope| {
        let shares = starts.chunks(starts.len().div_ceil(threads).max(1));
        let spawn = |share| thread::Builder::new().spawn_scoped(scope, move || hash_pieces(share));
        let mut whole = Sha256::new();
        for thread in shares.map(spawn).collect::<io::Result<Vec<_>>>()? {
            whole.update(thread.join().expect("hashing does not panic")?);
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
            File::open(folder.path().join(name)).unwrap()
        });
        // Both have the same inode and times, as in two images of a read-only file system.
        let metadata = one.metadata().unwrap();
        let noted = |file| noted_hash(file, &metadata, folder.path()).unwrap();
        let note = folder.path().join(note_name(&one, &metadata).unwrap());
        fs::write(&note, [[1u8; 32], Sha256::digest([1u8; 32]).into()].concat()).unwrap();
        assert_eq!([noted(&one), noted(&other)], [Key([1; 32]), hash(&other, 3).unwrap()]);
        fs::write(&note, [0; 64]).unwrap();
        assert_eq!(noted(&one), hash(&one, 3).unwrap());
    }

    #[test]
    fn it_tells_a_replaced_file_from_a_written_one() {
        let folder = tempfile::tempdir().unwrap();
        let [path, moved] = ["weights", "moved"].map(|name| folder.path().join(name));
        fs::write(&path, "one").unwrap();
        let digest = FileDigest::of(&path, None).unwrap();
        assert!(digest.is_of(&path) && digest.is_current());
        fs::rename(&path, &moved).unwrap();
        fs::write(&path, "two").unwrap();
        assert!(!digest.is_of(&path) && digest.is_current());
        fs::write(&moved, "three").unwrap();
        assert!(!digest.is_current());
    }
}
