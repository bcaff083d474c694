//! Bringing one file into a commit's snapshot: from the cache if it can be, else from the hub.

use std::fs;
use std::path::{Path, PathBuf};

use super::Listener;
use super::cache::{Cache, State, linked_hash};
use super::client::Client;
use super::retry::{Failure, Notify, retrying};
use super::transfer::Transfer;
use super::verify::{Hash, Wanted};

/// Another process's download may stand still for this many time-outs before it is passed over.
const TIMEOUTS_FOR_A_LOCK: u32 = 6;

pub(super) struct Snapshot<'a> {
    pub(super) cache: &'a Cache,
    pub(super) client: &'a Client,
    pub(super) commit: &'a str,
}

impl Snapshot<'_> {
    /// Leaves the verified `listed` in the snapshot.
    pub(super) fn fetch(&self, listed: &Wanted, listener: &mut Listener) -> Result<(), Failure> {
        let entry = self.cache.snapshot(self.commit).join(&listed.name);
        let mut file = listed.clone();
        file.hash = file.hash.or_else(|| linked_hash(&entry).filter(|_| entry.exists()));
        if file.hash.is_none() {
            file = self.describe(&file, &mut listener.notice)?;
        }
        match self.cache.check(&entry, &file, &mut listener.notice)? {
            State::Whole => {
                if let Some(hash) = file.hash.filter(|_| !entry.is_symlink()) {
                    // In a read-only cache it stays as it is.
                    let _ = self.cache.adopt(&entry, &file.name, &hash);
                }
                return Ok(());
            }
            State::Damaged(flaw) => {
                self.discard(&entry, &file).map_err(|cause| {
                    Failure::fatal(format!("the cached copy is damaged ({flaw}), and {cause}"))
                })?;
                (listener.notice)(&format!("the cached {:?} is damaged: {flaw}", file.name));
            }
            State::Missing => {}
        }
        let (key, patience) = (self.key(&file), self.client.download_timeout * TIMEOUTS_FOR_A_LOCK);
        let lock = self.cache.lock(&key, &file, patience, listener);
        // The lock's last holder may have done the work.
        if let State::Whole = self.cache.check(&entry, &file, &mut listener.notice)? {
            return Ok(());
        }
        let hash = if file.hash.is_some() && self.find_blob(&file, &key, &mut listener.notice)? {
            key
        } else {
            let Self { cache, client, commit } = *self;
            Transfer { client, cache, commit, file: &file }.run(&key, lock.is_some(), listener)?
        };
        if lock.is_some() {
            let _ = fs::remove_file(self.cache.blob(&hash).with_extension("incomplete"));
        }
        self.cache.place(self.commit, &file.name, &hash)
    }

    pub(super) fn describe(&self, file: &Wanted, notify: &mut Notify) -> Result<Wanted, Failure> {
        retrying(notify, || self.client.describe(self.commit, file))
    }

    /// What a file's lock and partial file are named after.
    fn key(&self, file: &Wanted) -> Hash {
        let path = format!("{}/{}", self.commit, file.name);
        (file.hash.clone())
            .unwrap_or_else(|| Hash::sha256(path.as_bytes()).expect("memory can be read"))
    }

    /// Leaves a broken link for a damaged file, so that the snapshot is seen to be incomplete.
    fn discard(&self, entry: &Path, file: &Wanted) -> Result<(), Failure> {
        let key = self.key(file);
        let (path, removed) = match linked_hash(entry).filter(|linked| *linked == key) {
            Some(hash) => (self.cache.blob(&hash), fs::remove_file(self.cache.blob(&hash))),
            None => {
                let unlinked = self.cache.link(entry, &file.name, &key);
                (entry.into(), unlinked.or_else(|_| fs::remove_file(entry)))
            }
        };
        removed
            .or_else(|cause| if path.exists() { Err(Failure::io(&path, &cause)) } else { Ok(()) })
    }

    /// Whether the blob is whole, or could be made from another snapshot's plain file.
    fn find_blob(&self, file: &Wanted, hash: &Hash, notify: &mut Notify) -> Result<bool, Failure> {
        let blob = self.cache.blob(hash);
        match self.cache.check(&blob, file, notify)? {
            State::Whole => return Ok(true),
            State::Damaged(flaw) => {
                notify(&format!("the cached {:?} is damaged: {flaw}", file.name));
                fs::remove_file(&blob).map_err(|cause| Failure::io(&blob, &cause))?;
            }
            State::Missing => {}
        }
        let mut plain_files = self.cache.plain_files(&file.name).into_iter();
        let is_whole =
            |plain: &PathBuf| matches!(self.cache.check(plain, file, notify), Ok(State::Whole));
        if let Some(plain) = plain_files.find(is_whole) {
            // If it cannot be linked, it is downloaded.
            let _ = self.cache.adopt(&plain, &file.name, hash);
        }
        Ok(blob.is_file())
    }
}
