//! Valkey or Redis, a single server or a Cluster, as memory that a fleet shares.
//!
//! A [`Client`] is a [`KeyedStore`](offramp_transfer::KeyedStore), which is what a KV cache's pool
//! is. [`Client::store`] makes a [`ValkeyStore`] of it, which is a tier for weights.
//!
//! Invariant: a value comes back with the checksum that it was stored with, or is a miss. The server
//! may evict anything, so it never holds the only copy of data that cannot be made again. This
//! crate knows nothing of the scheduler or the cache.
//!
//! ```
//! use offramp_valkey::Client;
//!
//! // Nothing connects until it is used.
//! let client = Client::builder("rediss://:secret@cache.example:6380").build()?;
//! assert_eq!(client.to_string(), "cache.example:6380");
//! # Ok::<(), offramp_valkey::Error>(())
//! ```
#![forbid(unsafe_code)]

mod builder;
mod client;
mod cluster;
mod engine;
mod error;
mod node;
mod store;
mod value;

pub use builder::Builder;
pub use client::Client;
pub use engine::ValkeyEngine;
pub use error::{Error, ErrorKind};
pub use store::ValkeyStore;
