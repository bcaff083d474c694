//! What the tests and benchmarks of several crates share. It is unpublished, so it promises nothing.

#[cfg(feature = "cuda")]
pub mod cuda;
pub mod gguf;
#[cfg(feature = "hub")]
pub mod hub;
#[cfg(feature = "llama")]
pub mod llama;
#[cfg(feature = "programs")]
pub mod process;
#[cfg(feature = "programs")]
pub mod python;
pub mod servers;
#[cfg(feature = "valkey")]
pub mod valkey;
