//! Models that are named on the Hugging Face hub.

use std::path::PathBuf;

use anyhow::Result;
use offramp::model::Description;
use offramp::model::hub::Download;

use crate::progress::Progress;

pub(crate) fn download(name: &str) -> Result<PathBuf> {
    let mut current: Option<(String, Progress)> = None;
    let folder = offramp::text::download(name, |file, bytes, size| {
        current.take_if(|(shown, _)| shown != file);
        let (_, progress) = current.get_or_insert_with(|| {
            let progress = Progress::of_bytes(format!("Downloading {file}"));
            if !progress.is_bar() {
                note!("Downloading {file}");
            }
            (file.into(), progress)
        });
        progress.set(bytes, size.unwrap_or(bytes));
    });
    Ok(folder?)
}

/// The model, without fetching its weights, and its folder in the cache.
pub(crate) fn describe(name: &str) -> Result<(Description, PathBuf)> {
    let outline = Download::new(name).describe()?;
    Ok((outline.description()?, outline.folder().into()))
}
