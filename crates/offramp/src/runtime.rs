use std::ops::Deref;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use offramp_transfer::{DiskEngine, FileStore, HostStore, IoMode};

use crate::free_memory::{FreeMemory, LEAST_LEFT_BYTES, free_memory};
use crate::{Budget, Error, ErrorKind, scratch};

/// What a default budget leaves of the free memory, for activations, the KV cache and everyone else.
const LEFT_SHARE: u64 = 4;

/// A [scheduler](offramp_sched::Runtime) on this machine's RAM and disk.
#[derive(Clone, Debug)]
pub struct Runtime {
    scheduler: offramp_sched::Runtime,
    budget_reason: Option<String>,
    io_mode: IoMode,
}

/// Sets up a [`Runtime`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    budget: Option<Budget>,
    pub(crate) needs: Option<Needs>,
    #[cfg(feature = "candle")]
    pub(crate) checkpoint: Option<std::sync::Arc<offramp_transfer::Checkpoint>>,
    spill_folder: Option<PathBuf>,
    io_mode: IoMode,
    #[cfg(feature = "rdma")]
    remote: Option<(offramp_rdma::Client, u64)>,
}

/// A model's sizes, as far as a budget depends on them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Needs {
    pub(crate) weight_bytes: u64,
    pub(crate) smallest_bytes: u64,
    pub(crate) resident_bytes: u64,
}

impl Builder {
    /// Sets the budget, all of which is mapped at once. The default is three quarters of what is
    /// free in RAM and under the cgroup's limit.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// Sets where written tensors spill. The default is the first of `$TMPDIR`, `/var/tmp` and the
    /// current folder that is writable and on a disk. If none is, nothing spills.
    pub fn spill_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { spill_folder: Some(folder.into()), ..self }
    }

    /// Sets the best way of doing disk I/O to try.
    pub fn io_mode(self, io_mode: IoMode) -> Self {
        Self { io_mode, ..self }
    }

    /// Keeps streamed weights and spilled tensors in a server's memory, in place of the disk. It
    /// borrows room for the model, if there is one, and `extra_bytes`. If the model is fully
    /// resident and that is zero, it does not connect.
    ///
    /// The budget is then pinned, so it has to fit the locked-memory limit.
    #[cfg(feature = "rdma")]
    pub fn remote(self, client: offramp_rdma::Client, extra_bytes: u64) -> Self {
        Self { remote: Some((client, extra_bytes)), ..self }
    }

    /// Maps the budget and opens the spill file. A budget above the free memory is refused.
    pub fn build(self) -> Result<Runtime, Error> {
        let (bytes, budget_reason) = self.resolve(free_memory(Path::new("/")))?;
        let scheduler = self.with_last_tier(bytes)?.build();
        Ok(Runtime { scheduler, budget_reason, io_mode: self.io_mode })
    }

    fn with_last_tier(&self, budget_bytes: u64) -> Result<offramp_sched::Builder, Error> {
        #[cfg(feature = "rdma")]
        if let &Some((ref client, bytes)) = &self.remote
            && (bytes > 0 || self.needs.is_none_or(|needs| budget_bytes < needs.resident_bytes))
        {
            #[cfg(feature = "candle")]
            let bytes = self
                .checkpoint
                .iter()
                .map(|checkpoint| offramp_candle::Footprint::padded_bytes(checkpoint, budget_bytes))
                .fold(bytes, u64::saturating_add);
            let (store, engine) =
                client.connect(bytes).map_err(|cause| Error::new(ErrorKind::Remote, cause))?;
            // Registering now reports the locked-memory limit here, and not as a failed transfer.
            let pool = offramp_mr::Pool::builder().strategy(offramp_mr::MRManageStrategy::Raw);
            let pool = engine.registrars().fold(pool, offramp_mr::Builder::registrar).build();
            let host =
                HostStore::in_pool(&pool.map_err(offramp_transfer::Error::from)?, budget_bytes)?;
            return Ok(offramp_sched::Runtime::builder(host).mirror_tier(store, engine));
        }
        let scheduler = offramp_sched::Runtime::builder(HostStore::new(budget_bytes)?);
        let Some(folder) = self.spill_folder.clone().or_else(scratch::disk_folder) else {
            return Ok(scheduler);
        };
        // The file is sparse, so its real limit is the disk, which a failed write reports.
        let spill = FileStore::spill(folder, 1 << 50, self.io_mode)?;
        let engine = DiskEngine::new(&spill)?;
        Ok(scheduler.tier(spill, engine))
    }

    /// The budget in bytes, and why if it was not given.
    fn resolve(&self, free: Option<FreeMemory>) -> Result<(u64, Option<String>), Error> {
        let refusal = |message: String| Err(Error::new(ErrorKind::Budget, message));
        let asked = match (self.budget, self.needs, &free) {
            (Some(Budget::Bytes(bytes)), ..) => bytes,
            (Some(Budget::Percent(100.0..)), Some(needs), _) => needs.resident_bytes,
            (Some(Budget::Percent(share)), Some(needs), _) => {
                (needs.weight_bytes as f64 * share / 100.0) as u64
            }
            (Some(Budget::Percent(_)), None, _) => {
                return refusal("a budget in percent needs a model: call `for_model`".into());
            }
            (None, _, Some(free)) => {
                free.bytes - (free.bytes / LEFT_SHARE).max(LEAST_LEFT_BYTES.min(free.bytes / 4 * 3))
            }
            (None, _, None) => {
                return refusal("/proc does not say how much memory is free: set a budget".into());
            }
        };
        let (smallest, resident) =
            self.needs.map_or((0, u64::MAX), |needs| (needs.smallest_bytes, needs.resident_bytes));
        if asked < smallest {
            return refusal(format!(
                "a budget of {asked} bytes is too small for this model: the smallest that works is {smallest} bytes"
            ));
        }
        let bytes = asked.min(resident);
        let Some(free) = free else { return Ok((bytes, None)) };
        let is_free = format!("{} is free {}", ByteSize(free.bytes), free.source);
        if bytes > free.bytes {
            return refusal(format!("a budget of {} does not fit: {is_free}", ByteSize(bytes)));
        }
        let outcome = if bytes == resident {
            "the whole model fits"
        } else {
            "the rest is left for activations and other programs"
        };
        Ok((bytes, self.budget.is_none().then(|| format!("{is_free}, and {outcome}"))))
    }
}

impl Runtime {
    /// Starts on a runtime with every choice left to the machine.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Why the budget is what it is, if it was left to the machine.
    pub fn budget_reason(&self) -> Option<&str> {
        self.budget_reason.as_deref()
    }

    /// The best way of doing disk I/O that its stores try.
    pub fn io_mode(&self) -> IoMode {
        self.io_mode
    }
}

impl Deref for Runtime {
    type Target = offramp_sched::Runtime;

    fn deref(&self) -> &Self::Target {
        &self.scheduler
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn resolve(budget: Option<&str>, free_mib: u64) -> Result<(u64, Option<String>), Error> {
        let needs = Some(Needs {
            weight_bytes: 1000 * MIB,
            smallest_bytes: 8192,
            resident_bytes: 1001 * MIB,
        });
        let builder = Builder {
            budget: budget.map(|text| text.parse().unwrap()),
            needs,
            ..Builder::default()
        };
        builder.resolve(Some(FreeMemory { bytes: free_mib * MIB, source: "in RAM".into() }))
    }

    #[test]
    fn a_given_budget_is_a_share_or_a_size_up_to_the_whole_model() {
        for (budget, mib) in [("25%", 250), ("100%", 1001), ("300MiB", 300), ("1TiB", 1001)] {
            assert_eq!(resolve(Some(budget), 2000).unwrap(), (mib * MIB, None));
        }
        assert!(resolve(Some("8191"), 2000).unwrap_err().to_string().ends_with("is 8192 bytes"));
        assert!(
            resolve(Some("100%"), 500)
                .unwrap_err()
                .to_string()
                .ends_with("500.0 MiB is free in RAM")
        );
    }

    #[test]
    fn the_default_leaves_room_and_says_why() {
        for (free, mib) in [(8000, 1001), (800, 600), (300, 172), (100, 25)] {
            let (bytes, reason) = resolve(None, free).unwrap();
            assert!(
                bytes == mib * MIB && reason.unwrap().contains("is free in RAM"),
                "{free} MiB free"
            );
        }
    }
}
