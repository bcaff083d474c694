use std::env;
use std::path::PathBuf;

use offramp_kv::FileDigest;
use offramp_transfer::Checkpoint;

use crate::Error;

/// A model's weights, as their files' digests in the order of the files' names.
#[derive(Debug)]
pub(super) struct Identity {
    pub(super) name: Vec<u8>,
    digests: Vec<FileDigest>,
}

impl Identity {
    /// Hashes the very files that `checkpoint` has open.
    pub(super) fn of(checkpoint: &Checkpoint) -> Result<Self, Error> {
        let (mut files, notes) = (Vec::from_iter(checkpoint.files()), notes_folder());
        files.sort_by_key(|file| file.path());
        let digests = files.into_iter().map(|file| FileDigest::of_source(file, notes.as_deref()));
        let digests: Vec<_> = digests.collect::<Result<_, _>>()?;
        Ok(Self { name: digests.iter().flat_map(|digest| digest.key().0).collect(), digests })
    }

    /// Makes sure that all that was read so far came from the weights that were hashed.
    pub(super) fn confirm(&self) -> Result<(), Error> {
        Ok(self.digests.iter().try_for_each(FileDigest::confirm)?)
    }
}

fn notes_folder() -> Option<PathBuf> {
    let caches = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(caches.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("offramp/digests"))
}
