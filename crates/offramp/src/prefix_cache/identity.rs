use std::collections::BTreeSet;
use std::env;
use std::iter::zip;
use std::path::{Path, PathBuf};

use offramp_kv::FileDigest;
use offramp_transfer::{Checkpoint, IoMode};

use crate::{Error, ErrorKind, Model};

/// A model's weights, as their files' digests in the order of the files' names.
#[derive(Debug)]
pub(super) struct Identity {
    pub(super) name: Vec<u8>,
    path: PathBuf,
    digests: Vec<FileDigest>,
}

impl Identity {
    /// Hashes `model`'s files before `load` opens them, and makes sure afterwards that it met the same ones.
    pub(super) fn around<T>(
        model: &Model,
        load: impl FnOnce() -> Result<T, Error>,
    ) -> Result<(Self, T), Error> {
        let (path, notes) = (model.checkpoint.path(), notes_folder());
        let digests =
            files_of(path)?.into_iter().map(|file| FileDigest::of(file, notes.as_deref()));
        let digests: Vec<_> = digests.collect::<Result<_, _>>()?;
        let (loaded, files) = (load()?, files_of(path)?);
        if files.len() != digests.len()
            || !zip(&digests, files).all(|(digest, file)| digest.is_of(file))
        {
            return Err(changed(path));
        }
        let name = digests.iter().flat_map(|digest| digest.key().0).collect();
        Ok((Self { name, path: path.into(), digests }, loaded))
    }

    /// Weights that stream follow their files, so they may no longer be those that were hashed.
    pub(super) fn require_current(&self) -> Result<(), Error> {
        self.digests
            .iter()
            .all(FileDigest::is_current)
            .then_some(())
            .ok_or_else(|| changed(&self.path))
    }
}

fn files_of(path: &Path) -> Result<BTreeSet<PathBuf>, Error> {
    let checkpoint = Checkpoint::open(path, IoMode::default())?;
    Ok(checkpoint.tensors().values().map(|tensor| tensor.file.clone()).collect())
}

fn notes_folder() -> Option<PathBuf> {
    let caches = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(caches.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("offramp/digests"))
}

fn changed(path: &Path) -> Error {
    let message = format!("{} changed while it was in use: load the model again", path.display());
    Error::new(ErrorKind::InvalidData, message)
}
