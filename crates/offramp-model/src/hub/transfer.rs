//! Downloading one file into a blob, from wherever an earlier attempt stopped.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;

use super::Listener;
use super::cache::Cache;
use super::client::{Client, Stream, broken, damage};
use super::retry::{Cause, Failure, Retries};
use super::verify::{Hash, Wanted};

pub(super) struct Transfer<'a> {
    pub(super) client: &'a Client,
    pub(super) cache: &'a Cache,
    pub(super) commit: &'a str,
    pub(super) file: &'a Wanted,
}

impl Transfer<'_> {
    /// Makes the blob, and returns its name. The holder of `key`'s lock uses the partial file that
    /// later processes resume. Anyone else has a private one.
    pub(super) fn run(
        &self,
        key: &Hash,
        is_locked: bool,
        listener: &mut Listener,
    ) -> Result<Hash, Failure> {
        let shared = self.cache.blob(key).with_extension("incomplete");
        let folder = shared.parent().unwrap_or(&shared);
        let failed = |cause| Failure::io(folder, &cause);
        fs::create_dir_all(folder).map_err(failed)?;
        let mut options = File::options();
        options.read(true).write(true).create(true);
        // Only a hash could tell whether an earlier process left good bytes.
        options.truncate(self.file.hash.is_none());
        if let Some(Ok(partial)) = is_locked.then(|| options.open(&shared)) {
            let hash = self.complete(&partial, &shared, listener);
            if hash.is_err() && partial.metadata().is_ok_and(|partial| partial.len() == 0) {
                let _ = fs::remove_file(&shared);
            }
            return hash;
        }
        let private = tempfile::Builder::new()
            .prefix(&format!("{key}."))
            .suffix(".incomplete")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)
            .map_err(failed)?;
        self.complete(private.as_file(), private.path(), listener)
    }

    fn complete(
        &self,
        partial: &File,
        path: &Path,
        listener: &mut Listener,
    ) -> Result<Hash, Failure> {
        let failed = |cause| Failure::io(path, &cause);
        let length = || partial.metadata().map(|partial| partial.len()).map_err(failed);
        let (mut retries, mut furthest) = (Retries::new(), length()?);
        loop {
            let failure = match self.fill(partial, length()?, &failed, listener) {
                // The file is read back, so that the bytes of earlier attempts are checked too.
                Ok(()) => match self.file.flaw(partial).map_err(failed)? {
                    None => return self.publish(partial, path).map_err(failed),
                    Some(flaw) => {
                        partial.set_len(0).map_err(failed)?;
                        furthest = 0;
                        retries.advanced();
                        damage(format!("what the hub sent is damaged: {flaw}"))
                    }
                },
                Err(failure) => failure,
            };
            if length()? > furthest {
                furthest = length()?;
                retries.advanced();
            }
            retries.after(failure, &mut listener.notice)?;
        }
    }

    /// One attempt to bring `partial`, which has `have` bytes, to its full length.
    fn fill(
        &self,
        partial: &File,
        have: u64,
        failed: &dyn Fn(io::Error) -> Failure,
        listener: &mut Listener,
    ) -> Result<(), Failure> {
        let (file, limit) = (self.file, self.file.max_bytes());
        let too_large =
            || Failure::fatal(format!("it is larger than the limit of {} MiB", limit >> 20));
        if file.size.is_some_and(|size| have >= size) {
            return Ok(());
        }
        let Stream { start, file_size, mut body } = self.client.open(self.commit, file, have)?;
        let size = file.size.or(file_size);
        // An error page must not cost the bytes that have arrived.
        if let Some((sent, size)) = file_size.zip(size).filter(|(sent, size)| sent != size) {
            return Err(damage(format!("the hub sent {sent} bytes in place of {size}")));
        }
        if size.is_some_and(|size| size > limit) {
            return Err(too_large());
        }
        partial.set_len(start).map_err(failed)?;
        let (mut buffer, mut done) = (vec![0; 1 << 20], start);
        (listener.progress)(&file.name, done, size);
        while let count @ 1.. = body.read(&mut buffer).map_err(broken)? {
            partial.write_all_at(&buffer[..count], done).map_err(failed)?;
            done += count as u64;
            match size {
                Some(size) if done > size => return Ok(()),
                None if done > limit => {
                    return partial.set_len(0).map_err(failed).and(Err(too_large()));
                }
                _ => (listener.progress)(&file.name, done, size),
            }
        }
        match size.filter(|&size| done < size) {
            Some(size) => Err(Failure::new(
                Cause::Connection,
                format!("it ends after {done} of {size} bytes"),
            )),
            None => Ok(()),
        }
    }

    fn publish(&self, partial: &File, path: &Path) -> io::Result<Hash> {
        let hash = self.file.hash.clone().map_or_else(|| self.file.likely_hash(partial), Ok)?;
        partial.sync_all()?;
        // If the cache was cleared meanwhile, the name may be that of another process's partial file.
        if path.metadata()?.ino() != partial.metadata()?.ino() {
            return Err(io::Error::other("it was deleted during the download"));
        }
        fs::rename(path, self.cache.blob(&hash))?;
        self.cache.note_verified(&hash, &partial.metadata()?);
        Ok(hash)
    }
}
