//! Turning direct I/O on, where it really bypasses the cache.

use std::fs::File;
use std::io::{self, IoSliceMut};

use rustix::fs::{self, Advice, AtFlags, OFlags, StatxAttributes, StatxFlags};

use crate::{ALIGNMENT, Error};

const TMPFS: u32 = 0x0102_1994;
const ZFS: u32 = 0x2fc1_2fc1;

/// How one descriptor is read and written.
#[derive(Debug)]
pub(super) enum Route {
    Direct,
    /// With the reason, if direct I/O was asked for.
    Buffered(Option<String>),
}

impl Route {
    pub(super) fn choose(file: &File, wants_direct: bool) -> Self {
        let refusal = match wants_direct.then(|| why_cached(file)) {
            None => None,
            Some(Some(reason)) => Some(format!("O_DIRECT ignored: {reason}")),
            Some(None) => match make_direct(file) {
                Ok(()) => return Self::Direct,
                Err(cause) => Some(Error::io("O_DIRECT refused", cause).to_string()),
            },
        };
        // Read-ahead would hold pages outside every budget.
        let _ = fs::fadvise(file, 0, None, Advice::Random);
        Self::Buffered(refusal)
    }

    pub(super) fn is_direct(&self) -> bool {
        matches!(self, Self::Direct)
    }

    pub(super) fn was_asked_direct(&self) -> bool {
        !matches!(self, Self::Buffered(None))
    }
}

pub(super) fn is_on_tmpfs(file: &File) -> bool {
    fs::fstatfs(file).is_ok_and(|file_system| file_system.f_type as u32 == TMPFS)
}

/// Why `file` would go through a cache even if it took the flag.
fn why_cached(file: &File) -> Option<&'static str> {
    let status = fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).ok();
    let is_compressed =
        status.is_some_and(|status| status.stx_attributes.contains(StatxAttributes::COMPRESSED));
    let stated = status.filter(|status| status.stx_mask & StatxFlags::DIOALIGN.bits() != 0);
    let alignment = stated.map(|status| status.stx_dio_offset_align);
    judge(fs::fstatfs(file).ok()?.f_type as u32, alignment, is_compressed)
}

/// `alignment` is what the file system states for direct I/O: zero if it has none for this file.
fn judge(file_system: u32, alignment: Option<u32>, is_compressed: bool) -> Option<&'static str> {
    match (file_system, alignment) {
        (TMPFS, _) => Some("tmpfs is memory"),
        // It states one only where its direct I/O exists and is switched on.
        (ZFS, None) => Some("this ZFS keeps what is read in its own cache"),
        (_, Some(0)) => Some("the file system caches this file all the same"),
        _ => is_compressed.then_some("a compressed file is read through the cache"),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_system_that_caches_is_not_called_direct() {
        const EXT4: u32 = 0xef53;
        for (file_system, alignment, is_compressed, caches) in [
            (EXT4, Some(512), false, false),
            (EXT4, None, false, false),
            (EXT4, Some(0), false, true),
            (EXT4, None, true, true),
            (ZFS, None, false, true),
            (ZFS, Some(4096), false, false),
            (TMPFS, None, false, true),
        ] {
            assert_eq!(judge(file_system, alignment, is_compressed).is_some(), caches);
        }
    }
}
