//! The tier that outlives the process.

mod files;
mod format;
mod merge;
mod recovery;

use std::fmt::{self, Debug};
use std::io::{IoSlice, IoSliceMut};
use std::iter::zip;
use std::mem;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use files::Files;
use format::{NO_PARENT, Record};
use offramp_plan::Policy;
use offramp_transfer::Key;
use parking_lot::Mutex;

use crate::backing::{BackingTier, Chain};
use crate::index::{Admission, Index, MAX_BLOCKS, Path};
use crate::warnings::Warnings;
use crate::{Error, ErrorKind};

pub(crate) struct Folder {
    path: PathBuf,
    capacity: u32,
    files: Files,
    contents: Mutex<Contents>,
    warnings: Warnings,
}

struct Contents {
    index: Index<Entry>,
    /// The unused slots below `slots`, the lowest last.
    gaps: Vec<u32>,
    slots: u32,
    stamp: u64,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    slot: u32,
    /// `None` until it is written, and once it proves damaged. It stays in the tree meanwhile, so
    /// its children are of use again as soon as it is rewritten.
    checksum: Option<u64>,
}

#[derive(Debug)]
struct FolderChain {
    folder: Arc<Folder>,
    keys: Arc<[Key]>,
    path: Path,
    stamp: u64,
}

impl Folder {
    pub(crate) fn open(
        path: &std::path::Path,
        block_bytes: u64,
        capacity_bytes: u64,
        policy: Box<dyn Policy>,
        warnings: Warnings,
    ) -> Result<Self, Error> {
        let capacity = (capacity_bytes / block_bytes).min(MAX_BLOCKS as u64) as u32;
        if capacity == 0 {
            let message = format!(
                "a KV folder of {capacity_bytes} bytes cannot hold a block of {block_bytes}"
            );
            return Err(Error::new(ErrorKind::InvalidRequest, message));
        }
        let failure = |cause| {
            let message = format!("cannot keep KV blocks in {}: {cause}", path.display());
            Error::new(ErrorKind::Io, message)
        };
        let path = std::path::absolute(path).map_err(failure)?;
        let idle = Files::open_idle(&path, block_bytes);
        let files = match merge::into_one(idle, capacity, &warnings) {
            Some(files) => files,
            None => Files::open(&path, block_bytes).map_err(failure)?,
        };
        let records = files.load(capacity).map_err(failure)?;
        let contents = recovery::rebuild(&records, Index::new(capacity as usize, policy));
        // Such a record could come back in place of its block's next copy.
        for &slot in contents.gaps.iter().filter(|&&slot| records[slot as usize].is_some()) {
            files.erase(slot).map_err(failure)?;
        }
        Ok(Self { path, capacity, files, contents: contents.into(), warnings })
    }

    pub(crate) fn len(&self) -> usize {
        self.contents.lock().index.len()
    }

    pub(crate) fn lookup(&self, keys: &[Key]) -> usize {
        self.contents.lock().index.peek(keys).take_while(|entry| entry.checksum.is_some()).count()
    }

    fn warn(&self, cause: impl fmt::Display) {
        let path = self.files.path.display();
        self.warnings.failed(format_args!("{path}: {cause}; such KV blocks count as misses"));
    }
}

impl Drop for Folder {
    /// The last of several caches to close leaves one pair of files.
    fn drop(&mut self) {
        self.files.unlock();
        let block_bytes = self.files.block_bytes;
        if files::numbers(&self.path, block_bytes).len() > 1 {
            let idle = Files::open_idle(&self.path, block_bytes);
            // A larger cache's pair is not this one's to cut down.
            let fits = |files: &Files| {
                files.stored_slots().is_ok_and(|slots| slots <= self.capacity.into())
            };
            merge::into_one(idle.into_iter().filter(fits).collect(), self.capacity, &self.warnings);
        }
    }
}

impl Contents {
    /// The slot for the block at `position`, if the policy wants it.
    fn place(&mut self, path: &Path, position: usize) -> Option<u32> {
        if let Some(entry) = self.index.get_mut(path, position) {
            return Some(entry.slot);
        }
        let slot = match self.index.admit(path, position, Entry { slot: 0, checksum: None }) {
            Admission::Refused => return None,
            Admission::Kept { evicted: Some(evicted) } => evicted.slot,
            Admission::Kept { evicted: None } => self.gaps.pop().unwrap_or_else(|| {
                self.slots += 1;
                self.slots - 1
            }),
        };
        self.index.get_mut(path, position)?.slot = slot;
        Some(slot)
    }
}

impl BackingTier for Folder {
    fn open(self: Arc<Self>, keys: &Arc<[Key]>) -> Arc<dyn Chain> {
        let mut contents = self.contents.lock();
        contents.stamp = contents.stamp.wrapping_add(1);
        let (path, stamp) = (contents.index.request(keys), contents.stamp);
        drop(contents);
        Arc::new(FolderChain { folder: self, keys: keys.clone(), path, stamp })
    }
}

impl FolderChain {
    fn entries(&self, blocks: Range<usize>) -> Vec<Option<(u32, u64)>> {
        let index = &mut self.folder.contents.lock().index;
        let readable = |position| {
            index
                .get_mut(&self.path, position)
                .and_then(|entry| Some((entry.slot, entry.checksum?)))
        };
        blocks.map(readable).collect()
    }

    fn set_checksum(&self, position: usize, checksum: u64) {
        if let Some(entry) = self.folder.contents.lock().index.get_mut(&self.path, position) {
            entry.checksum = Some(checksum);
        }
    }

    /// Makes a block unreadable if its checksum `is_wrong`, and says whether it did.
    fn withdraw(&self, position: usize, is_wrong: impl FnOnce(&mut u64) -> bool) -> bool {
        let index = &mut self.folder.contents.lock().index;
        index.get_mut(&self.path, position).and_then(|it| it.checksum.take_if(is_wrong)).is_some()
    }
}

impl Chain for FolderChain {
    fn holds(&self, blocks: Range<usize>) -> Vec<bool> {
        self.entries(blocks).iter().map(Option::is_some).collect()
    }

    fn read(&self, start: usize, mut targets: Vec<&mut [u8]>) -> usize {
        let entries = self.entries(start..start + targets.len());
        let entries: Vec<_> = entries.into_iter().map_while(|entry| entry).collect();
        let mut by_slot: Vec<_> = zip(entries.iter().map(|entry| entry.0), &mut targets).collect();
        by_slot.sort_unstable_by_key(|(slot, _)| *slot);
        for run in by_slot.chunk_by_mut(|(slot, _), (next, _)| slot + 1 == *next) {
            let first_slot = run[0].0;
            let mut run: Vec<_> =
                run.iter_mut().map(|(_, target)| IoSliceMut::new(target)).collect();
            if let Err(cause) = self.folder.files.read(first_slot, &mut run) {
                self.folder.warn(cause);
            }
        }
        let mut intact = entries.len();
        for (offset, (target, (_, checksum))) in zip(targets, entries).enumerate() {
            if format::checksum(&self.keys[start + offset], target) != checksum {
                // If its checksum has changed, it was being rewritten.
                if self.withdraw(start + offset, |current| *current == checksum) {
                    self.folder.warn("a block is damaged");
                }
                intact = intact.min(offset);
            }
        }
        intact
    }

    fn write(&self, blocks: &[(usize, &[u8])]) {
        let mut contents = self.folder.contents.lock();
        let place =
            |&(position, bytes)| Some((contents.place(&self.path, position)?, position, bytes));
        let mut by_slot: Vec<(u32, usize, &[u8])> = blocks.iter().map_while(place).collect();
        drop(contents);
        by_slot.sort_unstable_by_key(|(slot, ..)| *slot);
        for run in by_slot.chunk_by(|(slot, ..), (next, ..)| slot + 1 == *next) {
            let record = |&(_, position, bytes): &(u32, usize, &[u8])| Record {
                key: self.keys[position],
                parent: position.checked_sub(1).map_or(NO_PARENT, |before| self.keys[before]),
                checksum: format::checksum(&self.keys[position], bytes),
                stamp: self.stamp,
            };
            let records: Vec<_> = run.iter().map(record).collect();
            for (&(_, position, _), record) in zip(run, &records) {
                self.withdraw(position, |current| *current != record.checksum);
            }
            let mut bytes: Vec<_> = run.iter().map(|(.., bytes)| IoSlice::new(bytes)).collect();
            if let Err(cause) = self.folder.files.write(run[0].0, &mut bytes, &records) {
                return self.folder.warn(cause);
            }
            self.folder.warnings.worked();
            for (&(_, position, _), record) in zip(run, records) {
                self.set_checksum(position, record.checksum);
            }
        }
    }
}

impl Drop for FolderChain {
    fn drop(&mut self) {
        let deepest = self.folder.contents.lock().index.held(&self.path).last().copied();
        if let Some(entry) = deepest {
            // It only orders eviction after a restart.
            let _ = self.folder.files.stamp(entry.slot, self.stamp);
        }
        self.folder.contents.lock().index.release(mem::take(&mut self.path));
    }
}

impl Debug for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Folder({})", self.files.path.display())
    }
}
