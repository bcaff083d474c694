//! Enough of a machine's identity to tell when a profile is another's.

use std::path::Path;

use bytesize::ByteSize;
use offramp_topo::host::{is_in_memory, kernel_file};
use rustix::fs::{major, minor, stat, statvfs};
use serde::{Deserialize, Serialize};

/// The kernel keeps a little more or less for itself from boot to boot.
const MEMORY_TOLERANCE: f64 = 0.05;
/// What `/proc/cpuinfo` calls the model on x86, Arm and POWER.
const MODEL_FIELDS: [&str; 3] = ["model name", "CPU part", "cpu"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Hardware {
    cpu: String,
    cpus: usize,
    memory_bytes: u64,
}

impl Hardware {
    pub(super) fn here() -> Self {
        let read = |path| kernel_file(path).unwrap_or_default();
        let (cpus, memory) = (read("/proc/cpuinfo"), read("/proc/meminfo"));
        let model = MODEL_FIELDS.iter().find_map(|field| values(&cpus, field).next());
        let kib = values(&memory, "MemTotal").next().map(|size| size.trim_end_matches(" kB"));
        Self {
            cpu: model.unwrap_or("an unnamed CPU").into(),
            cpus: values(&cpus, "processor").count(),
            memory_bytes: kib.and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0) << 10,
        }
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        let gap = self.memory_bytes.abs_diff(other.memory_bytes) as f64;
        (&self.cpu, self.cpus) == (&other.cpu, other.cpus)
            && gap <= self.memory_bytes as f64 * MEMORY_TOLERANCE
    }

    pub(super) fn describe(&self) -> String {
        format!("{} x {:?} with {}", self.cpus, self.cpu, ByteSize(self.memory_bytes))
    }
}

fn values<'a>(text: &'a str, field: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.filter(move |(name, _)| name.trim() == field).map(|(_, value)| value.trim())
}

/// The model and size of the drive that holds `path`, which outlast a renumbering of devices.
/// Where no one block device does, as under overlayfs, the file system's size stands in.
pub(super) fn drive_of(path: &Path) -> Option<String> {
    let number = stat(path).ok()?.st_dev;
    let mut device = format!("/sys/dev/block/{}:{}", major(number), minor(number));
    if Path::new(&device).join("partition").exists() {
        device += "/..";
    }
    let read = |name| Some(kernel_file(format!("{device}/{name}")).ok()?.trim().to_owned());
    Some(match read("size").and_then(|sectors| sectors.parse::<u64>().ok()) {
        Some(sectors) => {
            let model = read("device/model").unwrap_or("a drive".into());
            format!("{model} of {}", ByteSize(sectors.saturating_mul(512)))
        }
        None => {
            let system = statvfs(path).ok()?;
            let kind =
                if is_in_memory(path) { "memory, not a drive: a tmpfs" } else { "a file system" };
            format!("{kind} of {}", ByteSize(system.f_blocks.saturating_mul(system.f_frsize)))
        }
    })
}
