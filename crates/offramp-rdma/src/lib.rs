//! Another machine's memory as a store, over one-sided RDMA.
//!
//! A [`Server`] lends each client a zeroed region in a protection domain of its own, and then has
//! no part in the transfers. [`Client::connect`] gives a store over that region, and its engine.
//! A job ends only when its completions have arrived or its queue pairs are destroyed. This crate
//! uses only the public API of the layers below it.
//!
//! **RDMA traffic is not encrypted.** The token keeps strangers out, but anyone who can watch the
//! network can read the data and replay the token's digest.
//!
//! ```
//! use offramp_rdma::{Client, Token};
//!
//! # fn lend(address: &str) -> Result<(), offramp_rdma::Error> {
//! let client = Client::new(&format!("rdma://{address}"), Token::new("a shared secret")?)?;
//! let (store, engine) = client.connect(1 << 30)?; // ready for `Builder::tier`
//! # Ok(()) }
//! assert!(Client::new("tcp://elsewhere", Token::new("a shared secret")?).is_err());
//! # Ok::<(), offramp_rdma::Error>(())
//! ```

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
