// Its example needs this feature.
#![cfg_attr(any(not(doctest), feature = "candle"), doc = include_str!("../README.md"))]
#![forbid(unsafe_code)]

mod builder;
mod device;
mod error;
mod free_memory;
#[cfg(feature = "cuda")]
mod gpu;
#[cfg(feature = "cuda")]
mod gpu_shares;
#[cfg(feature = "candle")]
mod loading;
mod placement;
#[cfg(all(feature = "candle", feature = "kv"))]
pub mod prefix_cache;
mod remote;
mod runtime;
mod shares;
mod sizing;
#[cfg(feature = "text")]
pub mod text {
    //! From a model's name and a prompt to token ids, and back to text.

    pub use offramp_model::hub::download;
    pub use offramp_model::text::{TextStream, Tokenizer};
}

pub use builder::Builder;
pub use device::Device;
pub use error::{Error, ErrorKind};
pub use free_memory::usable_memory_bytes;
#[cfg(feature = "cuda")]
pub use gpu_shares::default_gpu_memory_bytes;
#[cfg(feature = "candle")]
pub use loading::Model;
#[cfg(feature = "candle")]
pub use offramp_candle as candle;
pub use offramp_catalog as catalog;
#[cfg(feature = "cuda")]
pub use offramp_cuda as cuda;
pub use offramp_forecast::{self as forecast, calibration, doctor, report};
#[cfg(feature = "kv")]
pub use offramp_kv as kv;
pub use offramp_model as model;
pub use offramp_mr as mr;
#[cfg(feature = "optim")]
pub use offramp_optim as optim;
pub use offramp_plan::{self as plan, Budget};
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
pub use sizing::default_memory_bytes;
