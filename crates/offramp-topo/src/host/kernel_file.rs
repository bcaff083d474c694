use std::io;
use std::path::Path;

/// A captured tree may hold anything where the kernel's own file is small.
const MAX_BYTES: u64 = 16 << 20;

/// A file of `/proc` or `/sys`, live or captured.
pub fn kernel_file(path: impl AsRef<Path>) -> io::Result<String> {
    offramp_util::read_text(path.as_ref(), MAX_BYTES)
}

/// The first word after `key`, where a line of such a file starts with just those words.
pub fn word_after(path: impl AsRef<Path>, key: &str) -> Option<String> {
    let text = kernel_file(path).ok()?;
    let mut rests = text.lines().filter_map(|line| line.trim_start().strip_prefix(key));
    let rest = rests.find(|rest| rest.starts_with(char::is_whitespace))?;
    rest.split_whitespace().next().map(str::to_owned)
}
