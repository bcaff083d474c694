//! The workloads. Each checks every result against one that no tier had a part in.

mod experts;
mod kv;
mod leases;
mod optimizer;
mod tickets;
mod weights;

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use clap::ValueEnum;
use fastrand::Rng;

use crate::rig::Rig;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Workload {
    /// Two threads decode with one model
    Weights,
    /// One trains, saves and restores
    Optimizer,
    /// Two serve requests from one cache, with a folder and a pool
    Kv,
    /// Two lease the same tensors, and cancel acquisitions
    Leases,
    /// One runs a mixture of experts, which it attaches and detaches
    Experts,
    /// One drops tickets on the spill tier's engine
    Tickets,
}

/// One thread's part of a workload.
pub(crate) trait Tenant: Send {
    /// Does a little work. An error is a defect, whatever the weather.
    fn work(&mut self, rng: &mut Rng) -> Result<Outcome>;

    /// Waits for what it has left running in the background.
    fn settle(&mut self) {}
}

pub(crate) enum Outcome {
    Done,
    /// A call failed in a way that a fault explains.
    Refused(String),
}

impl Outcome {
    fn of_failure(cause: impl Error + Send + Sync + 'static, is_explicable: bool) -> Result<Self> {
        if is_explicable { Ok(Self::Refused(cause.to_string())) } else { Err(cause.into()) }
    }
}

/// The results of runs that were all in memory.
pub(crate) struct References {
    weights: Arc<weights::Reference>,
    optimizer: Arc<optimizer::Reference>,
}

impl References {
    pub(crate) fn new(folder: &Path, seed: u64) -> Result<Self> {
        Ok(Self {
            weights: weights::Reference::new(folder, seed)?.into(),
            optimizer: optimizer::Reference::new(folder, seed)?.into(),
        })
    }
}

impl Workload {
    pub(crate) const ALL: [Self; 6] =
        [Self::Weights, Self::Optimizer, Self::Kv, Self::Leases, Self::Experts, Self::Tickets];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Weights => "the decoder",
            Self::Optimizer => "the optimizer",
            Self::Kv => "the KV cache",
            Self::Leases => "the leases",
            Self::Experts => "the experts",
            Self::Tickets => "the tickets",
        }
    }

    pub(crate) fn open(self, rig: &Rig, references: &References) -> Result<Vec<Box<dyn Tenant>>> {
        fn twice(tenant: impl Tenant + Clone + 'static) -> Vec<Box<dyn Tenant>> {
            vec![Box::new(tenant.clone()), Box::new(tenant)]
        }
        Ok(match self {
            Self::Weights => twice(weights::Decoding::new(rig, &references.weights)?),
            Self::Optimizer => vec![Box::new(optimizer::Training::new(rig, &references.optimizer))],
            Self::Kv => twice(kv::Serving::new(rig)?),
            Self::Leases => twice(leases::Leasing::new(rig)?),
            Self::Experts => vec![Box::new(experts::Mixing::new(rig)?)],
            Self::Tickets => vec![Box::new(tickets::Copying::new(rig)?)],
        })
    }
}
