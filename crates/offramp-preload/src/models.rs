//! The models that the program loads: which are offloaded, and where their files are mapped.

use std::ffi::{CStr, c_void};
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use offramp::transfer::SourceFile;
use parking_lot::Mutex;

use crate::addresses;
use crate::headers::Header;
use crate::settings::settings;

/// It may be taken while the engine's lock is held, and not the other way round.
pub(crate) static MODELS: Mutex<Models> =
    Mutex::new(Models { loading: Vec::new(), verdict: None, mappings: Vec::new() });

#[derive(Debug)]
pub(crate) struct Models {
    /// The files of the model whose header was read last.
    loading: Vec<Part>,
    /// Once it has been asked for, so that one load gets one answer.
    verdict: Option<Verdict>,
    mappings: Vec<Mapping>,
}

#[derive(Debug)]
struct Part {
    path: PathBuf,
    inode: (u64, u64),
    header: Header,
    is_mapped: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Offload,
    /// llama.cpp is faster on its own, since it may repack the weights. With the reason.
    StepAside(String),
}

/// An offloaded file. All of its addresses stay reserved until the program has given up the last of
/// them, so that no other memory can be taken for its weights.
#[derive(Debug)]
pub(crate) struct Mapping {
    pub(crate) addresses: Range<usize>,
    /// What the program has not unmapped.
    kept: Vec<Range<usize>>,
    pub(crate) file: SourceFile,
    /// For advice to the page cache.
    descriptor: File,
    tensor_bytes: u64,
    is_sealed: bool,
}

fn inode(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

fn whole_pages(address: usize, len: usize) -> Range<usize> {
    let page = offramp::mr::page_bytes() as usize;
    address / page * page..address.saturating_add(len).saturating_add(page - 1) / page * page
}

impl Models {
    pub(crate) fn add_header(&mut self, path: &Path, file: &Metadata, header: Header) {
        if !header.is_a_later_part {
            self.loading.clear();
        }
        self.loading.retain(|part| part.inode != inode(file));
        self.loading.push(Part { path: path.into(), inode: inode(file), header, is_mapped: false });
        self.verdict = None;
    }

    /// What becomes of the model that is being loaded.
    pub(crate) fn verdict(&mut self) -> Verdict {
        let bytes: u64 = self.loading.iter().map(|part| part.header.tensor_bytes).sum();
        let decide = || {
            let free = offramp::default_memory_bytes().filter(|&share| bytes <= share);
            match free.filter(|_| !settings().asks_for_offloading() && self.mappings.is_empty()) {
                Some(free) => Verdict::StepAside(format!(
                    "the model's {} fit in the default share of the free memory ({}), so llama.cpp keeps them itself; --memory or --budget offloads them",
                    ByteSize(bytes),
                    ByteSize(free)
                )),
                None => Verdict::Offload,
            }
        };
        self.verdict.get_or_insert_with(decide).clone()
    }

    /// If `file` is a part of the model that is being loaded, its path and its tensors' bytes. Only
    /// its first mapping is llama.cpp's.
    pub(crate) fn take_part(&mut self, file: &Metadata) -> Option<(PathBuf, u64)> {
        let part =
            self.loading.iter_mut().find(|part| part.inode == inode(file) && !part.is_mapped)?;
        part.is_mapped = true;
        Some((part.path.clone(), part.header.tensor_bytes))
    }

    /// The file of the model being loaded that has a tensor of this name.
    pub(crate) fn file_with(&self, tensor: &CStr) -> Option<&Path> {
        let part = self.loading.iter().find(|part| part.header.tensor_names.contains(tensor))?;
        Some(&part.path)
    }

    /// Takes over the program's mapping of `descriptor`, which is the file at `path`.
    pub(crate) fn add_mapping(
        &mut self,
        (address, len): (usize, usize),
        (path, descriptor): (&Path, &File),
        tensor_bytes: u64,
    ) -> Result<SourceFile> {
        let file = SourceFile::open(path, settings().io_mode)?;
        let is_the_same = inode(&file.metadata()?) == inode(&descriptor.metadata()?)
            && file.len_bytes() == len as u64;
        ensure!(is_the_same, "{} changed while it was being loaded: load it again", path.display());
        let (addresses, descriptor) = (whole_pages(address, len), descriptor.try_clone()?);
        ensure!(
            addresses::add(&addresses),
            "more than {} model files are mapped",
            addresses::MAX_MAPPINGS
        );
        let kept = vec![addresses.clone()];
        self.mappings.push(Mapping {
            addresses,
            kept,
            file: file.clone(),
            descriptor,
            tensor_bytes,
            is_sealed: false,
        });
        Ok(file)
    }

    pub(crate) fn mapping_at(&mut self, address: usize) -> Option<&mut Mapping> {
        self.mappings.iter_mut().find(|mapping| mapping.addresses.contains(&address))
    }

    /// Gives up a part of a mapping, and returns its addresses if that was the last.
    /// They are then the caller's to unmap.
    pub(crate) fn give_up(&mut self, address: usize, len: usize) -> Option<Range<usize>> {
        let mapping = self.mapping_at(address)?;
        addresses::subtract(&mut mapping.kept, &whole_pages(address, len));
        mapping.drop_pages(address, len);
        let ended = self.mappings.extract_if(.., |mapping| mapping.kept.is_empty()).next()?;
        addresses::remove(&ended.addresses);
        Some(ended.addresses)
    }

    /// Frees whatever has been read through the mappings, by a way that no hook has seen.
    pub(crate) fn drop_touched_pages(&self) {
        self.mappings.iter().for_each(|mapping| mapping.unmap_pages(&mapping.addresses));
    }

    pub(crate) fn weight_bytes(&self) -> u64 {
        self.mappings.iter().map(|mapping| mapping.tensor_bytes).sum()
    }
}

impl Mapping {
    /// Takes some pages out of the process and of the page cache. They can be read again.
    pub(crate) fn drop_pages(&self, address: usize, len: usize) {
        let pages = whole_pages(address, len.min(self.addresses.end - address));
        self.unmap_pages(&pages);
        let offset = (pages.start - self.addresses.start) as i64;
        // SAFETY: it takes only numbers.
        unsafe {
            libc::posix_fadvise(
                self.descriptor.as_raw_fd(),
                offset,
                pages.len() as i64,
                libc::POSIX_FADV_DONTNEED,
            )
        };
    }

    fn unmap_pages(&self, pages: &Range<usize>) {
        // SAFETY: they are of a file that is mapped for reading, so their contents stay.
        unsafe { libc::madvise(pages.start as *mut c_void, pages.len(), libc::MADV_DONTNEED) };
    }

    /// Makes every later read through the mapping end the program.
    pub(crate) fn seal(&mut self) {
        if !std::mem::replace(&mut self.is_sealed, true) {
            // SAFETY: no Rust reference points into the mapping, and the user has asked for the fault.
            unsafe {
                libc::mprotect(
                    self.addresses.start as *mut c_void,
                    self.addresses.len(),
                    libc::PROT_NONE,
                )
            };
        }
    }
}
