//! Reading and writing the files that a command is given.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use offramp::model::{Folder, hub};

const STANDARD_INPUT: &str = "/dev/stdin";
const STANDARD_OUTPUT: &str = "/dev/stdout";

pub(crate) fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    offramp_util::read_text(path, max_bytes)
        .with_context(|| format!("cannot read {}", path.display()))
}

/// What a command reads, and so must not write. No folder is listed unless there is an output to check.
#[derive(Default)]
pub(crate) struct Inputs {
    /// Files and folders, each with the test for the names in it that are read, or would be once they were there.
    places: Vec<(PathBuf, IsRead)>,
    reads_hub: bool,
}

type IsRead = fn(&str) -> bool;

impl Inputs {
    /// Adds files, standard input as `-`, and copies of a machine's `sys` and `proc`.
    pub(crate) fn with(self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let paths = paths.into_iter().flat_map(|path| match path.as_ref() {
            path if path == "-" => vec![STANDARD_INPUT.into()],
            path if path.is_dir() => {
                ["sys", "proc", "bus", "class", "devices"].map(|name| path.join(name)).into()
            }
            path => vec![path.to_owned()],
        });
        paths.fold(self, |inputs, path| inputs.with_some(&path, |_| true))
    }

    /// Adds a model's folder, or one of its files and the rest beside that, and what a download reads.
    pub(crate) fn with_model(self, path: &Path) -> Self {
        let folder = if path.is_dir() { path.into() } else { folder_of(path) };
        let model =
            self.with_some(path, Folder::is_model_file).with_some(&folder, Folder::is_model_file);
        Self { reads_hub: true, ..model }
    }

    /// Adds a file, or those in a folder whose names pass `is_read`.
    pub(crate) fn with_some(mut self, path: &Path, is_read: IsRead) -> Self {
        self.places.push((path.into(), is_read));
        self
    }

    /// Refuses an output that is an input, is named twice or cannot be written. It changes no file.
    pub(crate) fn check<'a>(&self, outputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
        let (mut seen, mut trials) = (HashSet::new(), Vec::new());
        for path in outputs {
            let (name, existing) = (path.display(), fs::metadata(path).ok());
            // Writing to a terminal or a pipe replaces nothing.
            if existing.as_ref().is_some_and(|entry| !entry.is_file() && !entry.is_dir()) {
                continue;
            }
            let cannot_write = || format!("cannot write {name}");
            let refusal = format!("{name} is an input, and would be overwritten");
            ensure!(!self.has(path), refusal);
            File::options().create(true).append(true).open(path).with_context(cannot_write)?;
            if existing.is_none() {
                // It may be a link to a file that was not there.
                let made = path.canonicalize().with_context(cannot_write)?;
                trials.push(Trial(made.clone()));
                ensure!(!self.has(&made), refusal);
            }
            let is_printed_to =
                !path.starts_with("/dev") && identity(path) == identity(STANDARD_OUTPUT.as_ref());
            ensure!(
                seen.insert(identity(path)) && !is_printed_to,
                "{name} is named for two outputs"
            );
        }
        Ok(())
    }

    fn has(&self, path: &Path) -> bool {
        self.places.iter().any(|(place, is_read)| holds(place, *is_read, path))
            || self.reads_hub && hub_places().any(|place| holds(&place, |_| true, path))
    }
}

/// Whether `path` is `place` or a file that is read in it: by its name, or by its inode, so that no link gets past.
fn holds(place: &Path, is_read: IsRead, path: &Path) -> bool {
    let is_named = |path: &Path| is_read(&path.file_name().unwrap_or_default().to_string_lossy());
    let folders = folder_of(path).canonicalize().ok().zip(place.canonicalize().ok());
    let mut files = entries(place).filter(|entry| is_named(entry)).chain([place.into()]);
    is_named(path) && folders.is_some_and(|(folder, place)| folder.starts_with(place))
        || identity(path).is_some_and(|file| files.any(|entry| identity(&entry) == Some(file)))
}

/// The token's file, and the models in the cache, which may be a folder that has other things in it too.
fn hub_places() -> impl Iterator<Item = PathBuf> {
    hub::local_paths().flat_map(|path| {
        let models = entries(&path).filter(|entry| entry.join("snapshots").is_dir());
        models.chain(path.is_file().then_some(path))
    })
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A file that was made only to see that it can be.
struct Trial(PathBuf);

impl Drop for Trial {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().filter(|entry| entry.is_file()).map(|file| (file.dev(), file.ino()))
}

fn folder_of(path: &Path) -> PathBuf {
    Path::new(".").join(path.parent().unwrap_or(path))
}

/// Writes an output, if it was asked for.
pub(crate) fn save(path: Option<&Path>, contents: impl FnOnce() -> String) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    fs::write(path, contents()).with_context(|| format!("cannot write {}", path.display()))
}
