//! Finding a program, and refusing one that would silently run without the library.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, Mode};

use super::binary::Binary;
use super::library::Library;
use super::obstacle::Obstacle;

/// Where `execvp` looks when there is no PATH.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
const SHARED_BUILD: &str =
    "build llama.cpp with -DBUILD_SHARED_LIBS=ON, or use one of its release builds";

pub(super) struct Program(PathBuf);

impl Program {
    /// Looks on PATH, unless `name` has a slash.
    pub(super) fn find(name: &OsStr) -> Result<Self> {
        let cannot_run = || format!("cannot run {}", name.display());
        if name.as_bytes().contains(&b'/') {
            rustix::fs::access(name, Access::EXEC_OK).with_context(cannot_run)?;
            ensure!(Path::new(name).is_file(), "{}: it is not a file", cannot_run());
            return Ok(Self(name.into()));
        }
        let folders = env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
        let found = which::which_in(name, Some(folders), ".").ok().map(Self);
        found.with_context(|| format!("{}: no program on PATH has that name", cannot_run()))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// A script has none: the programs that it starts inherit the library.
    pub(super) fn obstacle(&self, library: Option<&Library>) -> Option<Obstacle> {
        let mut binary = Binary::open(&self.0)?;
        let (cause, remedy) = if library
            .is_some_and(|it| it.architecture() != binary.architecture())
        {
            (
                "is built for another architecture than Offramp's library",
                "use a build of llama.cpp and one of Offramp for the same processor".into(),
            )
        } else if binary.is_static() {
            let launcher = "If it only starts llama.cpp, run it as `offramp exec -- env PROGRAM`";
            (
                "is statically linked, so no library can be loaded into it",
                format!("{SHARED_BUILD}. {launcher}"),
            )
        } else if self.gains_privileges() {
            (
                "is set-uid, set-gid or has capabilities, so the loader preloads nothing into it",
                "run a plain copy of it, or put it before `offramp exec` if it only starts llama.cpp"
                    .into(),
            )
        } else if binary.has_ggml_linked_in() {
            ("has ggml linked into it, so Offramp cannot supply its weights", SHARED_BUILD.into())
        } else {
            return None;
        };
        Some(Obstacle::new(format!("{} {cause}", self.0.display()), remedy))
    }

    fn gains_privileges(&self) -> bool {
        let mode = Mode::from_raw_mode(fs::metadata(&self.0).map_or(0, |file| file.mode()));
        mode.contains(Mode::SUID)
            || mode.contains(Mode::SGID | Mode::XGRP)
            || rustix::fs::getxattr(&self.0, "security.capability", &mut [0_u8; 0]).is_ok()
    }
}
