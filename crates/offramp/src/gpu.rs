//! A runtime's tiers on a GPU.

use std::path::Path;

use bytesize::ByteSize;
use offramp_cuda::{CudaEngine, CudaStore};
use offramp_plan::CyclicPlanner;
use offramp_transfer::{Space, StoreKind};

use crate::free_memory::{FreeMemory, free_memory};
use crate::shares::Sequence;
use crate::sizing::{HOST_MARGIN, Margin, Needs, resolve};
use crate::{Budget, Builder, Error, Runtime};

/// cuBLAS and the loaded kernels take their part of this too.
const GPU_MARGIN: Margin = (8, 1 << 30);
/// The host memory that a model needs beyond what is kept there, for blocks to pass through.
const STAGING_BYTES: u64 = 256 << 20;
/// What a memory limit leaves for the kernels that CUDA's libraries load into the host when they are first used.
const LIBRARY_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug)]
pub(crate) struct Gpu {
    pub(crate) device: offramp_cuda::Device,
    #[cfg(feature = "candle-cuda")]
    pub(crate) candle: candle_core::Device,
}

impl Gpu {
    pub(crate) fn open(index: usize) -> Result<Self, Error> {
        // First, because candle panics where this gives the remedy.
        let device = offramp_cuda::Device::open(index)?;
        Ok(Self {
            device,
            #[cfg(feature = "candle-cuda")]
            candle: offramp_candle::cuda_device(index)
                .map_err(|cause| Error::new(crate::ErrorKind::Device, cause))?,
        })
    }
}

impl Builder {
    pub(crate) fn tiers_on_gpu(
        &mut self,
        Gpu { device, .. }: &Gpu,
        notes: &mut Vec<String>,
    ) -> Result<offramp_sched::Builder, Error> {
        let source = format!("on cuda:{} ({})", device.index(), device.name());
        let (mut free, sequence) =
            (FreeMemory { bytes: device.free_bytes()?, source }, self.sequence());
        if self.budget.is_none() && self.sequence_tokens.is_some() {
            free.bytes -= (sequence.kv_bytes / self.kv_narrowing()).min(free.bytes / 4 * 3);
            free.source += " beside the keys and values";
        }
        let (bytes, reason) = resolve(self.budget, self.needs, Some(free), GPU_MARGIN)?;
        notes.extend(reason.map(|reason| format!("The budget is {}: {reason}.", ByteSize(bytes))));
        // A copy takes microseconds, so it takes many in the queue to cover one wake-up.
        let lookahead = (bytes / 16).clamp(4 << 20, 128 << 20);

        let needs = self.needs.map(|needs| {
            // What makes way for the GPU's pool is kept in the host too.
            let streamed = needs.resident_bytes - bytes;
            let kept = if streamed > 0 { streamed + bytes.min(8 * lookahead) } else { 0 };
            Needs { resident_bytes: kept + STAGING_BYTES.min(needs.resident_bytes), ..needs }
        });
        // Keys, values and activations are on the GPU.
        let in_host = Sequence { other_bytes: sequence.other_bytes, ..Sequence::default() };
        let libraries = if self.needs.is_some() { LIBRARY_BYTES } else { 0 };
        let limited = self.shares_of_limit(self.host_budget, needs, in_host, libraries)?;
        notes.extend(limited.map(|shares| {
            format!("The memory limit leaves a host budget of {}.", ByteSize(shares.budget_bytes))
        }));
        let host_budget =
            limited.map(|shares| Budget::Bytes(shares.budget_bytes)).or(self.host_budget);
        let (host_bytes, reason) =
            resolve(host_budget, needs, free_memory(Path::new("/")), HOST_MARGIN).map_err(
                |cause| Error::new(cause.kind(), format_args!("in host memory, {cause}")),
            )?;
        notes.extend(
            reason.map(|reason| format!("The host budget is {}: {reason}.", ByteSize(host_bytes))),
        );

        self.place(Some(device.pci_address()), host_bytes, notes)?;
        let memory = Space::new(CudaStore::new(device, bytes)?);
        let engine = self.placement.on_node(|| CudaEngine::new(device))?;
        let loan = self.placement.on_node(|| {
            self.borrow(bytes + host_bytes, bytes.min(host_bytes), Some((&memory, &engine)), notes)
        })?;
        let pool = self.placement.pool().registrar(device.registrar());
        let host = self.host_store(host_bytes, pool, loan.as_ref(), notes)?;
        let tiers = offramp_sched::Runtime::builder(memory)
            .planner(CyclicPlanner::with_lookahead(lookahead));
        self.with_last_tier(tiers.tier(host, engine), loan)
    }

    /// How many times smaller than float32 a GPU's keys and values are, which have the weights' type.
    fn kv_narrowing(&self) -> u64 {
        #[cfg(feature = "candle")]
        if let Some(checkpoint) = &self.checkpoint
            && checkpoint.tensors().values().all(|tensor| tensor.dtype != "F32")
        {
            return 2;
        }
        1
    }
}

impl Runtime {
    /// The GPU that it computes on, if any. Leases there need [a stream](offramp_sched::Runtime::on_stream).
    pub fn gpu(&self) -> Option<&offramp_cuda::Device> {
        self.gpu.as_ref().map(|gpu| &gpu.device)
    }

    pub(crate) fn expect_gpu(&self) {
        let link =
            self.profile().zip(self.gpu()).and_then(|(profile, gpu)| profile.gpu(gpu.name()));
        self.expect(StoreKind::Device, StoreKind::Host, link);
    }
}
