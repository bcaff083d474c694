//! What the program has in memory, and what it has reserved and will fill.

use std::ffi::c_void;
use std::fs;
use std::ops::Range;

use anyhow::{Context, Result};
use offramp::mr::page_bytes;

pub(crate) fn resident_bytes() -> Result<u64> {
    let counts = fs::read_to_string("/proc/self/statm").ok();
    let pages = counts.and_then(|counts| counts.split_whitespace().nth(1)?.parse::<u64>().ok());
    let pages = pages.context(
        "/proc does not say what this process has resident: use --budget in place of --memory",
    )?;
    Ok(pages * page_bytes())
}

/// How much of a buffer has no page yet.
pub(crate) fn untouched_bytes(buffer: &Range<usize>) -> u64 {
    let page = page_bytes() as usize;
    let pages = buffer.start / page * page..buffer.end.next_multiple_of(page);
    let mut states = vec![0u8; pages.len() / page];
    // SAFETY: `states` has a byte for each page. A range that is no longer mapped is only an error.
    match unsafe { libc::mincore(pages.start as *mut c_void, pages.len(), states.as_mut_ptr()) } {
        0 => (page * states.iter().filter(|&&state| state & 1 == 0).count()) as u64,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_buffer_counts_until_it_is_written() {
        let mut buffer = vec![0u8; 64 << 20];
        let addresses = buffer.as_ptr().addr()..buffer.as_ptr().addr() + buffer.len();
        assert!(super::untouched_bytes(&addresses) > 56 << 20);
        buffer.fill(1);
        assert_eq!(super::untouched_bytes(&addresses), 0);
        assert!(super::resident_bytes().unwrap() > std::hint::black_box(buffer).len() as u64);
    }
}
