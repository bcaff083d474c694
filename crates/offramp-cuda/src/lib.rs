#![doc = include_str!("../README.md")]

mod caller_stream;
mod context;
mod device;
mod driver;
mod engine;
mod error;
mod event;
mod exit;
mod registrar;
mod store;
mod stream;

pub use cudarc;
pub use device::Device;
pub use engine::{CudaEngine, Span};
pub use error::{Error, ErrorKind};
pub use event::Waiting;
pub use store::CudaStore;
