use std::fmt::{self, Debug};
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::{io, mem};

use super::direct::Route;
use super::source::Descriptor;
use super::{IoMode, SourceFile};
use crate::{ALIGNMENT, Error, Store, StoreKind};

/// Sees the length of each system call first, and may shorten or fail it.
pub(super) type Interceptor = Arc<dyn Fn(u64) -> io::Result<u64> + Send + Sync>;

/// Files as a store: existing ones read in place, or one nameless spill file.
#[derive(Debug)]
pub struct DiskStore {
    files: Vec<Arc<OpenFile>>,
    capacity: u64,
    writable: bool,
    pub(super) mode: IoMode,
    pub(super) refusal: Option<String>,
}

pub(super) struct OpenFile {
    descriptor: Arc<Descriptor>,
    /// `None` for a spill file.
    pub(super) source: Option<SourceFile>,
    pub(super) label: String,
    /// Where the file starts in its store.
    pub(super) base: u64,
    pub(super) len: u64,
    pub(super) interceptor: Option<Interceptor>,
}

fn room_for(file_bytes: u64) -> u64 {
    file_bytes.next_multiple_of(ALIGNMENT)
}

impl DiskStore {
    /// The files at `paths`, never written or copied, one after another in the store.
    ///
    /// Each starts at a multiple of [`ALIGNMENT`], and zeros follow it up to the next.
    /// Once one has been [written to](SourceFile::check), every read of it fails.
    pub fn read_only(paths: &[impl AsRef<Path>], mode: IoMode) -> Result<Self, Error> {
        let files = paths.iter().map(|path| SourceFile::open(path, mode));
        Self::over(&files.collect::<Result<Vec<_>, _>>()?, mode)
    }

    /// As [`read_only`](Self::read_only), over files that are open already.
    pub fn over<'a>(
        files: impl IntoIterator<Item = &'a SourceFile>,
        mode: IoMode,
    ) -> Result<Self, Error> {
        let mut store =
            Self { files: Vec::new(), capacity: 0, writable: false, mode, refusal: None };
        for file in files {
            let (label, len, file) =
                (file.path().display().to_string(), file.len_bytes(), file.in_mode(mode)?);
            store.add(file.descriptor.clone(), Some(file), label, len);
        }
        Ok(store)
    }

    /// Where each of `files` starts in a store [`over`](Self::over) them.
    pub fn starts_of<'a>(files: impl IntoIterator<Item = &'a SourceFile>) -> Vec<u64> {
        let starts = files
            .into_iter()
            .scan(0, |next, file| Some(mem::replace(next, *next + room_for(file.len_bytes()))));
        starts.collect()
    }

    /// A sparse file of up to `capacity_bytes` in `folder`.
    ///
    /// It has no name, so no other store can meet it, and the kernel frees it however the process
    /// ends. A full disk, or the limit of `ulimit -f`, shows as a failed write.
    pub fn spill(
        folder: impl AsRef<Path>,
        capacity_bytes: u64,
        mode: IoMode,
    ) -> Result<Self, Error> {
        let label = format!("the spill file in {}", folder.as_ref().display());
        let file = tempfile::tempfile_in(folder).map_err(|cause| Error::io(&label, cause))?;
        let mut store =
            Self { files: Vec::new(), capacity: 0, writable: true, mode, refusal: None };
        let len = capacity_bytes.min(i64::MAX as u64) / ALIGNMENT * ALIGNMENT;
        store.add(Descriptor::new(file, mode), None, label, len);
        Ok(store)
    }

    /// Passes the length of each read or write to `intercept`, which returns how many bytes the
    /// kernel is asked for, a multiple of [`ALIGNMENT`], or the error to report in its place.
    #[cfg(feature = "testing")]
    pub fn intercepting(
        mut self,
        intercept: impl Fn(u64) -> io::Result<u64> + Send + Sync + 'static,
    ) -> Self {
        let intercept: Interceptor = Arc::new(intercept);
        for file in self.files.iter_mut().filter_map(Arc::get_mut) {
            file.interceptor = Some(intercept.clone());
        }
        self
    }

    pub(super) fn file_at(&self, offset: u64) -> Option<&Arc<OpenFile>> {
        self.files[..self.files.partition_point(|file| file.base <= offset)].last()
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = &SourceFile> {
        self.files.iter().flat_map(|file| &file.source)
    }

    fn add(
        &mut self,
        descriptor: Arc<Descriptor>,
        source: Option<SourceFile>,
        label: String,
        len: u64,
    ) {
        if let Route::Buffered(refusal) = &descriptor.route {
            (self.mode, self.refusal) = (IoMode::Buffered, refusal.clone());
        }
        let base = self.capacity;
        self.capacity += room_for(len);
        self.files.push(Arc::new(OpenFile {
            descriptor,
            source,
            label,
            base,
            len,
            interceptor: None,
        }));
    }
}

impl Store for DiskStore {
    fn name(&self) -> &str {
        if self.writable { "spill" } else { "checkpoint" }
    }

    fn kind(&self) -> StoreKind {
        StoreKind::Disk
    }

    fn capacity_bytes(&self) -> u64 {
        self.capacity
    }

    fn is_writable(&self) -> bool {
        self.writable
    }

    fn check(&self) -> Result<(), Error> {
        self.sources().try_for_each(SourceFile::check)
    }
}

impl OpenFile {
    pub(super) fn file(&self) -> &File {
        &self.descriptor.file
    }

    pub(super) fn is_direct(&self) -> bool {
        self.descriptor.route.is_direct()
    }
}

impl Debug for OpenFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}
