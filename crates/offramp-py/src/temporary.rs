//! Memory that is backed by a nameless file, so that the kernel can take it back.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dlpark::ffi::DLDevice;
use dlpark::legacy::Dlpack;
use memmap2::MmapMut;
use pyo3::prelude::*;
use rustix::fs::{FallocateFlags, fallocate};

use crate::capsule::capsule;
use crate::error::NoSpaceError;

/// `len` zeros in a file in `folder`, which goes with the capsule.
#[pyfunction]
pub(crate) fn temporary_bytes(py: Python<'_>, folder: PathBuf, len: u64) -> PyResult<Dlpack> {
    let mut mapping = py.detach(|| mapped(&folder, len)).map_err(|cause| {
        let folder = folder.display();
        NoSpaceError::new_err(format!(
            "cannot keep a copy of {len} bytes in {folder} ({cause}): free some room, or set TMPDIR"
        ))
    })?;
    let address = mapping.as_mut_ptr().cast();
    // SAFETY: the mapping has `len` bytes, and does not move with its handle.
    unsafe { capsule(Arc::new(mapping), (address, len), DLDevice::CPU) }
}

fn mapped(folder: &Path, len: u64) -> io::Result<MmapMut> {
    let file = tempfile::tempfile_in(folder)?;
    // Without its blocks, a full disk would be a SIGBUS.
    fallocate(&file, FallocateFlags::empty(), 0, len)?;
    // SAFETY: the file has no name and is closed here, so nothing else can change or shorten it.
    unsafe { MmapMut::map_mut(&file) }
}
