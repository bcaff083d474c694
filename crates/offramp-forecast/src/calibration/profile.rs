//! The saved result of a calibration.

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use offramp_util::read_text;
use serde::{Deserialize, Serialize};

use super::hardware::{Hardware, drive_of};
use crate::{Error, ErrorKind};

const VERSION: u64 = 1;
pub(super) const MAX_SPREAD: f64 = 0.5;
const MAX_FILE_BYTES: u64 = 1 << 20;

/// What a [`Calibration`](super::Calibration) measured, and on which hardware.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Profile {
    version: u64,
    hardware: Hardware,
    pub(super) drives: Vec<Drive>,
    pub(super) gpus: Vec<Gpu>,
    pub(super) compute: Option<Compute>,
}

/// One direction of a link.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rate {
    /// What 2 MiB transfers reach, four at a time.
    pub bytes_per_second: f64,
    /// What one 4 KiB transfer takes alone.
    pub latency_seconds: f64,
}

/// Both directions of a link.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Duplex {
    /// Toward compute: from a drive to the host, or from the host to a GPU.
    pub inward: Rate,
    /// Away from it.
    pub outward: Rate,
}

/// A measured drive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Drive {
    /// Its model and size, by which it is recognised.
    pub name: String,
    /// How it was read and written.
    pub mode: String,
    /// Its link to host memory, on an idle machine.
    pub link: Duplex,
    /// The same while the CPU decodes.
    pub streaming: Option<Streaming>,
}

/// How a drive and the CPU slow each other, since they share memory and cores.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Streaming {
    /// The rate at which weights arrive.
    pub bytes_per_second: f64,
    /// What each transfer costs beyond its bytes, with others queued behind it.
    pub seconds_per_move: f64,
    /// What each streamed byte adds to the time spent computing.
    pub compute_seconds_per_byte: f64,
}

/// A measured GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gpu {
    /// The driver's name for it, by which it is recognised.
    pub name: String,
    /// Its link to pinned host memory.
    pub link: Duplex,
}

/// The decoder's speed on the CPU, with 16-bit weights that are resident.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Compute {
    /// The rate at which one token reads weights.
    pub bytes_per_second: f64,
    /// What a layer costs whatever its size.
    pub seconds_per_layer: f64,
    /// Weights times tokens a second, when many tokens share a pass.
    pub products_per_second: f64,
    /// The same for attention, whose weights are the cached keys and values.
    pub attention_products_per_second: f64,
    /// How far the timings strayed from their medians, as a share of those. A busy machine raises it.
    pub spread: f64,
}

#[derive(Deserialize)]
#[serde(expecting = "a profile")]
struct Format {
    version: u64,
}

/// Private, so that no profile is read without its checks.
#[derive(Deserialize)]
#[serde(remote = "Profile")]
struct Unchecked {
    version: u64,
    hardware: Hardware,
    drives: Vec<Drive>,
    gpus: Vec<Gpu>,
    compute: Option<Compute>,
}

impl Profile {
    pub(super) fn empty() -> Self {
        let hardware = Hardware::here();
        Self { version: VERSION, hardware, drives: Vec::new(), gpus: Vec::new(), compute: None }
    }

    /// `$OFFRAMP_PROFILE`, or else `offramp/profile.json` in `$XDG_CONFIG_HOME` or `~/.config`.
    /// `None` if the first is set but empty, or if none is set.
    pub fn default_path() -> Option<PathBuf> {
        let named = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        if env::var_os("OFFRAMP_PROFILE").is_some() {
            return named("OFFRAMP_PROFILE");
        }
        let folder = named("XDG_CONFIG_HOME").or_else(|| Some(named("HOME")?.join(".config")))?;
        Some(folder.join("offramp/profile.json"))
    }

    /// The profile at the [default path](Self::default_path), if there is one.
    ///
    /// An error's text is a notice for the user. The caller can go on without a profile.
    pub fn saved() -> Result<Option<Self>, Error> {
        let path = Self::default_path().filter(|path| path.exists());
        path.map(Self::open).transpose().map_err(|cause| {
            bad(format!("The profile is ignored: {cause}. `offramp calibrate` makes a new one."))
        })
    }

    /// Reads a profile, and refuses one from other hardware.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let in_file = |cause: &dyn Display| bad(format!("{}: {cause}", path.display()));
        let text = read_text(path, MAX_FILE_BYTES).map_err(|cause| in_file(&cause))?;
        let profile = Self::from_json(&text).map_err(|cause| in_file(&cause))?;
        let here = Hardware::here();
        if !profile.hardware.is_like(&here) {
            let (path, there, here) =
                (path.display(), profile.hardware.describe(), here.describe());
            return Err(bad(format!("{path} is from other hardware, {there}, and this is {here}")));
        }
        Ok(profile)
    }

    /// Parses a profile from any hardware.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        let text = text.trim_start_matches('\u{feff}');
        let Format { version } = serde_json::from_str(text).map_err(bad)?;
        if version != VERSION {
            return Err(bad(format!("its version is {version}, and only {VERSION} is supported")));
        }
        let profile =
            Unchecked::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(bad)?;
        if !profile.is_plausible() {
            return Err(bad("a rate or a time in it is out of range"));
        }
        Ok(profile)
    }

    /// The text that [`save`](Self::save) writes.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it has no maps") + "\n"
    }

    /// Replaces the file at `path` in one step. The other drives of a profile there are kept, if it
    /// is this machine's.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let (path, mut merged) = (path.as_ref(), self.clone());
        let earlier = Self::open(path).into_iter().flat_map(|earlier| earlier.drives);
        merged
            .drives
            .extend(earlier.filter(|old| self.drives.iter().all(|new| new.name != old.name)));
        let write = || {
            // Through a symbolic link, and never over a device such as /dev/null.
            let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
            if path.exists() && !path.is_file() {
                return Err(io::Error::other("it is not a plain file"));
            }
            let folder = path.parent().unwrap_or(&path);
            fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(merged.to_json().as_bytes())?;
            Ok(file.persist(&path).map(drop)?)
        };
        write().map_err(|cause: io::Error| {
            Error::new(ErrorKind::Io, format!("cannot save {}: {cause}", path.display()))
        })
    }

    /// The measured drives, the latest first.
    pub fn drives(&self) -> &[Drive] {
        &self.drives
    }

    /// The measured GPUs.
    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    /// The decoder's speed on the CPU, if the calibration was built with it.
    pub fn compute(&self) -> Option<Compute> {
        self.compute
    }

    /// The drive that holds `path`, if it was measured.
    pub fn drive(&self, path: &Path) -> Option<&Drive> {
        let name = drive_of(path)?;
        self.drives.iter().find(|drive| drive.name == name)
    }

    fn is_plausible(&self) -> bool {
        let (mut rates, mut times) = (Vec::new(), Vec::new());
        let links = self.drives.iter().map(|drive| drive.link);
        for Duplex { inward, outward } in links.chain(self.gpus.iter().map(|gpu| gpu.link)) {
            rates.extend([inward.bytes_per_second, outward.bytes_per_second]);
            times.extend([inward.latency_seconds, outward.latency_seconds]);
        }
        for streaming in self.drives.iter().filter_map(|drive| drive.streaming) {
            rates.push(streaming.bytes_per_second);
            times.extend([streaming.seconds_per_move, streaming.compute_seconds_per_byte]);
        }
        if let Some(cpu) = self.compute {
            rates.extend([
                cpu.bytes_per_second,
                cpu.products_per_second,
                cpu.attention_products_per_second,
            ]);
            times.push(cpu.seconds_per_layer);
        }
        rates.iter().all(|rate| (1e3..1e18).contains(rate))
            && times.iter().all(|time| (0.0..60.0).contains(time))
            && self.compute.is_none_or(|cpu| (0.0..=MAX_SPREAD).contains(&cpu.spread))
    }
}

fn bad(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidData, message)
}
