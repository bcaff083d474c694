use std::fmt::{self, Debug};
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{self, Advice, OFlags};

use super::IoMode;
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
    pub(super) file: File,
    pub(super) label: String,
    /// Where the file starts in its store.
    pub(super) base: u64,
    pub(super) len: u64,
    pub(super) direct: bool,
    pub(super) interceptor: Option<Interceptor>,
}

impl DiskStore {
    /// The files at `paths`, never written or copied, one after another in the store.
    ///
    /// Each starts at a multiple of [`ALIGNMENT`], and zeros follow it up to the next.
    pub fn read_only(paths: &[impl AsRef<Path>], mode: IoMode) -> Result<Self, Error> {
        let mut store =
            Self { files: Vec::new(), capacity: 0, writable: false, mode, refusal: None };
        for path in paths {
            let label = path.as_ref().display().to_string();
            let file = File::open(path).map_err(|cause| Error::io(&label, cause))?;
            let len = file.metadata().map_err(|cause| Error::io(&label, cause))?.len();
            store.add(file, label, len);
        }
        Ok(store)
    }

    /// A sparse file of up to `capacity_bytes` in `folder`.
    ///
    /// It has no name, so no other store can meet it, and the kernel frees it however the process
    /// ends. A full disk shows as a failed write.
    pub fn spill(
        folder: impl AsRef<Path>,
        capacity_bytes: u64,
        mode: IoMode,
    ) -> Result<Self, Error> {
        let label = format!("the spill file in {}", folder.as_ref().display());
        let file = tempfile::tempfile_in(folder).map_err(|cause| Error::io(&label, cause))?;
        let mut store =
            Self { files: Vec::new(), capacity: 0, writable: true, mode, refusal: None };
        store.add(file, label, capacity_bytes.min(i64::MAX as u64) / ALIGNMENT * ALIGNMENT);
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

    /// Where each file starts in the store.
    pub(crate) fn bases(&self) -> impl Iterator<Item = u64> {
        self.files.iter().map(|file| file.base)
    }

    pub(super) fn file_at(&self, offset: u64) -> Option<&Arc<OpenFile>> {
        self.files[..self.files.partition_point(|file| file.base <= offset)].last()
    }

    fn add(&mut self, file: File, label: String, len: u64) {
        if self.mode != IoMode::Buffered
            && let Err(cause) = make_direct(&file)
        {
            self.mode = IoMode::Buffered;
            self.refusal = Some(Error::io("O_DIRECT refused", cause).to_string());
        }
        let direct = self.mode != IoMode::Buffered;
        if !direct {
            // Read-ahead would hold pages outside every budget.
            let _ = fs::fadvise(&file, 0, None, Advice::Random);
        }
        let base = self.capacity;
        self.capacity += len.next_multiple_of(ALIGNMENT);
        self.files.push(Arc::new(OpenFile { file, label, base, len, direct, interceptor: None }));
    }
}

/// Turns direct I/O on and tries it, since some file systems take the flag and refuse the read.
fn make_direct(file: &File) -> io::Result<()> {
    #[repr(align(4096))]
    struct Page([u8; ALIGNMENT as usize]);

    let flags = fs::fcntl_getfl(file)?;
    fs::fcntl_setfl(file, flags | OFlags::DIRECT)?;
    let mut page = Page([0; _]);
    if let Err(cause) = rustix::io::preadv(file, &mut [IoSliceMut::new(&mut page.0)], 0) {
        fs::fcntl_setfl(file, flags)?;
        return Err(cause.into());
    }
    Ok(())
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
}

impl Debug for OpenFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}
