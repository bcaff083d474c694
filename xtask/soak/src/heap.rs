//! An allocator that knows exactly what is live, which shows a smaller leak than resident memory does.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

pub(crate) fn live_bytes() -> u64 {
    LIVE_BYTES.load(Relaxed) as u64
}

/// glibc would otherwise map more arenas as threads happen to meet, and move its threshold for mapping.
pub(crate) fn steady() {
    // SAFETY: these take plain numbers, and no other thread has started.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

/// Gives the free pages back to the kernel.
pub(crate) fn trim() {
    // SAFETY: it works only on the allocator's own state, under its lock.
    unsafe { libc::malloc_trim(0) };
}
