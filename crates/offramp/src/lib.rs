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
//! | `rdma` | Another machine's memory as a tier |
//! | `jemalloc` | Pooled allocation in [`mr`] |
//! | `text` | Tokenizers, chat templates and downloads from the Hugging Face hub |
#![forbid(unsafe_code)]

mod budget;
mod error;
mod free_memory;
#[cfg(feature = "candle")]
mod model;
mod runtime;
mod scratch;
#[cfg(feature = "text")]
pub mod text;

pub use budget::Budget;
pub use error::{Error, ErrorKind};
pub use free_memory::usable_memory_bytes;
#[cfg(feature = "candle")]
pub use model::Model;
#[cfg(feature = "candle")]
pub use offramp_candle as candle;
pub use offramp_mr as mr;
pub use offramp_plan as plan;
#[cfg(feature = "rdma")]
pub use offramp_rdma as rdma;
pub use offramp_sched as sched;
pub use offramp_transfer as transfer;
pub use runtime::{Builder, Runtime};

#[cfg(all(doctest, feature = "candle", feature = "rdma", feature = "jemalloc"))]
#[doc = include_str!("../../../docs/memory.md")]
#[doc = include_str!("../../../docs/remote.md")]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/library.md")]
struct ExamplesInTheManual;
