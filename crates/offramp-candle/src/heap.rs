//! Keeping freed activations from staying resident.

/// Gives the memory that has been freed back to the system, and has malloc do so with every large
/// block for the rest of the process's life.
///
/// glibc otherwise keeps freed blocks of up to 32 MiB for each thread, so that the process has more
/// resident than its [activations](crate::SequenceFootprint) take.
pub fn return_freed_memory() {
    offramp_mr::share_malloc_arenas();
    #[cfg(target_env = "gnu")]
    // SAFETY: both take plain numbers, and hold malloc's locks while they work.
    unsafe {
        // It is glibc's first value, which stops rising once it has been set.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 512 << 10);
        libc::malloc_trim(0);
    }
}
