use std::io;
use std::path::Path;

/// A captured tree may hold anything where the kernel's own file is small.
const MAX_BYTES: u64 = 16 << 20;

/// A file of `/proc` or `/sys`, live or captured.
pub(crate) fn read(path: impl AsRef<Path>) -> io::Result<String> {
    offramp_transfer::read_text(path.as_ref(), MAX_BYTES)
}
