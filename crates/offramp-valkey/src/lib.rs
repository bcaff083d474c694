#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod builder;
mod client;
mod cluster;
mod connection;
mod engine;
mod error;
mod node;
mod socket;
mod store;
mod tls;
mod value;

pub use builder::Builder;
pub use client::Client;
pub use engine::ValkeyEngine;
pub use error::{Error, ErrorKind};
pub use store::ValkeyStore;
