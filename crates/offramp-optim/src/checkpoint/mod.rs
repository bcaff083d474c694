//! Checkpoints: one safetensors file with the parameters, the state and the hyperparameters.
//!
//! Its last four bytes are a tensor that holds the CRC-32 of all the bytes before them.

mod header;
mod replacement;
mod restore;
mod save;

use std::fs::File;

use rustix::fs::{Advice, fadvise};

const CHECKSUM_BYTES: u64 = 4;
/// The most of a checkpoint that is left in the page cache, which no budget covers.
const MAX_CACHED_BYTES: usize = 16 << 20;

fn drop_cached_pages(file: &File) {
    // Only a hint, which some file systems refuse.
    let _ = fadvise(file, 0, None, Advice::DontNeed);
}
