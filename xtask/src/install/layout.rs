//! The two files of an installation, and their places under a prefix.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::cargo::build_messages;

pub(crate) const COMMAND: &str = "bin/offramp";
/// `offramp exec` looks here, from its own folder.
pub(crate) const LIBRARY: &str = "lib/offramp/libofframp_preload.so";

/// The files as cargo left them.
pub(crate) struct Built {
    command: PathBuf,
    library: PathBuf,
}

impl Built {
    /// Adds the two packages to a `cargo build`, and runs it.
    pub(crate) fn by(build: &mut Command) -> Result<Self> {
        build.args(["--package", "offramp-cli", "--package", "offramp-preload"]);
        let messages = build_messages(build)?;
        let find = |place: &str| {
            let files = messages.iter().filter_map(|message| message["filenames"].as_array());
            let mut paths = files.flatten().filter_map(|file| file.as_str().map(PathBuf::from));
            let found = paths.find(|path| path.file_name() == Path::new(place).file_name());
            found.with_context(|| format!("cargo built nothing for {place}"))
        };
        Ok(Self { command: find(COMMAND)?, library: find(LIBRARY)? })
    }

    pub(crate) fn install(&self, prefix: &Path) -> Result<()> {
        // Both are copied before either is replaced, so that a failed copy leaves a matching pair.
        let cannot_write = |place| format!("cannot write {}", prefix.join(place).display());
        let mut copies = Vec::new();
        for (file, place) in [(&self.library, LIBRARY), (&self.command, COMMAND)] {
            let copy = copy_beside(file, &prefix.join(place));
            copies.push((copy.with_context(|| cannot_write(place))?, place));
        }
        // A rename leaves the old file to the programs that are running it.
        for (copy, place) in copies {
            copy.persist(prefix.join(place)).with_context(|| cannot_write(place))?;
        }
        Ok(())
    }

    /// Writes what `tar -xf ARCHIVE -C PREFIX` installs, compressed as its name says.
    pub(crate) fn pack(&self, archive: &Path) -> Result<()> {
        let prefix = tempfile::tempdir()?;
        self.install(prefix.path())?;
        let mut tar = Command::new("tar");
        tar.args(["--create", "--auto-compress", "--owner=0", "--group=0", "--file"]).arg(archive);
        // With entries for the folders, unpacking would change the modes of the user's own.
        tar.arg("--directory").arg(prefix.path()).args([LIBRARY, COMMAND]);
        ensure!(tar.status()?.success(), "cannot write {}", archive.display());
        Ok(())
    }
}

fn copy_beside(file: &Path, destination: &Path) -> Result<NamedTempFile> {
    let folder = destination.parent().context("it is in no folder")?;
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let copy = NamedTempFile::new_in(folder)?;
    fs::copy(file, &copy)?;
    fs::set_permissions(&copy, Permissions::from_mode(0o755))?;
    Ok(copy)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::read_to_string;

    use super::*;

    fn built(folder: &Path, version: &str) -> Built {
        let [command, library] = ["command", "library"].map(|name| {
            fs::write(folder.join(name), format!("{version} {name}")).unwrap();
            folder.join(name)
        });
        Built { command, library }
    }

    #[track_caller]
    fn assert_installed(prefix: &Path, version: &str) {
        for (place, name) in [(COMMAND, "command"), (LIBRARY, "library")] {
            let path = prefix.join(place);
            assert_eq!(fs::read_to_string(&path).unwrap(), format!("{version} {name}"));
            assert_ne!(path.metadata().unwrap().permissions().mode() & 0o100, 0);
            assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
        }
    }

    #[test]
    fn installing_again_leaves_the_old_files_to_those_who_have_them_open() {
        let scratch = tempfile::tempdir().unwrap();
        let prefix = scratch.path().join("a new/prefix");
        built(scratch.path(), "old").install(&prefix).unwrap();
        let in_use = File::open(prefix.join(LIBRARY)).unwrap();
        built(scratch.path(), "new").install(&prefix).unwrap();
        assert_installed(&prefix, "new");
        assert_eq!(read_to_string(in_use).unwrap(), "old library");
    }

    #[test]
    fn a_failed_copy_replaces_neither_file() {
        let scratch = tempfile::tempdir().unwrap();
        built(scratch.path(), "old").install(scratch.path()).unwrap();
        let new = built(scratch.path(), "new");
        fs::remove_file(&new.command).unwrap();
        assert!(new.install(scratch.path()).unwrap_err().to_string().ends_with(COMMAND));
        assert_installed(scratch.path(), "old");
    }

    #[test]
    fn an_archive_unpacks_to_an_installation_and_leaves_the_folders_as_they_were() {
        let scratch = tempfile::tempdir().unwrap();
        let (archive, bin) = (scratch.path().join("offramp.tar.gz"), scratch.path().join("bin"));
        built(scratch.path(), "packed").pack(&archive).unwrap();
        DirBuilder::new().mode(0o700).create(&bin).unwrap();
        let mut tar = Command::new("tar");
        assert!(
            tar.arg("-xzf").arg(archive).arg("-C").arg(scratch.path()).status().unwrap().success()
        );
        assert_installed(scratch.path(), "packed");
        assert_eq!(bin.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}
