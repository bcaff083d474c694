//! Finding `libofframp_preload.so`, and naming it to the dynamic loader.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::ErrorKind::AlreadyExists;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::binary::{Architecture, Binary};
use super::obstacle::Obstacle;

const FILE_NAME: &str = "libofframp_preload.so";
const PATH_VARIABLE: &str = "OFFRAMP_PRELOAD";
const INSTALL: &str = "install the command with its library by running `cargo xtask install` in Offramp's source, since `cargo install` cannot carry a library";
/// The loader splits `LD_PRELOAD` at these, and has no way to escape them.
const SEPARATORS: &[u8] = b" :";

pub(super) struct Library {
    path: PathBuf,
    architecture: Architecture,
}

impl Library {
    pub(super) fn find() -> Result<Self, Obstacle> {
        let given = env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty());
        let (path, remedy) = match given {
            Some(path) => (
                path.into(),
                format!("set {PATH_VARIABLE} to the path of {FILE_NAME}, or unset it"),
            ),
            None => (installed()?, INSTALL.into()),
        };
        let unusable = |why: &str| Obstacle::new(format!("{} {why}", path.display()), &remedy);
        let real =
            path.canonicalize().map_err(|cause| unusable(&format!("is missing ({cause})")))?;
        // The loader would only warn of such a file, and run the program without it.
        let binary = Binary::open(&real).filter(Binary::is_shared_object);
        let binary = binary.ok_or_else(|| unusable("cannot be read as a shared library"))?;
        Ok(Self { path: real, architecture: binary.architecture() })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn architecture(&self) -> Architecture {
        self.architecture
    }

    /// A command that loads this library, and then those that the user preloads.
    pub(super) fn preloaded_into(&self, program: &Path) -> Result<Command> {
        let mut list = OsString::from(match is_plain(&self.path) {
            true => self.path.clone(),
            false => plain_link_to(&self.path).with_context(|| {
                format!(
                    "LD_PRELOAD cannot name {}, and no link to it can be made",
                    self.path.display()
                )
            })?,
        });
        let inherited = env::var_os("LD_PRELOAD").unwrap_or_default();
        let entries = inherited.as_bytes().split(|byte| SEPARATORS.contains(byte));
        // A second copy, from an outer `offramp exec`, would supply every weight twice.
        for entry in entries.filter(|it| !it.is_empty() && !it.ends_with(FILE_NAME.as_bytes())) {
            list.extend([":".as_ref(), OsStr::from_bytes(entry)]);
        }
        let mut command = Command::new(program);
        command.env("LD_PRELOAD", list);
        Ok(command)
    }
}

/// Beside the command, where cargo builds it, or where `cargo xtask install` puts it.
fn installed() -> Result<PathBuf, Obstacle> {
    let command = env::current_exe().map_err(|cause| {
        let message = format!("this command cannot find its own file ({cause})");
        Obstacle::new(message, format!("set {PATH_VARIABLE} to the path of {FILE_NAME}"))
    })?;
    let beside = command.parent().unwrap_or(&command);
    let under_prefix = beside.parent().unwrap_or(beside).join("lib/offramp");
    let mut places = [beside, &under_prefix].into_iter().map(|folder| folder.join(FILE_NAME));
    places.find(|path| path.exists()).ok_or_else(|| {
        let (first, second) = (beside.display(), under_prefix.display());
        Obstacle::new(format!("{FILE_NAME} is in neither {first} nor {second}"), INSTALL)
    })
}

/// Whether the loader takes `path` as it is. It expands words such as `$LIB`.
fn is_plain(path: &Path) -> bool {
    let is_special = |byte| SEPARATORS.contains(byte) || *byte == b'$';
    path.is_absolute() && !path.as_os_str().as_bytes().iter().any(is_special)
}

/// The link stays, since the program's children load it too. Later runs use it again.
fn plain_link_to(library: &Path) -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let temporary = Some(env::temp_dir()).filter(|path| is_plain(path)).unwrap_or("/tmp".into());
    let folder = temporary.join(format!("offramp-{user}"));
    let unless_there = |made: std::io::Result<()>| match made {
        Err(cause) if cause.kind() == AlreadyExists => Ok(()),
        made => made.with_context(|| folder.display().to_string()),
    };
    unless_there(DirBuilder::new().mode(0o700).create(&folder))?;
    // Whoever could write there could choose the code that the program loads.
    let entry = fs::symlink_metadata(&folder)?;
    let is_private = entry.is_dir() && entry.uid() == user && entry.mode() & 0o022 == 0;
    ensure!(
        is_private,
        "{} is not this user's alone: set TMPDIR to another folder",
        folder.display()
    );

    let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(library);
    let link = folder.join(format!("{digest:016x}-{FILE_NAME}"));
    unless_there(symlink(library, &link))?;
    ensure!(fs::read_link(&link)? == library, "{} leads elsewhere: remove it", link.display());
    Ok(link)
}
