use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicBool;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Pid, getpid};

pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;

/// The size of an ordinary page, which is what slabs are rounded up to.
pub fn page_bytes() -> u64 {
    // rustix would look into the kernel's vDSO first, which crashes a program under valgrind.
    // SAFETY: it takes a plain number, and this one cannot fail.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// Has new threads share the malloc arenas that the process has, for the rest of its life.
///
/// glibc otherwise reserves 64 MiB of address space for each, until `ulimit -v` leaves none for
/// anything else. It ignores this once it has made more than eight.
pub fn share_malloc_arenas() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes plain numbers, and holds malloc's lock while it changes the setting.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Anonymous memory. It costs nothing until it is touched.
///
/// Invariant: `start..start + len` is mapped readable and writable, and only this value owns it.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
    /// A forked child does not have the mapping, and may have another at its address.
    owner: Pid,
    /// Set while a device may know the pages with no slab to answer for them. It is then never
    /// unmapped or used again.
    pub(crate) condemned: AtomicBool,
}

// SAFETY: the mapping is plain memory that belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: a shared `Mapping` forms no references, and its methods that change bytes are unsafe.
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
        }
        let start = NonNull::new(start.cast::<u8>()).ok_or(io::ErrorKind::OutOfMemory)?;
        let mapping = Self { start, len, owner: getpid(), condemned: false.into() };
        // Copy-on-write after a fork would detach the pages that a device is writing.
        // SAFETY: the range is this mapping, whose bytes the advice does not change.
        unsafe { mm::madvise(start.as_ptr().cast(), len, Advice::LinuxDontFork) }?;
        Ok(mapping)
    }

    /// Makes every page that is touched from now on come from `node`.
    pub(crate) fn bind(&self, node: u32) -> io::Result<()> {
        const NODES: usize = 1024;
        let (mut mask, bits) =
            ([0 as libc::c_ulong; NODES / libc::c_ulong::BITS as usize], libc::c_ulong::BITS);
        *mask.get_mut((node / bits) as usize).ok_or(io::ErrorKind::InvalidInput)? =
            1 << (node % bits);
        // SAFETY: the range is this mapping, whose bytes a policy does not change, and the kernel
        // reads one bit fewer of the mask than it is told.
        let status = unsafe {
            libc::syscall(
                libc::SYS_mbind,
                self.start.as_ptr(),
                self.len,
                libc::MPOL_BIND,
                mask.as_ptr(),
                NODES + 1,
                0,
            )
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// Makes every page resident.
    ///
    /// # Safety
    ///
    /// Nothing else may be using the memory, and the process may not be a forked child of its owner.
    pub(crate) unsafe fn touch(&self) {
        for offset in (0..self.len).step_by(page_bytes() as usize) {
            // SAFETY: `offset` is inside the writable mapping, which the caller has to itself.
            unsafe { self.start.add(offset).write_volatile(0) };
        }
    }

    /// Gives the pages back and keeps the addresses, which then read as zeros.
    ///
    /// # Safety
    ///
    /// Nothing else may be using the memory.
    pub(crate) unsafe fn discard(&self) {
        if getpid() == self.owner {
            // SAFETY: the range is this mapping, which the caller has to itself.
            let _ =
                unsafe { mm::madvise(self.start.as_ptr().cast(), self.len, Advice::LinuxDontNeed) };
        }
    }

    pub(crate) fn as_ptr(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.len)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if getpid() == self.owner && !*self.condemned.get_mut() {
            // SAFETY: this value owns the range, and every borrow of it has ended.
            let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
        }
    }
}
