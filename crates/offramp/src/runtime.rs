use std::ops::Deref;
use std::path::Path;
use std::time::Duration;

use offramp_sched::SourceId;
use offramp_transfer::{DiskEngine, DiskStore, SourceFile, StoreKind};

use crate::Error;
use crate::calibration::{Duplex, Profile};
use crate::placement::Placement;

/// A [scheduler](offramp_sched::Runtime) on this machine's GPU, RAM and disk.
#[derive(Clone, Debug)]
pub struct Runtime {
    pub(crate) scheduler: offramp_sched::Runtime,
    pub(crate) kv: Option<offramp_sched::Runtime>,
    /// Zero leaves the decoder's default.
    #[cfg(feature = "candle")]
    pub(crate) tokens_per_pass: usize,
    #[cfg(feature = "candle")]
    pub(crate) block_bytes: Option<u64>,
    pub(crate) notes: Vec<String>,
    pub(crate) io_mode: offramp_transfer::IoMode,
    pub(crate) profile: Option<Profile>,
    pub(crate) placement: Placement,
    #[cfg(feature = "cuda")]
    pub(crate) gpu: Option<crate::gpu::Gpu>,
}

impl Runtime {
    /// What was chosen for the caller and why, a sentence each.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The calibration that its first plans are made with, if there is one for this machine.
    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref()
    }

    /// Its NUMA node, NIC and spill folder, with the reasons.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// The scheduler that holds its decoders' keys and values, if they have a budget of their own:
    /// under [a limit](crate::Builder::memory), or when a default budget cannot leave room for all of them.
    pub fn kv_scheduler(&self) -> Option<&offramp_sched::Runtime> {
        self.kv.as_ref()
    }

    /// Adds `files` as one source, laid out as [`DiskStore::over`] does, in this runtime's disk mode
    /// and on its node.
    pub fn attach_files(&self, files: &[SourceFile]) -> Result<SourceId, Error> {
        files.first().into_iter().for_each(|file| self.expect_disk(file.path()));
        let store = DiskStore::over(files, self.io_mode)?;
        let engine = self.placement.on_node(|| DiskEngine::new(&store))?;
        Ok(self.attach(store, engine)?)
    }

    pub(crate) fn expect_disk(&self, path: &Path) {
        self.expect(
            StoreKind::Host,
            StoreKind::Disk,
            self.profile().and_then(|profile| Some(profile.drive(path)?.link)),
        );
    }

    pub(crate) fn expect(&self, near: StoreKind, far: StoreKind, link: Option<Duplex>) {
        let Some(Duplex { inward, outward, .. }) = link else { return };
        for (from, to, rate) in [(far, near, inward), (near, far, outward)] {
            self.expect_link(
                from,
                to,
                rate.bytes_per_second,
                Duration::from_secs_f64(rate.latency_seconds),
            );
        }
    }
}

impl Deref for Runtime {
    type Target = offramp_sched::Runtime;

    fn deref(&self) -> &Self::Target {
        &self.scheduler
    }
}

#[cfg(feature = "cuda")]
impl Runtime {
    /// The GPU that it computes on, if any. Leases there need [a stream](offramp_sched::Runtime::on_stream).
    pub fn gpu(&self) -> Option<&offramp_cuda::Device> {
        self.gpu.as_ref().map(|gpu| &gpu.device)
    }

    pub(crate) fn expect_gpu(&self) {
        let link = self.profile().zip(self.gpu()).and_then(|(profile, gpu)| {
            Some(profile.gpus().iter().find(|it| it.name == gpu.name())?.link)
        });
        self.expect(StoreKind::Device, StoreKind::Host, link);
    }
}
