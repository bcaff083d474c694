use std::io;
use std::ptr::{self, NonNull};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// The size of an ordinary page, which is what slabs are rounded up to.
pub fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

/// Anonymous memory, zeroed and resident.
///
/// Invariant: `start..start + len` is mapped readable and writable, and only this value owns it.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the mapping is plain memory that belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: a shared `Mapping` gives out only an address and a length.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps `len` bytes, a whole number of pages, starting on a huge page.
    ///
    /// A tail shorter than a huge page gets ordinary pages, so nothing is rounded up.
    pub(crate) fn new(len: usize) -> io::Result<Self> {
        let padded = len.checked_add(HUGE_PAGE_BYTES).ok_or(io::ErrorKind::OutOfMemory)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let raw =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), padded, access, MapFlags::PRIVATE) }?;
        let head = raw.addr().next_multiple_of(HUGE_PAGE_BYTES) - raw.addr();
        let start = raw.wrapping_byte_add(head);
        // SAFETY: every range lies inside the mapping made above, which nothing else refers to.
        // A refusal leaves untouched address space mapped or costs speed, and is otherwise harmless.
        unsafe {
            let _ = mm::munmap(raw, head);
            let _ = mm::munmap(start.byte_add(len), HUGE_PAGE_BYTES - head);
            let _ = mm::madvise(start, len, Advice::LinuxHugepage);
            // Copy-on-write after a fork would detach the pages that a device is writing.
            let _ = mm::madvise(start, len, Advice::LinuxDontFork);
        }
        let start = NonNull::new(start.cast::<u8>()).ok_or(io::ErrorKind::OutOfMemory)?;
        for offset in (0..len).step_by(rustix::param::page_size()) {
            // SAFETY: `offset` is inside the writable mapping.
            unsafe { start.add(offset).write_volatile(0) };
        }
        Ok(Self { start, len })
    }

    pub(crate) fn as_ptr(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.len)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the range, and every borrow of it has ended.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
