use std::io;
use std::path::Path;

/// A captured tree may hold anything where the kernel's own file is small.
const MAX_BYTES: u64 = 16 << 20;

/// A file of `/proc` or `/sys`, live or captured.
pub fn kernel_file(path: impl AsRef<Path>) -> io::Result<String> {
    offramp_util::read_text(path.as_ref(), MAX_BYTES)
}

/// The first word after `key`, where that starts a line of such a file.
pub fn word_after(path: impl AsRef<Path>, key: &str) -> Option<String> {
    let text = kernel_file(path).ok()?;
    text.lines()
        .find_map(|line| line.strip_prefix(key)?.split_whitespace().next())
        .map(str::to_owned)
}
