//! ggml's public API, as `libggml-base` exports it. `cargo xtask codegen` writes the types and the
//! function table.
//!
//! Operations are numbered differently in each version of ggml, so none has a constant here. Its
//! back ends throw C++ exceptions, so every function may unwind.

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, missing_docs, missing_debug_implementations)]
#[rustfmt::skip]
mod generated;

pub use generated::*;
