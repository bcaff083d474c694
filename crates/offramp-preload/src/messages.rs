//! What is said on standard error, and how the program is ended.

use std::fmt::Display;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use offramp::transfer::printable;

use crate::settings::settings;

/// One write, so that the program's other threads cannot cut into it.
pub(crate) fn print(lines: impl IntoIterator<Item = impl Display>) {
    let lines =
        lines.into_iter().map(|line| format!("offramp: {}\n", printable(format_args!("{line:#}"))));
    _ = io::stderr().write_all(String::from_iter(lines).as_bytes());
}

/// Prints `line`, unless the user has asked for errors only.
pub(crate) fn note(line: impl Display) {
    if !settings().is_quiet {
        print([line]);
    }
}

/// Ends the program. llama.cpp would ignore an error from its warm-up, and then fail every request.
pub(crate) fn refuse(cause: impl Display) -> ! {
    print([format_args!("error: {cause:#}")]);
    // SAFETY: a null stream flushes them all.
    unsafe { libc::fflush(std::ptr::null_mut()) };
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
