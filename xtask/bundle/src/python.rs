//! The wheel's tests on the host's own torch. Each file has a process of its own, a few at a time.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;
use std::{env, fs, thread};

use anyhow::Result;
use offramp_testing::process::until;

use crate::outcome::Outcome;
use crate::program::{self, Ended};

/// The part fails without these tests.
const NEEDS_A_CARD: &str = "test_cuda.py";
const MOST_AT_ONCE: usize = 6;
/// The bundle's pytest comes last, so that it hides none of the host's packages.
const PYTEST: &str =
    "import sys; sys.path.append(sys.argv.pop(1)); import pytest; sys.exit(pytest.main())";

pub(crate) fn interpreter() -> OsString {
    env::var_os("OFFRAMP_PEER_PYTHON").unwrap_or("python3".into())
}

/// `PYTHONPATH`, with the bundle's package first.
pub(crate) fn path(folder: &Path) -> Result<OsString> {
    let given = env::var_os("PYTHONPATH").unwrap_or_default();
    let given = env::split_paths(&given).filter(|it| !it.as_os_str().is_empty());
    Ok(env::join_paths([folder.join("python")].into_iter().chain(given))?)
}

pub(crate) fn run(folder: &Path, on_standin: bool, deadline: Instant) -> Result<Outcome> {
    let files = fs::read_dir(folder.join("python-tests"))?.map(|file| Ok(file?.path()));
    let mut files = files.collect::<Result<Vec<PathBuf>>>()?;
    files.retain(|file| name_of(file).starts_with("test_"));
    // The last goes first, and that one needs a card most.
    files.sort_by_key(|file| name_of(file) == NEEDS_A_CARD);
    let (files, outcome) = (Mutex::new(files), Mutex::new(Outcome::default()));
    let work = || {
        while let Some(file) = { files.lock().expect("no worker panics").pop() } {
            let found = test(folder, &file, on_standin, deadline);
            let found = found
                .map_or_else(|cause| Outcome::stopped(&cause), |it| read(&name_of(&file), &it));
            outcome.lock().expect("no worker panics").add(found);
        }
    };
    let workers = thread::available_parallelism()?.get().min(MOST_AT_ONCE);
    thread::scope(|scope| (0..workers).for_each(|_| _ = scope.spawn(work)));
    Ok(outcome.into_inner()?)
}

fn name_of(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().into()
}

fn test(folder: &Path, file: &Path, on_standin: bool, deadline: Instant) -> Result<Ended> {
    let (mut pytest, scratch) = (until(deadline, interpreter()), tempfile::tempdir()?);
    pytest.args(["-c", PYTEST]).arg(folder.join("pytest")).arg(file);
    pytest.args(["--verbose", "--tb=short", "--wheel", "-p", "no:cacheprovider"]);
    pytest.arg("--basetemp").arg(scratch.path()).arg("--rootdir").arg(folder);
    match on_standin {
        true => {
            pytest.args(["--standin", "-m", "standin or wheel"]).env("CUDA_VISIBLE_DEVICES", "")
        }
        false => pytest.args(["--device=cuda", "-m", "not standin"]),
    };
    pytest.env("PYTHONPATH", path(folder)?).env("PYTHONUNBUFFERED", "1");
    program::run(pytest.env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1"))
}

/// From the lines that pytest prints as it goes, which are there even if it is stopped.
fn read(file: &str, ended: &Ended) -> Outcome {
    let mut outcome = Outcome::default();
    let lines = || ended.output.lines().chain(ended.log.lines());
    for line in lines() {
        let verdict =
            |word| line.split_once(word).map(|(test, _)| test).filter(|it| it.contains("::"));
        outcome.passed += u64::from(verdict(" PASSED").is_some());
        if let Some(test) = verdict(" FAILED").or(verdict(" ERROR")).or(verdict(" SKIPPED")) {
            outcome.check(test, false, format!("see {file}"));
        }
    }
    let is_ours = |line: &&str| line.contains("offramp");
    let missing =
        lines().rfind(|line| line.contains("ModuleNotFoundError")).filter(|it| !is_ours(it));
    let has_none_chosen = lines().any(|line| line.contains(" deselected / 0 selected"));
    match missing {
        Some(line) if outcome.passed == 0 && outcome.failed.is_empty() && file != NEEDS_A_CARD => {
            outcome.not_run.insert(file.into(), line.trim_start_matches(['E', ' ']).into());
        }
        _ if ended.succeeded || has_none_chosen => {}
        _ => outcome.check(file, false, ended.tail()),
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(output: &str) -> Outcome {
        read("test_a.py", &Ended { succeeded: false, output: output.into(), log: String::new() })
    }

    #[test]
    fn a_run_that_was_stopped_keeps_what_it_found() {
        let outcome = of(
            "test_a.py::one[a b] PASSED [ 10%]\ntest_a.py::two FAILED [ 20%]\ntest_a.py::three ",
        );
        assert_eq!(outcome.passed, 1);
        assert_eq!(Vec::from_iter(outcome.failed.keys()), ["test_a.py", "test_a.py::two"]);
        assert!(outcome.failed["test_a.py"].ends_with("three "));
    }

    #[test]
    fn a_package_that_the_host_lacks_is_named_and_a_missing_one_of_ours_fails() {
        let outcome = of("E   ModuleNotFoundError: No module named 'diffusers'");
        assert!(outcome.failed.is_empty() && outcome.not_run["test_a.py"].ends_with("'diffusers'"));
        assert_eq!(of("E   ModuleNotFoundError: No module named 'offramp'").failed.len(), 1);
        let without =
            Ended { succeeded: false, output: "ModuleNotFoundError".into(), log: String::new() };
        assert_eq!(read(NEEDS_A_CARD, &without).failed.len(), 1);
        assert!(of("collected 4 items / 4 deselected / 0 selected").failed.is_empty());
    }
}
