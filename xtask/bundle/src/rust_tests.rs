//! The `gpu` cell. Each test has a process of its own, so a crash or a hang costs only that one.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use offramp_testing::process::until;

use crate::outcome::Outcome;
use crate::program;

const TIME_FOR_ONE: Duration = Duration::from_secs(25);

pub(crate) fn run(folder: &Path, deadline: Instant) -> Result<Outcome> {
    let mut outcome = Outcome::default();
    for file in fs::read_dir(folder)? {
        let (file, list) = (file?, ["--ignored", "--list", "--format=terse", "cuda::"]);
        let listing = program::run(until(Instant::now() + TIME_FOR_ONE, file.path()).args(list))?;
        if !listing.succeeded {
            outcome.check(file.file_name().display(), false, listing.tail());
        }
        for name in listing.output.lines().filter_map(|line| line.strip_suffix(": test")) {
            let mut test = until(deadline.min(Instant::now() + TIME_FOR_ONE), file.path());
            let ended = program::run(test.args(["--ignored", "--exact", name]))?;
            outcome.check(
                name,
                ended.succeeded && ended.output.contains(" 1 passed"),
                ended.tail(),
            );
        }
    }
    Ok(outcome)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_crash_and_a_hang_are_reported_and_the_tests_between_them_run() {
        let folder = tempfile::tempdir().unwrap();
        symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/standin/tests"), folder.path().join("tests"))
            .unwrap();
        let outcome = run(folder.path(), Instant::now() + Duration::from_secs(3)).unwrap();
        assert_eq!(Vec::from_iter(outcome.failed.keys()), ["cuda::crashes", "cuda::hangs"]);
        assert!(outcome.passed == 1 && outcome.failed["cuda::crashes"].contains("last words"));
    }
}
