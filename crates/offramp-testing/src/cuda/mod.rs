//! What tests of GPU code need. [`Kernels`] works on a card and on the stand-in driver alike.

mod kernels;
mod standin;

use std::ffi::OsStr;
use std::process::Command;
use std::{env, thread};

pub use kernels::Kernels;
pub use standin::{Count, Setting, StandIn};

const CHILD: &str = "OFFRAMP_TEST_IN_OWN_PROCESS";

/// Runs the calling test again in a new process with `variables` set, where this calls `test`.
///
/// A sticky error lasts for a process, and so does the choice of a driver.
///
/// # Panics
///
/// If the test fails there.
pub fn in_own_process(variables: &[(&str, &OsStr)], test: impl FnOnce()) {
    if env::var_os(CHILD).is_some() {
        return test();
    }
    let mut child = Command::new(env::current_exe().expect("the test program"));
    child.arg(thread::current().name().expect("a test's thread has its name"));
    child.args(["--exact", "--include-ignored", "--nocapture"]).env(CHILD, "1");
    let output = child.envs(variables.iter().copied()).output().expect("the test program starts");
    let [report, log] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    let passed = output.status.success() && report.contains(" 1 passed");
    assert!(passed, "in its own process: {}\n{log}", output.status);
}
