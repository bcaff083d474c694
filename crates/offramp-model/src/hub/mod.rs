//! Verified, resumable downloads into the Hugging Face cache, whose blobs huggingface_hub shares.
//!
//! ```no_run
//! use offramp_model::hub::Download;
//!
//! let folder = Download::new("HuggingFaceTB/SmolLM2-135M-Instruct")
//!     .on_notice(|notice| eprintln!("note: {notice}"))
//!     .fetch()?;
//! # Ok::<(), offramp_model::Error>(())
//! ```
//!
//! A file enters a snapshot only after it is verified, and a branch moves to a snapshot only when
//! that is whole. The calls block and start no thread or runtime, so any thread may make them.
//!
//! # Why not `hf-hub`
//!
//! Version 1.0 of that crate cannot keep those promises. Its `download_file` checks no hash, size
//! or even status of a plain download, starts each partial file again, and gives up on a lock after
//! 10 s. Its HEAD requests use a private client without a time-out, and its retries ignore
//! `Retry-After`. Its `download_file_stream` takes a range, but hides whether the server honoured
//! it. Xet cannot be turned off, and the blocking calls panic if a thread cannot be started.

mod cache;
mod client;
mod job;
mod retry;
mod select;
mod settings;
mod snapshot;
mod transfer;
mod verify;

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cache::Cache;
use job::Job;
use retry::Cause;
use select::Extent;

use crate::{Description, Error, ErrorKind};

/// What a download may read on this machine: the token's file, and the cache's folder.
pub fn local_paths() -> impl Iterator<Item = PathBuf> {
    settings::token_file().ok().flatten().into_iter().chain(settings::cache().ok())
}

/// The folder that holds the hub model `name`, after downloading and verifying what the cache lacks.
///
/// `progress` hears a file's name, its bytes so far and its size. [`Download`] has more options.
pub fn download(
    name: &str,
    progress: impl FnMut(&str, u64, Option<u64>),
) -> Result<PathBuf, Error> {
    Download::new(name).on_progress(progress).fetch()
}

/// A request for a model on the Hugging Face hub.
///
/// It honours huggingface_hub's environment variables, such as `HF_TOKEN`, `HF_HOME`, `HF_ENDPOINT`
/// and `HF_HUB_OFFLINE`. If the hub cannot be asked, a whole cached copy is used, with a notice.
#[must_use]
pub struct Download<'a> {
    name: String,
    listener: Listener<'a>,
}

type Progress<'a> = dyn FnMut(&str, u64, Option<u64>) + 'a;

struct Listener<'a> {
    progress: Box<Progress<'a>>,
    notice: Box<retry::Notify<'a>>,
}

/// A hub model without its weights.
#[derive(Clone, Debug)]
pub struct Outline {
    folder: PathBuf,
    weight_bytes: Option<u64>,
}

impl Outline {
    /// What its small files say, with the size of its weights.
    pub fn description(&self) -> Result<Description, Error> {
        let mut description = Description::without_weights(&self.folder)?;
        self.weight_bytes.into_iter().for_each(|bytes| description.weigh(bytes));
        Ok(description)
    }

    /// The folder with the model's configs and shard index. It may hold some of the weights too.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The total size of the safetensors files that [`Download::fetch`] would provide, headers
    /// included. It is `None` if there are none, or if neither the hub nor the cache can tell.
    pub fn weight_bytes(&self) -> Option<u64> {
        self.weight_bytes
    }
}

impl<'a> Download<'a> {
    /// `name` is `OWNER/MODEL`, or `OWNER/MODEL@REVISION` with a branch, a tag or a commit.
    pub fn new(name: &str) -> Self {
        let notice = |notice: &str| _ = writeln!(io::stderr(), "warning: {notice}");
        let listener = Listener { progress: Box::new(|_, _, _| ()), notice: Box::new(notice) };
        Self { name: name.into(), listener }
    }

    /// `progress` hears the name of a file that is arriving, its bytes so far and its size.
    pub fn on_progress(mut self, progress: impl FnMut(&str, u64, Option<u64>) + 'a) -> Self {
        self.listener.progress = Box::new(progress);
        self
    }

    /// `notice` hears, in place of standard error, about a wait, a damaged file, or a cached
    /// revision that stands in for the hub's. Each notice is one line that is safe to print.
    pub fn on_notice(mut self, notice: impl FnMut(&str) + 'a) -> Self {
        self.listener.notice = Box::new(notice);
        self
    }

    /// The folder that holds the whole model. One that Offramp cannot run is refused before its
    /// weights are fetched.
    pub fn fetch(self) -> Result<PathBuf, Error> {
        Ok(self.run(Extent::Everything)?.folder)
    }

    /// Fetches only what describes the model, of any architecture: no weights and no tokenizer.
    pub fn describe(self) -> Result<Outline, Error> {
        self.run(Extent::Description)
    }

    fn run(self, extent: Extent) -> Result<Outline, Error> {
        let Self { name, listener } = self;
        let (model, revision) = name.split_once('@').map_or((&*name, None), |(m, r)| (m, Some(r)));
        let is_word = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let mut parts = [model].into_iter().chain(revision).flat_map(|text| text.split('/'));
        if model.split('/').count() > 2 || !parts.all(is_word) {
            let message =
                format!("{name:?} is neither a folder nor a hub name such as OWNER/MODEL");
            return Err(Error::new(ErrorKind::Download, message));
        }
        let job = Cache::new(model).map(|cache| Job { model, revision, extent, cache, listener });
        job.and_then(Job::run).map_err(|failure| {
            let kind =
                if let Cause::Fatal(kind) = failure.cause { kind } else { ErrorKind::Download };
            Error::new(kind, format!("cannot download {name:?}: {failure}"))
        })
    }
}

impl fmt::Debug for Download<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Download").field("name", &self.name).finish_non_exhaustive()
    }
}
