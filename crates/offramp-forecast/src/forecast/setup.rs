//! A machine with a price on each of its parts.

use offramp_catalog::Basis;
use offramp_plan::{Link, Machine};
use serde::Serialize;

use crate::calibration::{Duplex, Streaming};

/// The error band of a figure that was measured here, and of a link that was not.
pub(super) const MEASURED_ERROR: f64 = 0.15;
const RATED_LINK_ERROR: f64 = 0.25;
/// What a tier leaves for the system, the driver and activations: this share, and at least this much.
const RESERVED_SHARE: u64 = 16;
const MIN_RESERVED_BYTES: u64 = 512 << 20;
const DRIVE_BYTES: u64 = 1 << 50;

/// A [`Description`](super::Description) with every figure looked up.
#[derive(Clone, Debug, Serialize)]
pub struct Setup {
    /// The GPU, or else the CPU, and the rate at which it reads weights.
    pub compute: Priced,
    /// The GPU's memory. `None` if compute is in host memory.
    pub gpu_memory_bytes: Option<u64>,
    /// The GPU's link to the host.
    pub gpu_link: Option<Priced>,
    /// The host's memory.
    pub host_memory_bytes: u64,
    /// The drive.
    pub disk: Priced,
    #[serde(skip)]
    pub(super) processor: Processor,
    #[serde(skip)]
    pub(super) speed: Speed,
    /// Link `i` joins tier `i` to the next.
    #[serde(skip)]
    pub(super) links: Vec<Duplex>,
    #[serde(skip)]
    pub(super) streaming: Option<Streaming>,
    #[serde(skip)]
    pub(super) notes: Vec<String>,
}

/// A part of a [`Setup`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Priced {
    /// What it is.
    pub name: String,
    /// Its rate toward compute.
    pub bytes_per_second: f64,
    /// How that is known.
    pub basis: Basis,
}

/// What computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Processor {
    Cpu,
    NvidiaGpu,
    OtherGpu,
}

/// The time that compute takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Speed {
    pub(super) bytes_per_second: f64,
    pub(super) seconds_per_layer: f64,
    /// The products a second with weights, and with the KV cache.
    pub(super) products: Option<[f64; 2]>,
    pub(super) error: f64,
}

impl Setup {
    /// What was assumed for want of a fact.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Its tiers, less a reserve for the system, and its links in both directions.
    pub fn machine(&self) -> Machine {
        let mut machine = self.tiers(&self.rooms(), DRIVE_BYTES);
        for (near, Duplex { inward, outward }) in self.links.iter().enumerate() {
            for (from, to, rate) in [(near + 1, near, inward), (near, near + 1, outward)] {
                machine.add_link(Link::new(from, to, rate.bytes_per_second, rate.latency_seconds));
            }
        }
        machine
    }

    /// The tiers alone, with these sizes.
    pub(super) fn tiers(&self, rooms: &[u64], drive_bytes: u64) -> Machine {
        let mut machine = Machine::default();
        for (name, &bytes) in self.tier_names().iter().zip(rooms.iter().chain([&drive_bytes])) {
            machine.add_tier(*name, bytes);
        }
        machine
    }

    pub(super) fn tier_names(&self) -> &'static [&'static str] {
        &["gpu", "host", "disk"][usize::from(self.gpu_memory_bytes.is_none())..]
    }

    /// The size of each tier but the drive.
    pub(super) fn tier_bytes(&self) -> Vec<u64> {
        self.gpu_memory_bytes.into_iter().chain([self.host_memory_bytes]).collect()
    }

    /// The part of each that tensors may have.
    pub(super) fn rooms(&self) -> Vec<u64> {
        let reserve = |bytes: u64| (bytes / RESERVED_SHARE).max(MIN_RESERVED_BYTES.min(bytes / 4));
        self.tier_bytes().into_iter().map(|bytes| bytes - reserve(bytes)).collect()
    }

    pub(super) fn error(&self, limited_by_a_link: bool) -> f64 {
        let links = self.gpu_link.iter().chain([&self.disk]);
        match (limited_by_a_link, links.map(|link| link.basis).all(|by| by == Basis::Measured)) {
            (false, _) => self.speed.error,
            (true, true) if self.streaming.is_some() => self.speed.error.max(MEASURED_ERROR),
            (true, true) => MEASURED_ERROR,
            (true, false) => RATED_LINK_ERROR,
        }
    }
}
