use std::collections::HashSet;
use std::thread::available_parallelism;

use offramp_sched::Runtime;
use offramp_transfer::StoreKind;

use crate::chunks::Chunks;
#[cfg(feature = "cuda")]
use crate::gpu::Gpu;
use crate::history::History;
use crate::kernel::Kernel;
use crate::parameter::Entry;
use crate::rule::POSITIVE;
use crate::{Error, Optimizer, Parameter, Rule};

/// Enough for some to arrive and some to leave while one is updated, beside other tenants.
const CHUNKS_IN_A_BUDGET: u64 = 16;
/// Starting and joining the threads for a chunk of this size costs a few hundredths of its time.
const MAX_CHUNK_BYTES: u64 = 32 << 20;
const MAX_THREADS: usize = 4096;

/// Sets up an [`Optimizer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) runtime: Runtime,
    pub(crate) aside_bytes: Option<u64>,
    pub(crate) chunk_bytes: Option<u64>,
    pub(crate) threads: usize,
    pub(crate) clip_norm: Option<f64>,
    pub(crate) skips_non_finite: bool,
    #[cfg(feature = "cuda")]
    pub(crate) gpu:
        Option<(offramp_cuda::Device, std::sync::Arc<offramp_cuda::cudarc::driver::CudaStream>)>,
}

impl Builder {
    pub(crate) fn new(runtime: &Runtime) -> Self {
        Self {
            runtime: runtime.clone(),
            aside_bytes: None,
            chunk_bytes: None,
            threads: available_parallelism().map_or(1, usize::from),
            clip_norm: None,
            skips_non_finite: false,
            #[cfg(feature = "cuda")]
            gpu: None,
        }
    }

    /// Scales each step's gradients down together, so that their norm is at most `max_norm`, as
    /// `torch.nn.utils.clip_grad_norm_` does. It implies [`skip_non_finite`](Self::skip_non_finite).
    pub fn clip_norm(self, max_norm: f64) -> Self {
        Self { clip_norm: Some(max_norm), ..self }
    }

    /// Skips a step whole if any of its gradients is infinite or NaN, or if their norm after any
    /// clipping is above 1.8e19, where its square leaves float32.
    ///
    /// It costs a pass over the gradients, unless the caller [has their norm](crate::StepOptions::norm).
    pub fn skip_non_finite(self) -> Self {
        Self { skips_non_finite: true, ..self }
    }

    /// Sets how many threads update, the caller's included. The default is one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Sets how much state is leased at a time. The default is a sixteenth of the budget, up to 32 MiB.
    pub fn chunk_bytes(self, chunk_bytes: u64) -> Self {
        Self { chunk_bytes: Some(chunk_bytes), ..self }
    }

    /// Works in `bytes` of the budget that plans [leave alone](Runtime::set_aside), so that its calls
    /// do not disturb another tenant's plan, such as a decoder's between two tokens.
    pub fn set_aside_bytes(self, bytes: u64) -> Self {
        Self { aside_bytes: Some(bytes), ..self }
    }

    /// An optimizer for these groups of parameters, each with its rule.
    ///
    /// Later calls take arrays in this order, or indices into it. A last tier that is too small for
    /// the state is refused here. A spill file is sparse, so a disk that is nearly full may show only
    /// in a step.
    pub fn build<R, P>(self, groups: impl IntoIterator<Item = (R, P)>) -> Result<Optimizer, Error>
    where
        R: Into<Rule>,
        P: IntoIterator<Item = Parameter>,
    {
        let (mut rules, mut entries) = (Vec::new(), Vec::new());
        for (rule, parameters) in groups {
            let rule = rule.into().checked()?;
            for parameter in parameters {
                entries.push(Entry::new(parameter, rules.len(), &rule)?);
            }
            rules.push(rule);
        }
        self.finish(rules, entries)
    }

    fn finish(self, rules: Vec<Rule>, entries: Vec<Entry>) -> Result<Optimizer, Error> {
        self.clip_norm.map(|most| POSITIVE.check("clip_norm", most)).transpose()?;
        if !(1..=MAX_THREADS).contains(&self.threads) {
            let threads = self.threads;
            return Err(Error::invalid(format_args!(
                "threads must be from 1 to {MAX_THREADS}, not {threads}"
            )));
        }
        let mut seen = HashSet::new();
        let mut names = entries.iter().map(|entry| &entry.parameter.name);
        if let Some(name) = names.find(|&name| !seen.insert(name)) {
            return Err(Error::invalid(format_args!("two parameters are named {name:?}")));
        }
        let tiers = self.runtime.stats().tiers;
        let host = tiers.iter().find(|tier| tier.kind == StoreKind::Host);
        let budget = host.map_or(0, |tier| tier.capacity_bytes);
        let room = self.aside_bytes.map_or(budget, |bytes| bytes.min(budget));
        let chunk_bytes =
            self.chunk_bytes.unwrap_or(MAX_CHUNK_BYTES.min(room / CHUNKS_IN_A_BUDGET));
        let mut chunks = Chunks::new(self.runtime, &entries, chunk_bytes as usize)?;
        chunks.aside = self.aside_bytes.map(|bytes| chunks.runtime.set_aside(bytes)).transpose()?;
        #[cfg(feature = "cuda")]
        let gpu =
            self.gpu.map(|(device, stream)| Gpu::new(&device, stream, &chunks)).transpose()?;
        for state in chunks.list.iter().filter_map(|chunk| chunk.state) {
            // An overwrite that writes nothing leaves zeros.
            chunks.runtime.acquire_aside([state.overwrite().in_host()])?;
        }
        Ok(Optimizer {
            history: History::new(entries.len()),
            rules,
            entries,
            chunks,
            helpers: offramp_compute::Helpers::start("offramp-optim", self.threads)
                .map_err(|cause| Error::io("cannot start the optimizer's threads", cause))?,
            kernel: Kernel::best(),
            clip_norm: self.clip_norm,
            needs_norm: self.skips_non_finite || self.clip_norm.is_some(),
            failure: None,
            #[cfg(feature = "cuda")]
            gpu,
        })
    }
}

impl Optimizer {
    /// Starts on an optimizer whose state shares `runtime`, and so its budget, with whatever else
    /// is there. On a GPU's runtime it uses the tiers from host memory outward.
    pub fn builder(runtime: &Runtime) -> Builder {
        Builder::new(runtime)
    }
}

#[cfg(feature = "cuda")]
impl Builder {
    /// Lets calls take arrays [on this GPU](crate::Values::on_device), and pins the runtime's host memory.
    ///
    /// Their copies wait for what is queued on `stream` when a call begins, and have ended when it returns.
    pub fn gpu(
        self,
        device: &offramp_cuda::Device,
        stream: std::sync::Arc<offramp_cuda::cudarc::driver::CudaStream>,
    ) -> Self {
        Self { gpu: Some((device.clone(), stream)), ..self }
    }
}
