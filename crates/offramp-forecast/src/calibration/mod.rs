//! Measures this machine, and keeps the result as a [`Profile`] that runtimes and forecasts use.
//!
//! ```
//! use std::time::Duration;
//! use offramp_forecast::calibration::Calibration;
//!
//! let profile = Calibration::default().time(Duration::from_millis(200)).run()?;
//! println!("{:.1} GB/s", profile.drives()[0].link.inward.bytes_per_second / 1e9);
//! # Ok::<(), offramp_forecast::Error>(())
//! ```

#[cfg(feature = "candle")]
mod decoding;
#[cfg(feature = "cuda")]
mod gpu;
mod hardware;
mod link;
mod profile;

use std::path::{Path, PathBuf};
use std::time::Duration;

use link::{BLOCK_BYTES, BLOCKS_IN_FLIGHT, Route};
use offramp_topo::host;
use offramp_transfer::{DiskEngine, DiskStore, Engine, HostStore, IoMode, Space};
pub use profile::{Compute, Drive, Duplex, Gpu, Profile, Rate, Streaming};

use crate::{Error, ErrorKind};

const DEFAULT_TIME: Duration = Duration::from_secs(12);
/// More than a drive's own cache.
const MAX_FILE_BYTES: u64 = 1 << 30;
const BUFFER_BYTES: u64 = BLOCK_BYTES * BLOCKS_IN_FLIGHT as u64;

/// Measures a drive, every GPU's link, and decoding on the current rayon pool.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Calibration {
    folder: Option<PathBuf>,
    time: Option<Duration>,
}

impl Calibration {
    /// Measures the drive that holds `folder`, in nameless files of up to 1 GiB. The default is
    /// where a runtime would spill.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Sets about how long it measures for. The default is 12 seconds.
    pub fn time(self, time: Duration) -> Self {
        Self { time: Some(time), ..self }
    }

    /// Measures. Whatever else runs meanwhile lowers the figures.
    pub fn run(&self) -> Result<Profile, Error> {
        let folder = self.folder.clone().or_else(host::disk_folder).ok_or_else(|| {
            Error::new(ErrorKind::Io, "no temporary folder is on a disk: name one to measure")
        })?;
        let time = self.time.unwrap_or(DEFAULT_TIME);
        let mut profile = Profile::empty();
        #[cfg(feature = "candle")]
        let began = std::time::Instant::now();
        profile.drives.push(drive(&folder, time / 6)?);
        #[cfg(feature = "cuda")]
        profile.gpus.extend(gpu::measure_all(time / 6)?);
        #[cfg(feature = "candle")]
        {
            let drive = &mut profile.drives[0];
            let left = time.saturating_sub(began.elapsed()).max(time / 3);
            let (compute, streaming) = decoding::measure(&folder, drive.link, left)?;
            (profile.compute, drive.streaming) = (Some(compute), Some(streaming));
        }
        Ok(profile)
    }
}

fn drive(folder: &Path, time: Duration) -> Result<Drive, Error> {
    let file = DiskStore::spill(folder, MAX_FILE_BYTES, IoMode::default())?;
    let free_bytes = host::room_bytes(folder).unwrap_or(u64::MAX);
    let file_bytes =
        (free_bytes / 4 / BLOCK_BYTES * BLOCK_BYTES).clamp(BUFFER_BYTES, MAX_FILE_BYTES);
    let (engine, host, disk) = (DiskEngine::new(&file)?, noise()?, Space::new(file));
    let write = Route { engine: &engine, from: (&host, BUFFER_BYTES), to: (&disk, file_bytes) };
    let (outward, written_bytes) = write.measure(time / 2)?;
    // A hole in the file would be read without the drive.
    let read = Route { engine: &engine, from: (&disk, written_bytes), to: (&host, BUFFER_BYTES) };
    Ok(Drive {
        name: hardware::drive_of(folder).unwrap_or_default(),
        mode: engine.mode(),
        link: Duplex { inward: read.measure(time / 2)?.0, outward },
        streaming: None,
    })
}

/// Host memory with bytes that no drive can compress.
fn noise() -> Result<Space, Error> {
    let host = Space::new(HostStore::new(BUFFER_BYTES)?);
    let (mut buffer, mut state) = (host.allocate(BUFFER_BYTES)?, 1u64);
    for word in buffer.bytes_mut().unwrap_or_default().chunks_exact_mut(8) {
        state = (state ^ state >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        word.copy_from_slice(&state.to_le_bytes());
    }
    Ok(host)
}
