#![doc = include_str!("../README.md")]

mod context;
mod device;
mod driver;
mod engine;
mod error;
mod fence;
mod registrar;
mod store;

pub use cudarc;
pub use device::Device;
pub use engine::{CudaEngine, Span};
pub use error::{Error, ErrorKind};
pub use store::CudaStore;
