//! What is said on standard error, and how the program is ended.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::OnceLock;

use offramp_util::printable;

const STDERR: &str = "/proc/self/fd/2";

/// The device and the inode of standard error when the program started.
static FIRST_STDERR: OnceLock<Option<(u64, u64)>> = OnceLock::new();

fn identity(path: impl AsRef<Path>) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

pub(crate) fn remember_stderr() {
    FIRST_STDERR.get_or_init(|| identity(STDERR));
}

/// llama-cpp-python silences standard error while it loads a model, and keeps a copy to put back.
fn silenced_stderr() -> Option<File> {
    let first =
        FIRST_STDERR.get().copied()?.filter(|_| identity(STDERR) == identity("/dev/null"))?;
    let mut open = fs::read_dir("/proc/self/fd").ok()?.flatten();
    let kept = open.find(|entry| identity(entry.path()) == Some(first))?;
    // SAFETY: the descriptor is open, and is only copied.
    let kept = unsafe { BorrowedFd::borrow_raw(kept.file_name().to_str()?.parse().ok()?) };
    kept.try_clone_to_owned().map(File::from).ok()
}

/// One write, so that the program's other threads cannot cut into it.
fn write(mut stream: impl Write, lines: impl IntoIterator<Item = impl Display>) {
    let lines =
        lines.into_iter().map(|line| format!("offramp: {}\n", printable(format_args!("{line:#}"))));
    _ = stream.write_all(String::from_iter(lines).as_bytes());
}

pub(crate) fn print(lines: impl IntoIterator<Item = impl Display>) {
    write(io::stderr(), lines);
}

/// Prints an error where the user will see it.
pub(crate) fn complain(cause: impl Display) {
    let line = [format!("error: {cause:#}")];
    match silenced_stderr() {
        Some(stream) => write(stream, line),
        None => print(line),
    }
}

/// Ends the program. llama.cpp would ignore an error from its warm-up, and then fail every request.
pub(crate) fn refuse(cause: impl Display) -> ! {
    complain(cause);
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: it is the C library's stream. Flushing every stream would wait for a thread that reads one.
    unsafe { libc::fflush(stdout) };
    end(1)
}

/// Ends the process without its exit handlers, which might wait for a lock that this thread has.
pub(crate) fn end(status: i32) -> ! {
    loop {
        // SAFETY: it takes a number, and does not return.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}

/// Does `work`, whose panic must not reach the C code that has called.
pub(crate) fn guarded<T>(work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| refuse("Offramp has a fault, which is shown above"))
}
