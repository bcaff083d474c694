//! Choosing a runtime's tiers.

mod borrowing;
#[cfg(feature = "cuda")]
mod gpu;
mod limit;

use std::path::PathBuf;

use offramp_mr::MRManageStrategy;
use offramp_transfer::{DiskEngine, DiskStore, HostStore, IoMode};

use crate::calibration::Profile;
use crate::placement::{Pick, Placement, Request};
use crate::remote::{Loan, Remote};
use crate::shares::Shares;
use crate::sizing::Needs;
use crate::{Budget, Device, Error, ErrorKind, Runtime};

/// Sets up a [`Runtime`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    pub(crate) budget: Option<Budget>,
    pub(crate) host_budget: Option<Budget>,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) left_bytes: u64,
    pub(crate) sequence_tokens: Option<usize>,
    device: Option<Device>,
    pub(crate) needs: Option<Needs>,
    #[cfg(feature = "candle")]
    pub(crate) checkpoint: Option<std::sync::Arc<offramp_transfer::Checkpoint>>,
    #[cfg(feature = "candle")]
    pub(crate) config: Option<offramp_candle::Config>,
    #[cfg(feature = "candle")]
    pub(crate) block_bytes: Option<u64>,
    pub(crate) request: Request,
    pub(crate) placement: Placement,
    profile: Option<Profile>,
    pub(crate) io_mode: IoMode,
    pub(crate) remote: Option<(Remote, u64)>,
}

impl Builder {
    /// Sets the budget of the tier that computes, all of which is mapped at once. The default is three
    /// quarters of what is free in RAM and under the cgroup's limit, or seven eighths of a GPU's,
    /// less what [the sequence](Self::sequence_tokens) takes.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// Sets the budget of the pinned host memory behind a GPU. The default is the host's default
    /// budget, or what the GPU cannot hold of the model if that is less.
    pub fn host_budget(self, budget: Budget) -> Self {
        Self { host_budget: Some(budget), ..self }
    }

    /// Sets where to compute. The default is [`Device::Auto`] for a model, and otherwise the CPU,
    /// since a lease on a GPU has addresses in place of bytes.
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Sets where written tensors spill. The default is the first of `$TMPDIR`, `/var/tmp` and the
    /// current folder that is writable and on a disk, and with none nothing spills. With `$TMPDIR`
    /// unset, a GPU's own drive comes first if it is nearer, is mounted writable and has as much room.
    pub fn spill_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { request: Request { spill_folder: Some(folder.into()), ..self.request }, ..self }
    }

    /// Sets the NUMA node for host memory and I/O threads. The default is the GPU's. For the CPUs
    /// it is the node that the process is confined to, if there is one.
    pub fn numa_node(self, node: Pick<u32>) -> Self {
        Self { request: Request { numa_node: node, ..self.request }, ..self }
    }

    /// Sets the NIC for RDMA, by verbs device or PCI address. The default is the nearest one.
    pub fn nic(self, nic: Pick<String>) -> Self {
        Self { request: Request { nic, ..self.request }, ..self }
    }

    /// Sets the best way of doing disk I/O to try.
    pub fn io_mode(self, io_mode: IoMode) -> Self {
        Self { io_mode, ..self }
    }

    /// Sets the links' measured speeds. The default is the [saved](Profile::saved) profile, if there is one.
    pub fn profile(self, profile: Profile) -> Self {
        Self { profile: Some(profile), ..self }
    }

    /// Maps the budget and opens the spill file. A budget above the free memory is refused.
    pub fn build(self) -> Result<Runtime, Error> {
        self.build_with(|scheduler| scheduler)
    }

    /// As [`build`](Self::build), with a last word on the scheduler: another planner, policy or tier.
    pub fn build_with(
        mut self,
        adjust: impl FnOnce(offramp_sched::Builder) -> offramp_sched::Builder,
    ) -> Result<Runtime, Error> {
        let mut notes = Vec::new();
        self.profile = self.profile.or_else(|| {
            Profile::saved().inspect_err(|notice| notes.push(notice.to_string())).ok()?
        });
        let gpu = match self.device.or(self.needs.map(|_| Device::Auto)) {
            None | Some(Device::Cpu) => None,
            Some(Device::Cuda(index)) => Some(open_gpu(index, self.needs.is_some())?),
            Some(Device::Auto) => open_gpu(0, true)
                .inspect_err(|cause| notes.push(format!("Running on the CPU: {cause}.")))
                .ok(),
        };
        let (tiers, shares) = match &gpu {
            #[cfg(feature = "cuda")]
            Some(gpu) => (self.tiers_on_gpu(gpu, &mut notes)?, Shares::of_weights(0)),
            _ => {
                let shares = self.shares_on_cpu(&mut notes)?;
                (self.tiers_on_cpu(shares, &mut notes)?, shares)
            }
        };
        let runtime = Runtime {
            kv: (shares.kv_bytes > 0).then(|| self.kv_scheduler(shares.kv_bytes)).transpose()?,
            #[cfg(feature = "candle")]
            tokens_per_pass: shares.tokens_per_pass,
            #[cfg(feature = "candle")]
            block_bytes: self.block_bytes,
            profile: self.profile,
            placement: self.placement,
            scheduler: adjust(tiers).build(),
            notes,
            io_mode: self.io_mode,
            #[cfg(feature = "cuda")]
            gpu,
        };
        runtime
            .placement
            .spill_folder()
            .iter()
            .for_each(|folder| runtime.expect_disk(&folder.value));
        #[cfg(feature = "cuda")]
        runtime.expect_gpu();
        Ok(runtime)
    }

    fn tiers_on_cpu(
        &mut self,
        shares: Shares,
        notes: &mut Vec<String>,
    ) -> Result<offramp_sched::Builder, Error> {
        let bytes = shares.budget_bytes;
        if self.host_budget.is_some() {
            notes.push("The host budget is for memory behind a GPU, so it is not used.".into());
        }
        self.place(None, bytes + shares.kv_bytes, notes)?;
        let loan = self.placement.on_node(|| self.borrow(bytes, bytes, None, notes))?;
        let host = self.host_store(bytes, self.placement.pool(), loan.as_ref(), notes)?;
        self.with_last_tier(offramp_sched::Runtime::builder(host), loan)
    }

    /// Keys and values have tiers of their own, so that the budget stays the weights' alone, and so
    /// that they spill to a local disk whatever the weights stream from.
    fn kv_scheduler(&self, bytes: u64) -> Result<offramp_sched::Runtime, Error> {
        let host = self.host_store(bytes, self.placement.pool(), None, &mut Vec::new())?;
        Ok(self.with_last_tier(offramp_sched::Runtime::builder(host), None)?.build())
    }

    /// Chooses the node, the NIC and the drive, for the GPU at a PCI address or for the CPU.
    pub(crate) fn place(
        &mut self,
        gpu: Option<&str>,
        host_bytes: u64,
        notes: &mut Vec<String>,
    ) -> Result<(), Error> {
        self.placement =
            Request { gpu: gpu.map(Into::into), host_bytes, ..self.request.clone() }.choose()?;
        notes.extend(self.placement.numa_node().map(|node| {
            format!("Host memory and I/O threads are on NUMA node {}: {}.", node.value, node.reason)
        }));
        notes.extend(self.placement.warning().map(|warning| format!("Host {warning}.")));
        #[cfg(feature = "rdma")]
        if let Some((Remote::Rdma(client), _)) = &mut self.remote {
            for address in client.addresses().to_owned() {
                if let Some(source) = self.placement.source_for(address.ip())? {
                    notes.push(format!("RDMA goes from {}: {}.", source.value, source.reason));
                    *client = client.clone().source(address, source.value);
                }
            }
        }
        Ok(())
    }

    pub(crate) fn host_store(
        &self,
        bytes: u64,
        pool: offramp_mr::Builder,
        loan: Option<&Loan>,
        notes: &mut Vec<String>,
    ) -> Result<HostStore, Error> {
        // Registering now reports the locked-memory limit here, and not as a failed transfer.
        let registrars = loan.into_iter().flat_map(Loan::registrars);
        let pool =
            registrars.fold(pool, offramp_mr::Builder::registrar).strategy(MRManageStrategy::Raw);
        let pool = pool.build()?;
        let store = HostStore::in_pool(&pool, bytes)?;
        notes.extend(
            pool.stats().numa_refusal.map(|cause| format!("Host memory is not bound: {cause}.")),
        );
        Ok(store)
    }

    pub(crate) fn with_last_tier(
        &self,
        tiers: offramp_sched::Builder,
        loan: Option<Loan>,
    ) -> Result<offramp_sched::Builder, Error> {
        if let Some(loan) = loan {
            return Ok(loan.add_to(tiers));
        }
        let Some(folder) = self.placement.spill_folder() else {
            return Ok(tiers);
        };
        // The file is sparse, so its real limit is the disk, which a failed write reports.
        let spill = DiskStore::spill(&folder.value, 1 << 50, self.io_mode)?;
        let engine = self.placement.on_node(|| DiskEngine::new(&spill))?;
        Ok(tiers.tier(spill, engine))
    }
}

#[cfg(feature = "cuda")]
type Gpu = crate::gpu::Gpu;
#[cfg(not(feature = "cuda"))]
type Gpu = std::convert::Infallible;

#[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
fn open_gpu(index: usize, needs_kernels: bool) -> Result<Gpu, Error> {
    #[cfg(feature = "cuda")]
    if cfg!(feature = "candle-cuda") || !needs_kernels {
        return Gpu::open(index);
    }
    let feature = if needs_kernels { "candle-cuda" } else { "cuda" };
    Err(Error::new(ErrorKind::Device, format!("a GPU needs the `{feature}` feature")))
}

impl Runtime {
    /// Starts on a runtime with every choice left to the machine.
    pub fn builder() -> Builder {
        Builder::default()
    }
}
