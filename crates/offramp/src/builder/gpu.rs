//! A runtime's tiers on a GPU.

use bytesize::ByteSize;
use offramp_cuda::{CudaEngine, CudaStore};
use offramp_plan::CyclicPlanner;
use offramp_transfer::Space;

use crate::free_memory::Free;
use crate::gpu::Gpu;
use crate::gpu_shares::{GPU_MARGIN, beside_sequence, lookahead_bytes, needs_in_host};
use crate::shares::Sequence;
use crate::sizing::{HOST_MARGIN, resolve};
use crate::{Budget, Builder, Error};

/// What a memory limit leaves for the kernels that CUDA's libraries load into the host when they are first used.
const LIBRARY_BYTES: u64 = 1 << 30;

impl Builder {
    pub(crate) fn tiers_on_gpu(
        &mut self,
        Gpu { device, .. }: &Gpu,
        notes: &mut Vec<String>,
    ) -> Result<offramp_sched::Builder, Error> {
        let source = format!("on cuda:{} ({})", device.index(), device.name());
        let free = Free { bytes: device.free_bytes()?, source };
        let [sequence_bytes, embedding_bytes] = self.sequence_and_embedding_bytes();
        let free = beside_sequence(free, if self.budget.is_none() { sequence_bytes } else { 0 });
        let (bytes, reason) = resolve(self.budget, self.needs, Some(free), GPU_MARGIN)?;
        notes.extend(reason.map(|reason| format!("The budget is {}: {reason}.", ByteSize(bytes))));

        let needs = self.needs.map(|needs| needs_in_host(needs, bytes, embedding_bytes));
        // Keys, values and activations are on the GPU.
        let in_host = Sequence { other_bytes: self.sequence().other_bytes, ..Sequence::default() };
        let libraries = if self.needs.is_some() { LIBRARY_BYTES } else { 0 };
        let limited = self.shares_of_limit(self.host_budget, needs, in_host, libraries)?;
        notes.extend(limited.map(|shares| {
            format!("The memory limit leaves a host budget of {}.", ByteSize(shares.budget_bytes))
        }));
        let host_budget =
            limited.map(|shares| Budget::Bytes(shares.budget_bytes)).or(self.host_budget);
        let (host_bytes, reason) = resolve(host_budget, needs, Free::in_host(), HOST_MARGIN)
            .map_err(|cause| Error::new(cause.kind(), format_args!("in host memory, {cause}")))?;
        notes.extend(
            reason.map(|reason| format!("The host budget is {}: {reason}.", ByteSize(host_bytes))),
        );

        #[cfg(feature = "candle")]
        {
            let most = offramp_candle::Footprint::device_block_bytes(bytes.min(host_bytes));
            self.block_bytes = Some(self.block_bytes.map_or(most, |given| given.min(most)));
        }

        self.place(Some(device.pci_address()), host_bytes, notes)?;
        let memory = Space::new(CudaStore::new(device, bytes)?);
        let engine = self.placement.on_node(|| CudaEngine::new(device))?;
        let loan = self.placement.on_node(|| {
            self.borrow(bytes + host_bytes, bytes.min(host_bytes), Some((&memory, &engine)), notes)
        })?;
        let pool = self.placement.pool().registrar(device.registrar());
        let host = self.host_store(host_bytes, pool, loan.as_ref(), notes)?;
        let tiers = offramp_sched::Runtime::builder(memory)
            .planner(CyclicPlanner::with_lookahead(lookahead_bytes(bytes)));
        self.with_last_tier(tiers.tier(host, engine), loan)
    }

    /// What the model's sequence takes on the GPU, and its embedding in the host.
    fn sequence_and_embedding_bytes(&self) -> [u64; 2] {
        #[cfg(feature = "candle")]
        if let Some((config, checkpoint)) = self.config.as_ref().zip(self.checkpoint.as_ref()) {
            let files = Vec::from_iter(checkpoint.files().cloned());
            let [name, _] = config.description().tables(checkpoint.tensors(), &files);
            let Some(embedding) = checkpoint.tensors().get(name) else { return [0; 2] };
            let bytes = embedding.store_range.end - embedding.store_range.start;
            // The pass has the embedding's type.
            let element_bytes = if embedding.dtype == "F32" { 4 } else { 2 };
            let tokens = self.sequence_tokens.unwrap_or(super::limit::ASSUMED_TOKENS);
            // Its blocks are padded.
            return [config.sequence_device_bytes(tokens, element_bytes), bytes + bytes / 64];
        }
        [0; 2]
    }
}
