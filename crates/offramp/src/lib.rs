//! Runs a model larger than its memory budget, at the speed of the slowest link that it crosses.
//!
//! This crate sets a [`Runtime`] up for the machine, and re-exports the layers beneath it.
//!
//! ```
//! # #[cfg(feature = "candle")] {
//! use offramp::candle::{Context, Sampler};
//! use offramp::{Model, Runtime};
//!
//! let model = Model::synthetic(0)?; // or `Model::open("llama-3.1-8b")?`
//! let runtime = Runtime::builder().budget("25%".parse()?).for_model(&model).build()?;
//! let decoder = runtime.load(&model)?;
//!
//! let (mut context, mut tokens) = (Context::default(), vec![1, 2, 3]);
//! for _ in 0..4 {
//!     let logits = decoder.forward(&tokens, &mut context)?;
//!     tokens = vec![Sampler::greedy().sample(&logits)];
//! }
//! println!("{}", runtime.stats());
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `candle` (default) | Offloaded layers, the decoder and `Model` |
//! | `cuda` | GPU memory as a tier, with no CUDA toolkit |
//! | `candle-cuda` | The layers and the decoder on a GPU. It needs the toolkit, and links its libraries |
//! | `kv` | The KV cache |
//! | `optim` | Optimizers |
//! | `nvml` | NVLinks and GPU names in the topology |
//! | `valkey` | Valkey or Redis as a tier |
//! | `rdma` | Another machine's memory as a tier |
//! | `jemalloc` | Pooled allocation in [`mr`] |
//! | `text` | Tokenizers, chat templates and downloads from the Hugging Face hub |
#![forbid(unsafe_code)]

mod budget;
mod builder;
pub mod calibration;
mod device;
pub mod doctor;
mod error;
#[cfg(feature = "candle")]
pub mod forecast;
mod free_memory;
#[cfg(feature = "cuda")]
mod gpu;
mod kernel_file;
#[cfg(feature = "candle")]
mod model;
mod placement;
#[cfg(all(feature = "candle", feature = "kv"))]
pub mod prefix_cache;
mod remote;
pub mod report;
mod runtime;
mod scratch;
mod sizing;
#[cfg(feature = "text")]
pub mod text;

pub use budget::Budget;
pub use builder::Builder;
pub use device::Device;
pub use error::{Error, ErrorKind};
pub use free_memory::usable_memory_bytes;
#[cfg(feature = "candle")]
pub use model::Model;
#[cfg(feature = "candle")]
pub use offramp_candle as candle;
pub use offramp_catalog as catalog;
#[cfg(feature = "cuda")]
pub use offramp_cuda as cuda;
#[cfg(feature = "kv")]
pub use offramp_kv as kv;
pub use offramp_mr as mr;
#[cfg(feature = "optim")]
pub use offramp_optim as optim;
pub use offramp_plan as plan;
#[cfg(feature = "rdma")]
pub use offramp_rdma as rdma;
pub use offramp_sched as sched;
pub use offramp_topo as topo;
pub use offramp_transfer as transfer;
#[cfg(feature = "valkey")]
pub use offramp_valkey as valkey;
pub use placement::{Pick, Placement};
pub use remote::Remote;
pub use runtime::Runtime;

#[cfg(all(doctest, feature = "candle", feature = "rdma", feature = "jemalloc"))]
#[doc = include_str!("../../../docs/memory.md")]
#[doc = include_str!("../../../docs/remote.md")]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/library.md")]
struct ExamplesInTheManual;

#[cfg(all(
    doctest,
    feature = "candle",
    feature = "cuda",
    feature = "kv",
    feature = "optim",
    feature = "valkey"
))]
#[doc = include_str!("../../../docs/topology.md")]
#[doc = include_str!("../../../docs/catalog.md")]
#[doc = include_str!("../../../docs/planning.md")]
#[doc = include_str!("../../../docs/optimizer.md")]
#[doc = include_str!("../../../docs/kv-cache.md")]
#[doc = include_str!("../../../docs/gpu.md")]
struct ExamplesInTheGuides;
