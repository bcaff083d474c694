//! Safetensors checkpoints, read where they are.

mod header;
mod index;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::{DiskStore, Error, ErrorKind, IoMode, SourceFile, Store};

/// A validated safetensors checkpoint: its tensors' places, and a read-only store over its files.
#[derive(Debug)]
pub struct Checkpoint {
    path: PathBuf,
    tensors: BTreeMap<String, StoredTensor>,
    store: DiskStore,
}

/// One tensor of a [`Checkpoint`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredTensor {
    /// The element type as safetensors spells it, such as `BF16`.
    pub dtype: String,
    /// The dimensions, outermost first.
    pub shape: Vec<usize>,
    /// The file that holds it.
    pub file: PathBuf,
    /// Its bytes in that file.
    pub file_range: Range<u64>,
    /// Its bytes in the checkpoint's store.
    pub store_range: Range<u64>,
}

impl Checkpoint {
    /// The file that holds a checkpoint in one piece.
    pub const SINGLE_FILE: &str = "model.safetensors";
    /// The file that lists a checkpoint's shards.
    pub const INDEX_FILE: &str = "model.safetensors.index.json";

    /// Opens one safetensors file, a shard index, or a folder with `model.safetensors` or its index.
    ///
    /// Only the headers are read. A header or an index above 100 MB is refused.
    pub fn open(path: impl AsRef<Path>, mode: IoMode) -> Result<Self, Error> {
        let (path, single, index) = (path.as_ref(), Self::SINGLE_FILE, Self::INDEX_FILE);
        let shards = |index: &Path| {
            let names = Self::shard_names(index)?.into_iter();
            Ok::<_, Error>(names.map(|name| index.with_file_name(name)).collect())
        };
        let files = if path.to_string_lossy().ends_with(".safetensors.index.json") {
            shards(path)?
        } else if !path.is_dir() {
            vec![path.to_owned()]
        } else if path.join(single).symlink_metadata().is_ok() {
            vec![path.join(single)]
        } else if path.join(index).symlink_metadata().is_ok() {
            shards(&path.join(index))?
        } else {
            return Err(bad(path, format!("has neither {single} nor {index}")));
        };
        let open =
            |file: &PathBuf| SourceFile::try_open(file, mode).map_err(|cause| bad(file, cause));
        let files: Vec<_> = files.iter().map(open).collect::<Result<_, _>>()?;
        let headers: Vec<_> = files.iter().map(header::read).collect::<Result<_, _>>()?;
        let store = DiskStore::over(&files, mode)?;
        let mut tensors = BTreeMap::<String, StoredTensor>::new();
        for (header, base) in headers.into_iter().zip(DiskStore::starts_of(&files)) {
            for (name, mut tensor) in header {
                if let Some(twin) = tensors.get(&name) {
                    return Err(bad(
                        &tensor.file,
                        format!("{name:?} is also in {}", twin.file.display()),
                    ));
                }
                tensor.store_range = base + tensor.file_range.start..base + tensor.file_range.end;
                tensors.insert(name, tensor);
            }
        }
        Ok(Self { path: path.to_owned(), tensors, store })
    }

    /// The same tensors in the very same files, whatever their paths lead to by now, with a store of
    /// its own in `mode`. It fails if a file has been written to since it was opened.
    pub fn reopen(&self, mode: IoMode) -> Result<Self, Error> {
        self.store.check()?;
        let store = DiskStore::over(self.files(), mode)?;
        Ok(Self { path: self.path.clone(), tensors: self.tensors.clone(), store })
    }

    /// Its open files.
    pub fn files(&self) -> impl Iterator<Item = &SourceFile> {
        self.store.sources()
    }

    /// The files that the shard index at `path` lists, relative to its folder.
    pub fn shard_names(path: impl AsRef<Path>) -> Result<Vec<String>, Error> {
        index::shard_names(path.as_ref())
    }

    /// The path that the checkpoint was opened with.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The tensors, by name.
    pub fn tensors(&self) -> &BTreeMap<String, StoredTensor> {
        &self.tensors
    }

    /// As [`DiskStore::intercepting`], for the reads of its tensors.
    #[cfg(feature = "testing")]
    pub fn intercepting(
        self,
        intercept: impl Fn(u64) -> std::io::Result<u64> + Send + Sync + 'static,
    ) -> Self {
        Self { store: self.store.intercepting(intercept), ..self }
    }

    /// The store that each tensor's `store_range` refers to.
    pub fn into_store(self) -> DiskStore {
        self.store
    }
}

fn bad(path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidData, format!("{}: {cause}", path.display()))
}
