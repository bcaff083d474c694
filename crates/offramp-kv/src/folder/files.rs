//! One cache's pair of files, which it has to itself.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufReader, IoSlice, IoSliceMut, Read};
use std::num::NonZeroU64;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use offramp_transfer::ALIGNMENT;
use rustix::fs::{self, Advice, OFlags};
use rustix::io::retry_on_intr;

use super::format::{self, HEADER_BYTES, RECORD_BYTES, Record, STAMP_OFFSET};

#[derive(Debug)]
pub(super) struct Files {
    /// Locked for as long as the process lives or this does.
    index: File,
    blocks: File,
    pub(super) path: PathBuf,
    block_bytes: u64,
    is_direct: bool,
}

impl Files {
    /// Opens or makes the first pair in `folder` that no one else has open.
    pub(super) fn open(folder: &Path, block_bytes: u64) -> io::Result<Self> {
        // Blocks reveal prompts.
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600);
        let mut number = 0;
        loop {
            let path = folder.join(format::name(block_bytes, number)).with_extension("blocks");
            let index = options.open(path.with_extension("index"))?;
            match index.try_lock() {
                Ok(()) => {
                    let blocks = options.open(&path)?;
                    let is_direct = block_bytes.is_multiple_of(ALIGNMENT) && make_direct(&blocks)?;
                    return Ok(Self { index, blocks, path, block_bytes, is_direct });
                }
                Err(TryLockError::WouldBlock) => number += 1,
                Err(TryLockError::Error(cause)) => return Err(cause),
            }
        }
    }

    /// How many slots the index has records for.
    pub(super) fn stored_slots(&self) -> io::Result<u64> {
        Ok(self.index.metadata()?.len().saturating_sub(HEADER_BYTES as u64) / RECORD_BYTES as u64)
    }

    /// The records of the first `slots`, after giving up the disk space of any others.
    pub(super) fn load(&self, slots: u32) -> io::Result<Vec<Option<Record>>> {
        let (mut reader, mut header) = (BufReader::new(&self.index), Vec::new());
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
        let _ = self.index.unlock();
    }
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
