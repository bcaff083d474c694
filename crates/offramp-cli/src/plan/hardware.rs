//! The machine to plan for: this one or an imported one, with any part replaced by name.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use offramp::calibration::Profile;
use offramp::forecast::{Description, Setup};
use offramp::topo::Topology;

use crate::catalog::{Overlays, memory_size};

#[derive(Args)]
#[command(next_help_heading = "The machine (by default, this one)")]
#[group(args = ["topology", "gpu", "gpu_memory", "gpu_link", "cpu", "host_memory", "disk"])]
pub(super) struct Hardware {
    /// Start from a file or folder that `offramp topo --from` reads
    #[arg(long, value_name = "FILE|FOLDER")]
    topology: Option<PathBuf>,
    /// A name from `offramp catalog`, or `none`
    #[arg(long, value_name = "NAME")]
    gpu: Option<String>,
    /// The GPU's memory [default: from the catalog]
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    gpu_memory: Option<u64>,
    /// The GPU's link, such as "PCIe 3.0 x8" or 12GB/s [default: from the catalog]
    #[arg(long, value_name = "NAME|RATE")]
    gpu_link: Option<String>,
    /// Compute on a CPU with this memory, such as "DDR5-5600 x2"
    #[arg(long, value_name = "NAME", conflicts_with = "gpu")]
    cpu: Option<String>,
    /// The host's memory, such as 64GiB
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    host_memory: Option<u64>,
    /// The drive, such as "NVMe Gen4", "SATA SSD" or 3.5GB/s
    #[arg(long, value_name = "NAME|RATE")]
    disk: Option<String>,
    #[command(flatten)]
    overlays: Overlays,
}

impl Hardware {
    /// The files that it reads.
    pub(super) fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.topology
            .clone()
            .into_iter()
            .chain(self.overlays.files())
            .chain(Profile::default_path())
    }

    /// Unless it is named, the drive is the one that holds `input`.
    pub(super) fn setup(&self, input: &Path) -> Result<Setup> {
        let catalog = self.overlays.load()?;
        let mut machine = match &self.topology {
            Some(path) => Description::from_topology(&Topology::open(path)?),
            None => {
                let mut here = Description::this_machine();
                // A GPU by name is asked about at its best, and not in this machine's slot.
                if self.gpu.is_some() {
                    here = here.without_gpu();
                }
                match Profile::saved().inspect_err(|notice| note!("{notice}")) {
                    Ok(Some(profile)) => here.profile(profile, input),
                    _ => here,
                }
            }
        };
        machine = match (&self.gpu, &self.cpu) {
            (Some(name), _) if name.trim().eq_ignore_ascii_case("none") => machine.without_gpu(),
            (Some(name), _) => machine.gpu(name),
            (None, Some(name)) => machine.without_gpu().cpu(name),
            (None, None) => machine,
        };
        machine = self.gpu_memory.into_iter().fold(machine, Description::gpu_memory_bytes);
        machine = self.gpu_link.iter().fold(machine, Description::gpu_link);
        machine = self.host_memory.into_iter().fold(machine, Description::host_memory_bytes);
        Ok(self.disk.iter().fold(machine, Description::disk).resolve(&catalog)?)
    }
}
