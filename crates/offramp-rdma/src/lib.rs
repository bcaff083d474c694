#![doc = include_str!("../README.md")]

mod client;
mod cm;
mod error;
mod protocol;
mod queue;
mod server;

pub use client::{Client, RdmaEngine, RdmaStore};
pub use error::{Error, ErrorKind};
pub use protocol::Token;
pub use server::{Server, ServerBuilder};
