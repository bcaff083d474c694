//! A builder's shares of host memory, under a limit on the whole process or under none.

use std::thread::available_parallelism;

use bytesize::ByteSize;
use offramp_topo::host;
use offramp_topo::host::{FreeMemory, claimed_bytes, peak_resident_bytes};

use crate::free_memory::Free;
use crate::shares::{Limit, Sequence, Shares};
use crate::sizing::{HOST_MARGIN, Needs, default_bytes, resolve};
use crate::{Budget, Builder, Error, ErrorKind};

/// What a limit is divided for when no length was given.
pub(crate) const ASSUMED_TOKENS: usize = 4096;

impl Builder {
    /// Keeps all that the process has resident within `bytes`: what it has when the runtime is built,
    /// and one model's weights, keys and values, and activations. Keys and values that do not fit
    /// spill to disk. A limit that is too small, or that the process has already been over, is
    /// refused with the smallest that works.
    ///
    /// With a [`budget`](Self::budget), the weights get just that. On a GPU it bounds host memory.
    /// It also makes malloc give large blocks back as they are freed, for the rest of the process's life.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.memory_bytes = Some(bytes);
        self
    }

    /// Leaves `bytes` of [the limit](Self::memory) for what the caller allocates after the runtime is built.
    pub fn leaving(mut self, bytes: u64) -> Self {
        self.left_bytes = bytes;
        self
    }

    /// Sets how long the model's sequence may get, its prompt included. A default budget then leaves
    /// room for its keys and values, and [a limit](Self::memory) is divided for it, and not for 4,096 tokens.
    pub fn sequence_tokens(mut self, tokens: usize) -> Self {
        self.sequence_tokens = Some(tokens);
        self
    }

    pub(crate) fn shares_on_cpu(&self, notes: &mut Vec<String>) -> Result<Shares, Error> {
        let mut sequence = self.sequence();
        if self.request.spill_folder.is_none() && host::disk_folder().is_none() {
            sequence.smallest_kv_bytes = sequence.kv_bytes;
        }
        if let Some(shares) = self.shares_of_limit(self.budget, self.needs, sequence, 0)? {
            let weights = ByteSize(shares.budget_bytes);
            notes.push(match self.needs {
                Some(_) => format!(
                    "The memory limit leaves {weights} for weights, and {}.",
                    shares.kv_in_words(sequence)
                ),
                None => format!("The memory limit leaves a budget of {weights}."),
            });
            return Ok(shares);
        }
        let free = Free::in_host();
        let all =
            free.as_ref().map(|free| (default_bytes(free.bytes, HOST_MARGIN), free.in_words()));
        let (bytes, mut reason) = resolve(self.budget, self.needs, free, HOST_MARGIN)?;
        let mut shares = Shares::of_weights(bytes);
        if let (Some(reason), Some((all, is_free)), Some(needs)) = (&mut reason, all, self.needs)
            && self.sequence_tokens.is_some()
        {
            shares = Shares::of_default(all, needs, sequence);
            if shares != Shares::of_weights(bytes) {
                *reason = format!("{is_free}, and that leaves {}", shares.kv_in_words(sequence));
            }
        }
        let bytes = ByteSize(shares.budget_bytes);
        notes.extend(reason.map(|reason| format!("The budget is {bytes}: {reason}.")));
        Ok(shares)
    }

    /// How the limit is divided, if there is one. `later_bytes` are yet to be taken by something else.
    pub(crate) fn shares_of_limit(
        &self,
        budget: Option<Budget>,
        needs: Option<Needs>,
        sequence: Sequence,
        later_bytes: u64,
    ) -> Result<Option<Shares>, Error> {
        let Some(bytes) = self.memory_bytes else { return Ok(None) };
        #[cfg(feature = "candle")]
        offramp_candle::return_freed_memory();
        let (claimed, peak_bytes) = claimed_bytes().zip(peak_resident_bytes()).ok_or_else(|| {
            let message = "/proc does not say what this process has resident: set a budget in place of a memory limit";
            Error::new(ErrorKind::Io, message)
        })?;
        let free = Free::in_host();
        let usable_bytes = free.as_ref().map_or(u64::MAX, |free| {
            default_bytes(free.bytes, (u64::MAX, FreeMemory::RESERVED_BYTES))
        });
        let budget = match (budget, needs) {
            (Some(_), _) => [resolve(budget, needs, free, HOST_MARGIN)?.0; 2],
            (None, Some(needs)) => [Limit::least_budget(needs), needs.resident_bytes],
            (None, None) => [offramp_mr::page_bytes(), u64::MAX],
        };
        let limit = Limit {
            bytes,
            taken_bytes: claimed.saturating_add(self.left_bytes).saturating_add(later_bytes),
            peak_bytes,
            usable_bytes,
            threads: available_parallelism().map_or(1, |cpus| cpus.get() as u64),
            budget,
            blocks: &|budget| self.blocks(budget),
            sequence,
        };
        limit.shares().map(Some)
    }

    #[cfg_attr(not(feature = "candle"), allow(unused_variables))]
    pub(crate) fn sequence(&self) -> Sequence {
        let tokens = self.sequence_tokens.unwrap_or(ASSUMED_TOKENS);
        #[cfg(feature = "candle")]
        if let Some(config) = &self.config {
            let footprint = config.sequence_footprint(tokens);
            let most = tokens.clamp(1, offramp_candle::Decoder::MAX_TOKENS_PER_PASS);
            return Sequence {
                kv_bytes: footprint.kv_bytes,
                smallest_kv_bytes: footprint.smallest_kv_bytes,
                most_tokens_per_pass: most as u64,
                pass_bytes_per_token: footprint.pass_bytes_per_token,
                other_bytes: footprint.other_bytes,
            };
        }
        Sequence::default()
    }

    #[cfg_attr(not(feature = "candle"), allow(unused_variables))]
    fn blocks(&self, budget_bytes: u64) -> u64 {
        #[cfg(feature = "candle")]
        if let Some(checkpoint) = &self.checkpoint {
            return offramp_candle::Footprint::blocks(checkpoint, budget_bytes);
        }
        0
    }
}
