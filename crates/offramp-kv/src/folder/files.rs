//! One cache's pair of files, which it has to itself.

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufReader, IoSlice, IoSliceMut, Read, Seek};
use std::num::NonZeroU64;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use offramp_transfer::ALIGNMENT;
use rustix::fs::{self, Advice, OFlags};
use rustix::io::retry_on_intr;

use super::format::{self, HEADER_BYTES, RECORD_BYTES, Record, STAMP_OFFSET};

/// Blocks are copied from one pair to another in pieces of this size.
const COPY_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Files {
    /// Locked for as long as the process lives or this does.
    index: File,
    blocks: File,
    pub(super) path: PathBuf,
    pub(super) block_bytes: u64,
    is_direct: bool,
}

impl Files {
    /// Opens or makes the first pair in `folder` that no one else has open.
    pub(super) fn open(folder: &Path, block_bytes: u64) -> io::Result<Self> {
        // Blocks reveal prompts.
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut number = 0;
        loop {
            match Self::try_open(folder, block_bytes, number)? {
                Some(files) => return Ok(files),
                None => number += 1,
            }
        }
    }

    /// Opens every pair in `folder` that it can, and that no one else has open.
    pub(super) fn open_idle(folder: &Path, block_bytes: u64) -> Vec<Self> {
        let open = |number| Self::try_open(folder, block_bytes, number).ok()?;
        numbers(folder, block_bytes).into_iter().filter_map(open).collect()
    }

    /// `None` if someone else has it.
    fn try_open(folder: &Path, block_bytes: u64, number: usize) -> io::Result<Option<Self>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600);
        let path = folder.join(format::name(block_bytes, number)).with_extension("blocks");
        let index = options.open(path.with_extension("index"))?;
        match index.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(cause)) => return Err(cause),
        }
        // Whoever had the lock may have deleted it meanwhile, and the name may be another file's.
        let at_name = path.with_extension("index").metadata().map(|it| it.ino());
        if at_name.ok() != Some(index.metadata()?.ino()) {
            return Ok(None);
        }
        let blocks = options.open(&path)?;
        let is_direct = block_bytes.is_multiple_of(ALIGNMENT) && make_direct(&blocks)?;
        Ok(Some(Self { index, blocks, path, block_bytes, is_direct }))
    }

    /// The index goes last, since its lock guards both names.
    pub(super) fn delete(self) -> io::Result<()> {
        std::fs::remove_file(&self.path)?;
        std::fs::remove_file(self.path.with_extension("index"))
    }

    /// Lets others open the pair, which must not be used afterwards.
    pub(super) fn unlock(&self) {
        let _ = self.index.unlock();
    }

    /// How many slots the index has records for.
    pub(super) fn stored_slots(&self) -> io::Result<u64> {
        Ok(self.index.metadata()?.len().saturating_sub(HEADER_BYTES as u64) / RECORD_BYTES as u64)
    }

    /// The records of the first `slots`, after giving up the disk space of any others.
    pub(super) fn load(&self, slots: u32) -> io::Result<Vec<Option<Record>>> {
        let (mut reader, mut header) = (BufReader::new(&self.index), Vec::new());
        reader.rewind()?;
        reader.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut header)?;
        let mut records = Vec::new();
        if header == format::header(self.block_bytes) {
            let mut record = [0; RECORD_BYTES];
            for _ in 0..self.stored_slots()?.min(slots.into()) {
                reader.read_exact(&mut record)?;
                records.push(Record::decode(&record));
            }
        } else {
            self.index.write_all_at(&format::header(self.block_bytes), 0)?;
        }
        self.index.set_len(format::record_offset(records.len() as u32))?;
        let max_bytes = records.len() as u64 * self.block_bytes;
        if self.blocks.metadata()?.len() > max_bytes {
            self.blocks.set_len(max_bytes)?;
        }
        Ok(records)
    }

    /// Fills `targets` from consecutive slots, as far as the file reaches.
    pub(super) fn read(&self, first_slot: u32, targets: &mut [IoSliceMut<'_>]) -> io::Result<()> {
        let offset = u64::from(first_slot) * self.block_bytes;
        let read = retry_on_intr(|| rustix::io::preadv(&self.blocks, targets, offset))?;
        self.leave_page_cache(offset, read);
        Ok(())
    }

    /// Writes `blocks` and their `records` to consecutive slots.
    pub(super) fn write(
        &self,
        first_slot: u32,
        mut blocks: &mut [IoSlice<'_>],
        records: &[Record],
    ) -> io::Result<()> {
        let mut offset = u64::from(first_slot) * self.block_bytes;
        while !blocks.is_empty() {
            let written = retry_on_intr(|| rustix::io::pwritev(&self.blocks, blocks, offset))?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            self.leave_page_cache(offset, written);
            IoSlice::advance_slices(&mut blocks, written);
            offset += written as u64;
        }
        let records: Vec<_> = records.iter().flat_map(Record::encode).collect();
        self.index.write_all_at(&records, format::record_offset(first_slot))
    }

    /// Fills `slot` from a slot of `source`. A block that is damaged there is found out when it is read.
    pub(super) fn copy(
        &self,
        slot: u32,
        (source, from): (&Self, u32),
        record: &Record,
    ) -> io::Result<()> {
        let piece_bytes = COPY_BYTES.min(self.block_bytes as usize);
        let mut buffer = vec![0u8; piece_bytes + ALIGNMENT as usize];
        let start = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT as usize;
        for done in (0..self.block_bytes).step_by(piece_bytes) {
            let piece = &mut buffer[start..][..piece_bytes.min((self.block_bytes - done) as usize)];
            let [from, to] = [from, slot].map(|slot| u64::from(slot) * self.block_bytes + done);
            retry_on_intr(|| rustix::io::pread(&source.blocks, &mut *piece, from))?;
            self.blocks.write_all_at(piece, to)?;
            self.leave_page_cache(to, piece.len());
        }
        self.index.write_all_at(&record.encode(), format::record_offset(slot))
    }

    pub(super) fn erase(&self, slot: u32) -> io::Result<()> {
        self.index.write_all_at(&[0; RECORD_BYTES], format::record_offset(slot))
    }

    pub(super) fn stamp(&self, slot: u32, stamp: u64) -> io::Result<()> {
        let offset = format::record_offset(slot) + STAMP_OFFSET as u64;
        self.index.write_all_at(&stamp.to_le_bytes(), offset)
    }

    /// The page cache is outside every budget.
    fn leave_page_cache(&self, offset: u64, len: usize) {
        if let Some(len) = NonZeroU64::new(len as u64).filter(|_| !self.is_direct) {
            let _ = fs::fadvise(&self.blocks, offset, Some(len), Advice::DontNeed);
        }
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        // Closing would not be enough while a forked child still has the descriptor.
        self.unlock();
    }
}

/// The numbers of the pairs in `folder` of this version and block size, whole or not.
pub(super) fn numbers(folder: &Path, block_bytes: u64) -> BTreeSet<usize> {
    let number = |name: &str| {
        let stem = name.strip_suffix(".blocks").or(name.strip_suffix(".index"))?;
        let number = stem.rsplit('-').next()?.parse().ok()?;
        (stem == format::name(block_bytes, number)).then_some(number)
    };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter_map(|entry| number(entry.file_name().to_str()?)).collect()
}

/// Turns direct I/O on if it works. Some file systems take the flag and refuse the read.
fn make_direct(file: &File) -> io::Result<bool> {
    #[repr(align(4096))]
    struct Page([u8; ALIGNMENT as usize]);

    let flags = fs::fcntl_getfl(file)?;
    let works = fs::fcntl_setfl(file, flags | OFlags::DIRECT).is_ok()
        && file.read_at(&mut Page([0; _]).0, 0).is_ok();
    if !works {
        fs::fcntl_setfl(file, flags)?;
    }
    Ok(works)
}
