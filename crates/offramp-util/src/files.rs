use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

/// A text file without its byte-order mark. A longer one than `max_bytes` is refused before it is all read.
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        let message = format!("larger than the limit of {:.0}", ByteSize(max_bytes));
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    io::read_to_string(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
}

/// A path to an open `file` itself, whatever its name is by now, and even if it has none.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
