#![doc = include_str!("../README.md")]

mod blocks;
mod decoder;
mod error;
mod heap;
mod layers;
mod matrix;
mod on_device;
mod pool;
mod weights;

pub use blocks::Footprint;
pub use decoder::{Config, Context, Decoder, Sampler, SequenceFootprint, write_synthetic};
pub use error::{Error, ErrorKind};
pub use heap::return_freed_memory;
pub use layers::{Embedding, Linear};
pub use on_device::cuda_device;
pub use weights::Weights;
