use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bytesize::ByteSize;

/// A text file without its byte-order mark. A longer one than `max_bytes` is refused before it is all read.
///
/// It is shared with Offramp's other crates, and is no part of the promised API.
#[doc(hidden)]
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        let message = format!("larger than the limit of {:.0}", ByteSize(max_bytes));
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    io::read_to_string(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
}

/// `text` with its control characters escaped, so that a name from a file cannot drive a terminal.
///
/// It is shared with Offramp's other crates, and is no part of the promised API.
#[doc(hidden)]
pub fn printable(text: impl Display) -> String {
    let mut shown = String::new();
    for character in text.to_string().chars() {
        match character.is_control() {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}
