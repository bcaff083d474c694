//! One call's choice between the hub's revision and the cached one.

use std::collections::BTreeSet;
use std::path::Path;

use super::cache::{Cache, State, linked_hash};
use super::client::{Client, Listing};
use super::retry::{Cause, Failure, retrying};
use super::select::{self, Extent};
use super::snapshot::Snapshot;
use super::verify::Wanted;
use super::{Listener, Outline, settings};

pub(super) struct Job<'a, 'b> {
    pub(super) model: &'a str,
    pub(super) revision: Option<&'a str>,
    pub(super) extent: Extent,
    pub(super) cache: Cache,
    pub(super) listener: Listener<'b>,
}

impl Job<'_, '_> {
    pub(super) fn run(mut self) -> Result<Outline, Failure> {
        let cached = self.cache.commit(self.revision());
        if let Some(variable) = settings::offline() {
            let commit = cached.ok_or(Failure::fatal("it is not a folder or in the cache"));
            return commit
                .and_then(|commit| self.read_cache(&commit, None))
                .map_err(|failure| Failure::fatal(format!("{failure}, and {variable} is set")));
        }
        let cached = cached.filter(|commit| self.is_whole(commit, self.extent));
        let client = Client::new(self.model, &mut self.listener.notice)?;
        let listing = match cached {
            Some(_) => client.list(self.revision, true),
            None => retrying(&mut self.listener.notice, || client.list(self.revision, false)),
        };
        let (failure, commit, listing) = match (listing, cached) {
            (Ok(listing), cached) => match (self.read_hub(&client, &listing), cached) {
                // What the cache has of this commit runs offline, so it runs here too.
                (Err(failure), Some(commit))
                    if commit == listing.commit && !matches!(failure.cause, Cause::Fatal(_)) =>
                {
                    (failure, commit, Some(listing))
                }
                (Err(failure), Some(commit)) if failure.cause == Cause::ReadOnly => {
                    let message =
                        format!("revision {} cannot be stored: {failure}", listing.commit);
                    (Failure::fatal(message), commit, None)
                }
                (outcome, _) => return outcome,
            },
            (Err(failure), Some(commit)) => (failure, commit, None),
            (Err(failure), None) if matches!(failure.cause, Cause::Refusal(_)) => {
                return Err(Failure::fatal(format!("it is not a folder, and {failure}")));
            }
            (Err(failure), None) => return Err(failure),
        };
        let found = self.read_cache(&commit, listing.as_ref());
        let found = found.map_err(|second| Failure::fatal(format!("{failure}; {second}")))?;
        (self.listener.notice)(&format!("{failure}; the cached revision {commit} is used"));
        Ok(found)
    }

    fn revision(&self) -> &str {
        self.revision.unwrap_or("main")
    }

    fn read_hub(&mut self, client: &Client, listing: &Listing) -> Result<Outline, Failure> {
        let (commit, folder) = (&*listing.commit, self.cache.snapshot(&listing.commit));
        let (snapshot, listener) =
            (Snapshot { cache: &self.cache, client, commit }, &mut self.listener);
        let names: BTreeSet<_> = listing.files.keys().cloned().collect();
        select::require_model(&names, self.extent)?;
        let listed = |name: &str| {
            listing.files.get(name).ok_or(Failure::fatal("the hub does not list it").about(name))
        };
        let mut fetch = |name: &str| {
            snapshot.fetch(listed(name)?, listener).map_err(|failure| failure.about(name))
        };
        let weights = select::small_files(&folder, &names, self.extent, &mut fetch)?;
        let weights = weights.iter().map(|name| listed(name)).collect::<Result<Vec<_>, _>>()?;
        if self.extent == Extent::Everything {
            crate::Description::without_weights(&folder)?.decoder()?;
            if weights.is_empty() {
                Err(select::no_weights())?;
            }
            weights.iter().try_for_each(|file| fetch(&file.name))?;
        }
        let mut sizes = Vec::new();
        for file in weights {
            sizes.push(match file.size.or(size_of_file(&folder.join(&file.name))) {
                None => snapshot.describe(file, &mut listener.notice)?.size,
                known => known,
            });
        }
        // A description must not take the branch from a snapshot that runs offline.
        let is_taken = self.extent == Extent::Description
            && (self.cache.commit(self.revision()))
                .is_some_and(|old| self.is_whole(&old, Extent::Everything));
        if !is_taken {
            // A read-only cache is still good for this run.
            let _ = self.cache.set_commit(self.revision(), commit);
        }
        Ok(Outline { folder, weight_bytes: total(sizes) })
    }

    fn read_cache(&mut self, commit: &str, listing: Option<&Listing>) -> Result<Outline, Failure> {
        let (cache, folder) = (&self.cache, self.cache.snapshot(commit));
        let weights = walk(cache, commit, self.extent, &mut |name| {
            let entry = folder.join(name);
            let listed = listing.and_then(|listing| listing.files.get(name)?.hash.clone());
            let file =
                Wanted { name: name.into(), hash: listed.or(linked_hash(&entry)), size: None };
            Err(Failure::fatal(match cache.check(&entry, &file, &mut self.listener.notice)? {
                State::Whole => return Ok(()),
                State::Missing => format!("the cached revision {commit} lacks {name:?}"),
                State::Damaged(flaw) => format!("the cached {name:?} is damaged ({flaw})"),
            }))
        })?;
        let sizes = weights.iter().map(|name| size_of_file(&folder.join(name))).collect();
        Ok(Outline { weight_bytes: total(sizes), folder })
    }

    /// Whether a snapshot has all its files, whatever they hold.
    fn is_whole(&self, commit: &str, extent: Extent) -> bool {
        let folder = self.cache.snapshot(commit);
        let mut exists =
            |name: &str| folder.join(name).is_file().then_some(()).ok_or(Failure::fatal(name));
        walk(&self.cache, commit, extent, &mut exists).is_ok()
    }
}

/// Visits the files that `extent` needs of a cached snapshot, and returns the weights' names.
fn walk(
    cache: &Cache,
    commit: &str,
    extent: Extent,
    visit: &mut dyn FnMut(&str) -> Result<(), Failure>,
) -> Result<Vec<String>, Failure> {
    let (folder, names) = (cache.snapshot(commit), cache.names(commit, select::TEMPLATES));
    let weights = select::small_files(&folder, &names, extent, visit)?;
    if extent == Extent::Everything {
        if weights.is_empty() {
            return Err(Failure::fatal(format!("the cached revision {commit} lacks its weights")));
        }
        weights.iter().try_for_each(|name| visit(name))?;
    }
    Ok(weights)
}

fn size_of_file(path: &Path) -> Option<u64> {
    Some(path.metadata().ok()?.len())
}

fn total(sizes: Vec<Option<u64>>) -> Option<u64> {
    sizes.into_iter().reduce(|sum, size| sum?.checked_add(size?))?
}
