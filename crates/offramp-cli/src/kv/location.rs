//! Where `offramp run` keeps KV blocks.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use offramp::prefix_cache::PrefixCache;
use offramp::valkey::Client;
use offramp::{Model, Remote, Runtime};

const DEFAULT_SIZE: ByteSize = ByteSize::gib(10);

#[derive(Args)]
pub(crate) struct CacheOptions {
    /// Keep prompts' KV blocks in a folder, or at redis://HOST:PORT, and skip the prefill of any prefix found there
    // It is parsed later, because clap's message would show a password.
    #[arg(long, value_name = "FOLDER|URL")]
    kv_cache: Option<PathBuf>,
    /// The most disk space in that folder. Runs at the same time each have that much until they end [default: 10GiB, or what it has already]
    #[arg(long, requires = "kv_cache", value_name = "SIZE")]
    kv_cache_size: Option<ByteSize>,
}

pub(crate) enum Location {
    Folder(PathBuf, ByteSize),
    Pool(Client),
}

impl CacheOptions {
    pub(crate) fn locate(&self) -> Result<Option<Location>> {
        let Some(place) = &self.kv_cache else { return Ok(None) };
        let text = place.to_string_lossy();
        Ok(Some(match !place.is_dir() && looks_like_a_server(&text) {
            true => Location::Pool(Remote::valkey_client(&text)?),
            false => Location::Folder(
                place.clone(),
                self.kv_cache_size.unwrap_or_else(|| default_size(place)),
            ),
        }))
    }
}

impl Location {
    pub(crate) fn folder(&self) -> Option<&Path> {
        match self {
            Self::Folder(path, _) => Some(path),
            Self::Pool(_) => None,
        }
    }

    pub(crate) fn load(self, runtime: &Runtime, model: &Model) -> Result<PrefixCache> {
        Ok(PrefixCache::load(runtime, model, |cache| match self {
            Self::Folder(path, size) => cache.folder(path, size.as_u64()),
            Self::Pool(client) => cache.pool(client),
        })?)
    }
}

/// A run that leaves the size out must not cut down what an earlier one was given.
fn default_size(folder: &Path) -> ByteSize {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let blocks = paths.filter(|path| path.extension() == Some("blocks".as_ref()));
    blocks.flat_map(fs::metadata).map(|file| ByteSize(file.len())).fold(DEFAULT_SIZE, Ord::max)
}

/// A mistyped URL must not become a folder, least of all one that is named after its password.
fn looks_like_a_server(text: &str) -> bool {
    !text.starts_with(['/', '.']) && text.contains([':', '@'])
}
