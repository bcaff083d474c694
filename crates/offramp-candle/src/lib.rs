//! Offloaded layers for candle, and a Llama and Qwen decoder on them.
//!
//! [`Weights`] puts a checkpoint on a runtime and hands out [`Linear`] and [`Embedding`] layers,
//! which are candle modules. Weights stay in their stored type and are multiplied where they
//! land, so the budget counts every byte of them. On the CPU, arithmetic is float32 and each
//! output is summed in one fixed order, so results do not depend on the budget or the number of
//! threads. With the `candle-cuda` feature, [`Weights::on_device`] computes on a GPU.
//!
//! ```
//! use candle_core::{DType, Device, Module, Tensor};
//! use offramp_candle::Weights;
//! use offramp_sched::Runtime;
//! use offramp_transfer::{Checkpoint, HostStore, IoMode};
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("model.safetensors");
//! # Tensor::ones((1024, 1024), DType::BF16, &Device::Cpu)?.save_safetensors("up.weight", &path)?;
//!
//! // A 2 MiB matrix in 256 KiB.
//! let runtime = Runtime::builder(HostStore::new(256 << 10)?).build();
//! let weights = Weights::new(&runtime, Checkpoint::open(&path, IoMode::default())?)?;
//! let up = weights.linear("up")?;
//!
//! let _pass = runtime.pass();
//! let output = up.forward(&Tensor::ones((1, 1024), DType::F32, &Device::Cpu)?)?;
//! assert_eq!(output.to_vec2::<f32>()?, [[1024.0; 1024]]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod blocks;
mod decoder;
mod element;
mod error;
mod kernel;
mod layers;
mod matrix;
mod on_device;
mod share;
mod weights;

pub use blocks::Footprint;
pub use decoder::{Config, Context, Decoder, Sampler, write_synthetic};
pub use error::{Error, ErrorKind};
pub use layers::{Embedding, Linear};
pub use on_device::cuda_device;
pub use weights::Weights;
