//! Another machine's memory as the last tier.
// With no back end, `Remote` has no variants, and nothing that takes one is reached.
#![cfg_attr(not(feature = "rdma"), allow(unused))]

use std::sync::Arc;

use offramp_mr::Registrar;

#[cfg(feature = "valkey")]
use crate::Error;

/// A server that lends memory. Each back end's client converts into it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Remote {
    /// An `offramp serve`, with the `rdma` feature.
    #[cfg(feature = "rdma")]
    Rdma(offramp_rdma::Client),
    /// Valkey or Redis, with the `valkey` feature. It may evict, so written tensors stay in memory.
    #[cfg(feature = "valkey")]
    Valkey(offramp_valkey::Client),
}

/// Keeps the password out of the process list.
#[cfg(feature = "valkey")]
const PASSWORD_VARIABLE: &str = "OFFRAMP_VALKEY_PASSWORD";

#[cfg(feature = "valkey")]
impl Remote {
    /// The server at an `rdma://` or a `redis://` URL. Only the first kind asks for a `token`.
    #[cfg(feature = "rdma")]
    pub fn from_url<E: From<Error>>(
        url: &str,
        token: impl FnOnce() -> Result<offramp_rdma::Token, E>,
    ) -> Result<Self, E> {
        let lowercase = url.trim().to_lowercase();
        // A mistyped URL with a password goes to the client whose messages leave it out.
        if lowercase.starts_with("redis") || lowercase.starts_with("valkey") || url.contains('@') {
            return Ok(Self::valkey_client(url)?.into());
        }
        Ok(offramp_rdma::Client::new(url, token()?).map_err(Error::from)?.into())
    }

    /// A client for `url`, with the password in `OFFRAMP_VALKEY_PASSWORD` if that is set.
    pub fn valkey_client(url: &str) -> Result<offramp_valkey::Client, Error> {
        let mut builder = offramp_valkey::Client::builder(url);
        if let Some(password) = std::env::var_os(PASSWORD_VARIABLE).filter(|it| !it.is_empty()) {
            builder = builder.password(password.into_string().map_err(|_| {
                let message = format!("{PASSWORD_VARIABLE} is not UTF-8");
                Error::new(crate::ErrorKind::InvalidRequest, message)
            })?);
        }
        Ok(builder.build()?)
    }
}

#[cfg(feature = "rdma")]
impl From<offramp_rdma::Client> for Remote {
    fn from(client: offramp_rdma::Client) -> Self {
        Self::Rdma(client)
    }
}

#[cfg(feature = "valkey")]
impl From<offramp_valkey::Client> for Remote {
    fn from(client: offramp_valkey::Client) -> Self {
        Self::Valkey(client)
    }
}

pub(crate) enum Loan {
    #[cfg(feature = "valkey")]
    Valkey(offramp_valkey::ValkeyStore, offramp_valkey::ValkeyEngine),
    #[cfg(feature = "rdma")]
    Rdma { store: offramp_rdma::RdmaStore, engine: offramp_rdma::RdmaEngine, reaches_gpu: bool },
}

impl Loan {
    pub(crate) fn registrars(&self) -> Vec<Arc<dyn Registrar>> {
        match *self {
            #[cfg(feature = "valkey")]
            Self::Valkey(..) => Vec::new(),
            #[cfg(feature = "rdma")]
            Self::Rdma { ref engine, .. } => engine.registrars().collect(),
        }
    }

    pub(crate) fn add_to(self, tiers: offramp_sched::Builder) -> offramp_sched::Builder {
        match self {
            #[cfg(feature = "valkey")]
            Self::Valkey(store, engine) => tiers.mirror_tier(store, engine),
            #[cfg(feature = "rdma")]
            Self::Rdma { store, engine, reaches_gpu } => {
                let tiers = tiers.mirror_tier(store, engine);
                if reaches_gpu { tiers.linked_directly() } else { tiers }
            }
        }
    }
}
