// Its example needs this feature.
#![cfg_attr(any(not(doctest), feature = "verbs"), doc = include_str!("../README.md"))]

#[cfg(feature = "cuda")]
pub mod cuda;

#[cfg(feature = "ggml")]
pub mod ggml;

#[cfg(feature = "verbs")]
pub mod verbs;

#[cfg(feature = "jemalloc")]
pub use tikv_jemalloc_sys as jemalloc;
