use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Debug, Display};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use candle_core::{Device, Tensor};
use offramp_compute::DType;
use offramp_sched::Runtime;
use offramp_transfer::{Checkpoint, DiskEngine, SourceFile, StoredTensor};
use parking_lot::Mutex;

use crate::blocks::{RowLayout, block_limit};
use crate::matrix::{FileBytes, Matrix, Offloaded, Source, Storage};
use crate::{Embedding, Error, ErrorKind, Footprint, Linear};

/// A checkpoint's tensors, as layers. Asking for one tensor twice shares it, as tied weights need.
pub struct Weights {
    path: PathBuf,
    tensors: BTreeMap<String, StoredTensor>,
    pub(crate) files: Vec<SourceFile>,
    backing: Backing,
    in_use: Mutex<HashMap<String, Weak<Matrix>>>,
}

enum Backing {
    Runtime {
        runtime: Runtime,
        source: Arc<Source>,
        block_limit: u64,
        all_fits: bool,
        device: Option<Device>,
    },
    Files(HashMap<PathBuf, FileBytes>),
}

impl Weights {
    /// Serves `checkpoint` in place through `runtime`, with large tensors split by rows.
    ///
    /// The runtime must compute in host memory.
    pub fn new(runtime: &Runtime, checkpoint: Checkpoint) -> Result<Self, Error> {
        Self::serve(runtime, checkpoint, None)
    }

    /// As [`new`](Self::new), for layers that compute on `device` with candle's kernels.
    ///
    /// For a GPU, which needs the `candle-cuda` feature, the runtime's compute tier must be that GPU's
    /// memory with a host tier behind it. Products are then in the stored type, on candle's stream.
    /// Biases and the decoder's norms are copied there once, outside the budget.
    pub fn on_device(
        runtime: &Runtime,
        checkpoint: Checkpoint,
        device: &Device,
    ) -> Result<Self, Error> {
        let runtime = match device {
            Device::Cpu => runtime.clone(),
            #[cfg(feature = "candle-cuda")]
            Device::Cuda(gpu) => {
                if checkpoint.tensors().values().any(|tensor| tensor.dtype == DType::BF16.name()) {
                    crate::on_device::cuda::require_kernels(device, candle_core::DType::BF16)?;
                }
                crate::on_device::cuda::ordered(runtime, gpu)?
            }
            _ => {
                let message =
                    "the only GPUs are CUDA's, with offramp-candle's `candle-cuda` feature";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        Self::serve(&runtime, checkpoint, Some(device.clone()))
    }

    fn serve(
        runtime: &Runtime,
        checkpoint: Checkpoint,
        device: Option<Device>,
    ) -> Result<Self, Error> {
        let on_gpu = runtime.is_on_device();
        if on_gpu != device.as_ref().is_some_and(Device::is_cuda) {
            let message = "the runtime and the layers must both be on the CPU, or both on a GPU";
            return Err(Error::new(ErrorKind::InvalidRequest, message));
        }
        let (footprint, budget) = (Footprint::of(&checkpoint), runtime.budget_bytes());
        // Several blocks also have to fit the host tier that they cross.
        let behind = runtime
            .stats()
            .tiers
            .get(1)
            .filter(|_| on_gpu)
            .map_or(u64::MAX, |tier| tier.capacity_bytes);
        footprint.check_budget(budget.min(behind))?;
        let (path, tensors) = (checkpoint.path().to_owned(), checkpoint.tensors().clone());
        let files = checkpoint.files().cloned().collect();
        let block_limit = match device {
            Some(_) => Footprint::device_block_bytes(budget.min(behind)),
            None => block_limit(&checkpoint, budget),
        };
        let store = checkpoint.into_store();
        let engine = DiskEngine::new(&store).map_err(|cause| Error::new(ErrorKind::Io, cause))?;
        let source =
            Arc::new(Source { runtime: runtime.clone(), id: runtime.attach(store, engine)? });
        let all_fits = !on_gpu && budget >= footprint.resident_budget_bytes;
        let backing =
            Backing::Runtime { runtime: runtime.clone(), source, block_limit, all_fits, device };
        Ok(Self { path, tensors, files, backing, in_use: Mutex::default() })
    }

    /// Serves `checkpoint` with no runtime and no budget, from the bytes that `load` gives for each
    /// file. It is the baseline that offloaded runs are compared with.
    pub fn in_memory<B: AsRef<[u8]> + Send + Sync + 'static>(
        checkpoint: &Checkpoint,
        load: impl Fn(&Path) -> io::Result<B>,
    ) -> Result<Self, Error> {
        let mut files = HashMap::new();
        for source in checkpoint.files().cloned() {
            let path = source.path().to_owned();
            let bad = |cause: &dyn Display| Error::in_file(ErrorKind::InvalidData, &path, cause);
            let bytes = load(&path).map_err(|cause| bad(&cause))?;
            source.check()?;
            if !source.is_at(&path) || (bytes.as_ref().len() as u64) < source.len_bytes() {
                return Err(bad(&"replaced or truncated since it was opened"));
            }
            files.insert(path, FileBytes { bytes: Arc::new(bytes), source });
        }
        let (path, tensors) = (checkpoint.path().to_owned(), checkpoint.tensors().clone());
        let (backing, files) = (Backing::Files(files), checkpoint.files().cloned().collect());
        Ok(Self { path, tensors, files, backing, in_use: Mutex::default() })
    }

    /// Splits the tensors that are asked for from now on into blocks of at most `bytes`, if that is
    /// less than its budget allows.
    ///
    /// A GPU rounds a product by its shape, so two budgets give the same bits when their blocks are the same.
    #[must_use]
    pub fn with_block_bytes(mut self, bytes: u64) -> Self {
        if let Backing::Runtime { block_limit, .. } = &mut self.backing {
            *block_limit = bytes.min(*block_limit);
        }
        self
    }

    /// The layer stored as `{prefix}.weight`, with `{prefix}.bias` if the checkpoint has one.
    pub fn linear(&self, prefix: &str) -> Result<Linear, Error> {
        let (weight, bias) = (self.table(prefix)?, format!("{prefix}.bias"));
        let bias =
            self.contains(&bias).then(|| self.shaped(&bias, &[weight.layout.rows])).transpose()?;
        Ok(Linear { weight, bias })
    }

    /// The table stored as `{prefix}.weight`.
    pub fn embedding(&self, prefix: &str) -> Result<Embedding, Error> {
        Ok(Embedding { table: self.table(prefix)? })
    }

    /// A float32 copy of a small tensor, such as a norm's. It is the caller's, and outside the budget.
    pub fn copy(&self, name: &str) -> Result<Tensor, Error> {
        let (matrix, shape) = (self.matrix(name)?, &self.stored(name)?.shape);
        let mut values = vec![0.0; matrix.layout.rows * matrix.columns()];
        matrix.gather(0..matrix.layout.rows, &mut values)?;
        Ok(Tensor::from_vec(values, &shape[..], matrix.device().unwrap_or(&Device::Cpu))?)
    }

    /// Whether the checkpoint has a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn tensors(&self) -> &BTreeMap<String, StoredTensor> {
        &self.tensors
    }

    pub(crate) fn runtime(&self) -> Option<&Runtime> {
        match &self.backing {
            Backing::Runtime { runtime, .. } => Some(runtime),
            Backing::Files(_) => None,
        }
    }

    fn shaped(&self, name: &str, shape: &[usize]) -> Result<Arc<Matrix>, Error> {
        self.expecting(name, |stored| stored == shape, format_args!("{shape:?}"))
    }

    fn table(&self, prefix: &str) -> Result<Arc<Matrix>, Error> {
        self.expecting(&format!("{prefix}.weight"), |stored| stored.len() == 2, "two dimensions")
    }

    fn expecting(
        &self,
        name: &str,
        fits: impl Fn(&[usize]) -> bool,
        wanted: impl Display,
    ) -> Result<Arc<Matrix>, Error> {
        let StoredTensor { shape, file, .. } = self.stored(name)?;
        if !fits(shape) {
            let cause = format!("{name:?} has shape {shape:?}, and the model needs {wanted}");
            return Err(Error::in_file(ErrorKind::InvalidData, file, cause));
        }
        self.matrix(name)
    }

    fn stored(&self, name: &str) -> Result<&StoredTensor, Error> {
        let missing = || {
            Error::in_file(
                ErrorKind::InvalidData,
                &self.path,
                format_args!("no tensor is named {name:?}"),
            )
        };
        self.tensors.get(name).ok_or_else(missing)
    }

    pub(crate) fn matrix(&self, name: &str) -> Result<Arc<Matrix>, Error> {
        let mut in_use = self.in_use.lock();
        if let Some(matrix) = in_use.get(name).and_then(Weak::upgrade) {
            return Ok(matrix);
        }
        let stored = self.stored(name)?;
        let unsupported = |what| {
            Error::in_file(ErrorKind::Unsupported, &stored.file, format_args!("{name:?} is {what}"))
        };
        let element = DType::named(&stored.dtype).ok_or_else(|| {
            unsupported(format!("{}, and only F32, F16 and BF16 are supported", stored.dtype))
        })?;
        let layout = RowLayout::of(stored);
        if layout.rows == 0 {
            return Err(unsupported("empty".into()));
        }
        let storage = match &self.backing {
            Backing::Files(files) => {
                let range = stored.file_range.start as usize..stored.file_range.end as usize;
                Storage::InMemory { file: files[&stored.file].clone(), range }
            }
            &Backing::Runtime { ref runtime, ref source, block_limit, all_fits, ref device } => {
                let mut offloaded = Offloaded {
                    runtime: runtime.clone(),
                    source: source.clone(),
                    blocks: Vec::new(),
                    all_fits,
                    device: device.clone(),
                    copy: OnceLock::new(),
                };
                for rows in layout.blocks(block_limit) {
                    offloaded.blocks.push((
                        rows.clone(),
                        runtime.register(name, source.id, layout.bytes(rows))?,
                    ));
                }
                Storage::Offloaded(offloaded)
            }
        };
        let is_vector = stored.shape.len() == 1;
        let matrix = Arc::new(Matrix { name: name.into(), element, layout, is_vector, storage });
        in_use.insert(name.into(), Arc::downgrade(&matrix));
        Ok(matrix)
    }
}

impl Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Weights").field("path", &self.path).finish_non_exhaustive()
    }
}
