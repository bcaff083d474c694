use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use offramp_candle::{Config, Decoder, Footprint, Weights, write_synthetic};
use offramp_model::Folder;
use offramp_topo::host;
use offramp_transfer::{Checkpoint, IoMode};

use crate::sizing::Needs;
use crate::{Builder, Error, ErrorKind, Runtime};

/// About 100 MB in bfloat16.
const SYNTHETIC_CONFIG: &str = r#"{
    "model_type": "llama", "vocab_size": 16384, "hidden_size": 512, "intermediate_size": 1536,
    "num_hidden_layers": 11, "num_attention_heads": 8, "num_key_value_heads": 4
}"#;

/// A decoder's configuration and checkpoint on disk, with their headers checked.
#[derive(Debug)]
pub struct Model {
    config: Config,
    footprint: Footprint,
    pub(crate) checkpoint: Arc<Checkpoint>,
    /// Keeps a nameless checkpoint in existence.
    _file: Option<File>,
}

impl Model {
    /// Opens a folder with `config.json` and safetensors weights, single or sharded.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let Folder { description, checkpoint, .. } = Folder::open(folder)?;
        Ok(Self::new(description.try_into()?, checkpoint?, None))
    }

    /// Writes a Llama of about 100 MB with random weights to a temporary folder on disk.
    ///
    /// The file has no name, so it vanishes however the process ends.
    pub fn synthetic(seed: u64) -> Result<Self, Error> {
        let config = Config::from_json(SYNTHETIC_CONFIG)?;
        let folder = host::disk_folder().unwrap_or_else(std::env::temp_dir);
        let write = || {
            let file = tempfile::tempfile_in(&folder)?;
            write_synthetic(&config, "BF16", seed, &file)?;
            file.sync_data().map(|()| file)
        };
        let failure = |cause| {
            Error::new(
                ErrorKind::Io,
                format!("cannot write a checkpoint in {}: {cause}", folder.display()),
            )
        };
        let file = write().map_err(failure)?;
        let checkpoint = Checkpoint::open(offramp_util::path_of(&file), IoMode::default())?;
        Ok(Self::new(config, checkpoint, Some(file)))
    }

    fn new(config: Config, checkpoint: Checkpoint, file: Option<File>) -> Self {
        let footprint = config.footprint(&checkpoint);
        Self { config, footprint, checkpoint: Arc::new(checkpoint), _file: file }
    }

    /// Its shape and stop tokens.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What it needs of a budget.
    pub fn footprint(&self) -> Footprint {
        self.footprint
    }
}

impl Builder {
    /// Fits the budget to `model`: a percentage is of its weights, and no more is mapped than it can use.
    pub fn for_model(mut self, model: &Model) -> Self {
        let Footprint { weight_bytes, smallest_budget_bytes, resident_budget_bytes, .. } =
            model.footprint;
        self.checkpoint = Some(model.checkpoint.clone());
        self.config = Some(model.config.clone());
        self.needs = Some(Needs {
            weight_bytes,
            smallest_bytes: smallest_budget_bytes,
            resident_bytes: resident_budget_bytes,
        });
        self
    }

    /// Splits weights into blocks of at most `bytes`. A GPU rounds a product by its shape, so two
    /// runtimes give the same bits there when they have the same [size of block](Runtime::block_bytes).
    pub fn block_bytes(mut self, bytes: u64) -> Self {
        self.block_bytes = Some(bytes);
        self
    }
}

impl Runtime {
    /// Where the inputs of this runtime's layers must be. A GPU needs the `candle-cuda` feature.
    pub fn candle_device(&self) -> &candle_core::Device {
        #[cfg(feature = "candle-cuda")]
        if let Some(gpu) = &self.gpu {
            return &gpu.candle;
        }
        &candle_core::Device::Cpu
    }

    /// Serves a safetensors file or folder in place, as layers for a model of your own.
    pub fn open_checkpoint(&self, path: impl AsRef<Path>) -> Result<Weights, Error> {
        self.serve(Checkpoint::open(path, self.io_mode)?)
    }

    fn serve(&self, checkpoint: Checkpoint) -> Result<Weights, Error> {
        self.expect_disk(checkpoint.path());
        let weights = self.placement.on_node(|| match self.candle_device() {
            candle_core::Device::Cpu => Weights::new(self, checkpoint),
            gpu => Weights::on_device(self, checkpoint, gpu),
        })?;
        Ok(weights.with_block_bytes(self.block_bytes.unwrap_or(u64::MAX)))
    }

    /// The largest block that weights are split into, if it computes on a GPU or one was set.
    pub fn block_bytes(&self) -> Option<u64> {
        self.block_bytes
    }

    /// Plans `model`'s passes, loads what stays resident, and returns its decoder.
    pub fn load(&self, model: &Model) -> Result<Decoder, Error> {
        let weights = self.serve(model.checkpoint.reopen(self.io_mode)?)?;
        let mut decoder = Decoder::new(&model.config, &weights)?;
        if self.tokens_per_pass > 0 {
            decoder = decoder.with_tokens_per_pass(self.tokens_per_pass);
        }
        if let Some(kv) = &self.kv {
            decoder = decoder.with_kv_in(kv, kv.budget_bytes())?;
        }
        decoder.preload();
        Ok(decoder)
    }
}
