//! Telling a whole file from a damaged one.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use serde::de::IgnoredAny;
use serde_json::Value;

/// The limit of everything but weights.
const MAX_SMALL_BYTES: u64 = 128 << 20;
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// A blob's name: the SHA-256 of a Git LFS file, or git's SHA-1 of any other. It is safe in a path.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Hash(String);

impl Hash {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let is_hash = matches!(text.len(), 40 | 64) && text.bytes().all(|c| c.is_ascii_hexdigit());
        is_hash.then(|| Self(text.to_ascii_lowercase()))
    }

    pub(super) fn sha256(bytes: impl Read) -> io::Result<Self> {
        Self::of(Context::new(&SHA256), bytes)
    }

    fn git(file: &File) -> io::Result<Self> {
        let mut context = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
        context.update(format!("blob {}\0", file.metadata()?.len()).as_bytes());
        Self::of(context, file)
    }

    fn of(mut context: Context, bytes: impl Read) -> io::Result<Self> {
        let mut reader = BufReader::with_capacity(1 << 20, bytes);
        while let count @ 1.. = reader.fill_buf()?.len() {
            context.update(reader.buffer());
            reader.consume(count);
        }
        Ok(Self(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()))
    }
}

impl Display for Hash {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// A file of a repository, with what the hub says of it. A mirror may say only its name.
#[derive(Clone, Debug)]
pub(super) struct Wanted {
    pub(super) name: String,
    pub(super) hash: Option<Hash>,
    pub(super) size: Option<u64>,
}

impl Wanted {
    pub(super) fn is_weights(&self) -> bool {
        self.name.ends_with(".safetensors")
    }

    pub(super) fn max_bytes(&self) -> u64 {
        if self.name.ends_with(".json") || self.name.ends_with(".jinja") {
            MAX_SMALL_BYTES
        } else {
            u64::MAX
        }
    }

    /// What is wrong with `file`, if anything. Without a hash, only its size and form can tell.
    pub(super) fn flaw(&self, mut file: &File) -> io::Result<Option<String>> {
        let length = file.metadata()?.len();
        if let Some(size) = self.size.filter(|&size| size != length) {
            return Ok(Some(format!("it has {length} bytes in place of {size}")));
        }
        file.rewind()?;
        let Some(hash) = &self.hash else {
            let is_whole = match self.max_bytes() {
                MAX_SMALL_BYTES => length <= MAX_SMALL_BYTES && self.is_whole_text(file)?,
                _ => length_by_header(file)? == Some(length),
            };
            return Ok((!is_whole).then(|| "it is cut short, or is a file of another kind".into()));
        };
        let found = if hash.0.len() == 64 { Hash::sha256(file)? } else { Hash::git(file)? };
        Ok((found != *hash).then(|| format!("its hash is {found} in place of {hash}")))
    }

    /// The name that the hub most likely has for `file`.
    pub(super) fn likely_hash(&self, mut file: &File) -> io::Result<Hash> {
        file.rewind()?;
        if self.is_weights() { Hash::sha256(file) } else { Hash::git(file) }
    }

    fn is_whole_text(&self, mut file: &File) -> io::Result<bool> {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        let starts = |start: &str| {
            text.get(..start.len()).is_some_and(|text| text.eq_ignore_ascii_case(start.as_bytes()))
        };
        // Python writes `Infinity` into JSON, so only an early end counts against it.
        let ends_early = || serde_json::from_slice::<IgnoredAny>(text).is_err_and(|e| e.is_eof());
        Ok(!text.contains(&0)
            && match self.name.ends_with(".json") {
                true => starts("{") && text.ends_with(b"}") && !ends_early(),
                false => !["<!doctype", "<html", "<head", "<body", "<?xml"].into_iter().any(starts),
            })
    }
}

/// How long a safetensors file is by its own header, if it has one.
fn length_by_header(file: &File) -> io::Result<Option<u64>> {
    let (mut start, mut header) = (Vec::new(), Vec::new());
    file.take(8).read_to_end(&mut start)?;
    let Ok(header_bytes @ ..=MAX_HEADER_BYTES) = start.try_into().map(u64::from_le_bytes) else {
        return Ok(None);
    };
    file.take(header_bytes).read_to_end(&mut header)?;
    let Ok(tensors) = serde_json::from_slice::<BTreeMap<String, Value>>(&header) else {
        return Ok(None);
    };
    let end = tensors.values().filter_map(|tensor| tensor["data_offsets"][1].as_u64()).max();
    Ok(end.unwrap_or(0).checked_add(8 + header_bytes))
}
