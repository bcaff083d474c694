//! From an address in the program's mapping of a model to its place in the files.

use std::iter::zip;
use std::ops::Range;

use offramp_transfer::{DiskStore, SourceFile};

/// The mapped files. Their bytes are numbered as in one store over all of them.
#[derive(Debug, Default)]
pub(crate) struct Files {
    /// In the order of their addresses.
    mappings: Vec<Mapping>,
}

#[derive(Debug)]
struct Mapping {
    address: usize,
    /// Where the file starts in the store.
    base: u64,
    file: SourceFile,
}

impl Files {
    pub(crate) fn add(&mut self, address: usize, file: SourceFile) {
        self.mappings.push(Mapping { address, base: 0, file });
        self.number();
    }

    pub(crate) fn remove(&mut self, address: usize) {
        self.mappings.retain(|mapping| mapping.address != address);
        self.number();
    }

    fn number(&mut self) {
        self.mappings.sort_by_key(|mapping| mapping.address);
        let starts = DiskStore::starts_of(self.sources());
        zip(&mut self.mappings, starts).for_each(|(mapping, start)| mapping.base = start);
    }

    /// The range in the store of the `len` bytes at `address`, if they are all in one file.
    #[inline]
    pub(crate) fn locate(&self, address: usize, len: usize) -> Option<Range<u64>> {
        let below = self.mappings.partition_point(|mapping| mapping.address <= address);
        let mapping = self.mappings[..below].last()?;
        let start = (address - mapping.address) as u64;
        let end = start.checked_add(len as u64).filter(|&end| end <= mapping.file.len_bytes())?;
        Some(mapping.base + start..mapping.base + end)
    }

    /// The address at which the file with this byte of the store is mapped.
    pub(crate) fn mapping_of(&self, offset: u64) -> usize {
        self.mappings[self.mappings.partition_point(|mapping| mapping.base <= offset) - 1].address
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = &SourceFile> {
        self.mappings.iter().map(|mapping| &mapping.file)
    }
}
