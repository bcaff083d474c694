//! The functions that this library exports in place of others, and its start and end.
//!
//! Each hook is called as the function that it stands in for is, and passes those promises on.

mod graphs;
mod loading;
mod memory;

use std::io::{self, Write};
use std::time::Duration;

use serde_json::json;

use crate::messages::{end, guarded, remember_stderr};
use crate::{engine, library, reporter, settings};

const PATIENCE_AT_EXIT: Duration = Duration::from_secs(60);
/// The interrupted thread may hold a lock that the reporter needs.
const PATIENCE_IN_A_HANDLER: Duration = Duration::from_secs(3);

// SAFETY: the loader calls each entry of these sections as a C function that needs no arguments.
#[unsafe(link_section = ".init_array")]
#[used]
static START: extern "C" fn() = start;
// SAFETY: as above.
#[unsafe(link_section = ".fini_array")]
#[used]
static FINISH: extern "C" fn() = finish;

extern "C" fn start() {
    memory::find_originals();
    remember_stderr();
    if settings::variable("PROBE").is_some() {
        guarded(probe);
        end(0);
    }
}

extern "C" fn finish() {
    if reporter::finish(PATIENCE_AT_EXIT) {
        guarded(engine::shut_down);
    }
    guarded(reporter::say_if_nothing_ran);
}

/// llama.cpp's tools end this way on Ctrl-C.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: i32) -> ! {
    reporter::finish(PATIENCE_IN_A_HANDLER);
    end(status)
}

/// Tells `offramp doctor` whether this program's ggml will work.
fn probe() {
    let path = library::only_ggml();
    let shown =
        path.as_ref().ok().and_then(|path| Some(path.as_ref()?.to_string_lossy().into_owned()));
    let answer = match path.and_then(library::load) {
        Ok(ggml) => json!({"ggml": shown, "version": ggml.version(), "problem": null}),
        Err(problem) => json!({"ggml": shown, "version": null, "problem": problem.to_string()}),
    };
    _ = writeln!(io::stdout(), "{answer}");
}
