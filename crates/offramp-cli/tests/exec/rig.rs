//! A scratch folder with a stand-in for the library, and small programs compiled on demand.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub(crate) const OFFRAMP: &str = env!("CARGO_BIN_EXE_offramp");
pub(crate) const LIBRARY: &str = "libofframp_preload.so";
pub(crate) const EMPTY_MAIN: &str = "int main(void) { return 0; }";

/// It leaves its mark in a variable, and answers a probe with `$ANSWER`.
const STAND_IN: &str = r#"
    #include <stdio.h>
    #include <stdlib.h>
    __attribute__((constructor)) static void start(void) {
        setenv("STAND_IN", "loaded", 1);
        if (getenv("OFFRAMP_EXEC_PROBE")) { puts(getenv("ANSWER")); exit(0); }
    }"#;

pub(crate) struct Rig(TempDir);

impl Rig {
    pub(crate) fn new() -> Self {
        let rig = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        rig.compile(LIBRARY, "-shared -fPIC", STAND_IN);
        rig
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub(crate) fn compile(&self, name: &str, flags: &str, source: &str) {
        fs::write(self.path("source.c"), source).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["source.c", "-o", name]).args(flags.split_whitespace()).current_dir(&self.0);
        printed(&mut cc);
    }

    pub(crate) fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).unwrap();
    }

    /// Written by another process, since a child that another test forks meanwhile would keep the file busy.
    pub(crate) fn script(&self, name: &str, text: &str) {
        let write = r##"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""##;
        printed(self.command("sh").args(["-c", write, name, text]));
    }

    /// Puts the command at `name`, which a symbolic link would not do.
    pub(crate) fn install(&self, name: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::hard_link(OFFRAMP, &path).unwrap();
        path
    }

    /// Runs in the folder, with no variable but PATH and the stand-in's.
    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.0).env_clear().env("PATH", "/usr/bin:/bin");
        command.env("OFFRAMP_PRELOAD", self.path(LIBRARY));
        command
    }

    pub(crate) fn exec(&self, words: &str) -> Command {
        let mut command = self.command(OFFRAMP);
        command.arg("exec").args(shlex::split(words).unwrap());
        command
    }
}

/// The standard output of a command that succeeds with nothing on standard error.
#[track_caller]
pub(crate) fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && log.is_empty(), "{}: {log}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

/// The variables that a command prints, as `env` does.
#[track_caller]
pub(crate) fn variables(command: &mut Command) -> BTreeMap<String, String> {
    let pair = |line: &str| line.split_once('=').map(|(name, value)| (name.into(), value.into()));
    printed(command).lines().filter_map(pair).collect()
}

/// Requires exit code 1 and one message, with each of `parts` in it.
#[track_caller]
pub(crate) fn assert_refused(command: &mut Command, parts: &[&str]) {
    let output = command.output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), log.lines().count()), (Some(1), 1), "{command:?}: {log}");
    assert!(output.stdout.is_empty() && parts.iter().all(|part| log.contains(part)), "{log}");
}
