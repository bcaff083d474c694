//! Runs a mixture of experts for a few tokens, with guesses and timeouts, and then detaches it.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use offramp_sched::{Error, ErrorKind, Lease, RouterId, Runtime, SourceId, TensorId};
use offramp_transfer::{DiskEngine, DiskStore, IoMode};

use super::{Outcome, Tenant};
use crate::faults;
use crate::pattern::{pattern, verify};
use crate::rig::{Budget, Rig};
use crate::tally::Event;

const TENSOR_BYTES: usize = 5000;
const LAYERS: usize = 3;
const DENSE: usize = 4;
const EXPERTS: usize = 8;
/// A layer's dense tensors, then two for each expert.
const IN_A_LAYER: usize = DENSE + 2 * EXPERTS;

pub(super) struct Mixing {
    runtime: Runtime,
    budget: Budget,
    path: PathBuf,
    io_mode: IoMode,
    model: Option<Model>,
}

struct Model {
    runtime: Runtime,
    source: SourceId,
    tensors: Vec<TensorId>,
    routers: Vec<RouterId>,
}

impl Drop for Model {
    fn drop(&mut self) {
        self.runtime.detach(self.source).expect("no lease outlives a tenant's work");
        Event::DetachedSources.add(1);
    }
}

impl Mixing {
    pub(super) fn new(rig: &Rig) -> Result<Self> {
        let path = rig.folder.path().join("experts");
        let tensors =
            (0..LAYERS * IN_A_LAYER).flat_map(|index| pattern(index as u64, TENSOR_BYTES));
        fs::write(&path, Vec::from_iter(tensors.copied()))?;
        let (runtime, budget) = (rig.runtime.clone(), rig.budget.clone());
        Ok(Self { runtime, budget, path, io_mode: rig.shape.io_mode, model: None })
    }

    fn load(&self, rng: &mut Rng) -> Result<Model> {
        let store =
            DiskStore::read_only(&[&self.path], self.io_mode)?.intercepting(faults::intercept);
        let (runtime, engine) = (self.runtime.clone(), DiskEngine::new(&store)?);
        let (source, bytes) = (runtime.attach(store, engine)?, TENSOR_BYTES as u64);
        let mut model = Model { runtime, source, tensors: Vec::new(), routers: Vec::new() };
        for start in (0..(LAYERS * IN_A_LAYER) as u64).map(|index| index * bytes) {
            model.tensors.push(self.runtime.register("mixture", source, start..start + bytes)?);
        }
        for layer in model.tensors.chunks(IN_A_LAYER) {
            let experts = layer[DENSE..].chunks(2).map(|pair| pair.iter().map(|id| id.read()));
            model.routers.push(self.runtime.add_router(experts)?);
        }
        if rng.bool() {
            let dense = model.tensors.chunks(IN_A_LAYER).flat_map(|layer| &layer[..DENSE]);
            self.runtime.set_trace(dense.map(|id| (Duration::ZERO, [id.read()])))?;
        }
        Ok(model)
    }

    fn token(&self, model: &Model, rng: &mut Rng) -> Result<()> {
        let (pass, width) = (self.runtime.owned_pass(), if rng.u8(..8) == 0 { 30 } else { 2 });
        for (layer, &router) in model.routers.iter().enumerate() {
            let first = layer * IN_A_LAYER;
            let mut missing = BTreeSet::from_iter((0..width).map(|_| rng.usize(..EXPERTS)));
            let mut routing = pass.route(router, &missing)?;
            pass.guess(model.routers[(layer + 1) % LAYERS], [rng.usize(..EXPERTS)])?;
            for index in first..first + DENSE {
                let lease = loop {
                    match pass.acquire_within([model.tensors[index].read()], patience(rng)) {
                        Err(cause) if cause.kind() == ErrorKind::TimedOut => {
                            Event::TimedOutLeases.add(1)
                        }
                        lease => break lease?,
                    }
                };
                self.check(&lease, 0, index)?;
            }
            while let Some(arrival) = routing.next_within(patience(rng)) {
                if arrival.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::TimedOut) {
                    continue;
                }
                let (expert, lease) = arrival?;
                ensure!(missing.remove(&expert), "expert {expert} came twice, or was not chosen");
                (0..2).try_for_each(|part| {
                    self.check(&lease, part, first + DENSE + 2 * expert + part)
                })?;
                Event::VerifiedExperts.add(1);
            }
            ensure!(missing.is_empty(), "experts {missing:?} never came");
        }
        Ok(())
    }

    fn check(&self, lease: &Lease, position: usize, index: usize) -> Result<()> {
        self.budget.require(lease.bytes(position))?;
        verify("a mixture's tensor", lease.bytes(position), pattern(index as u64, TENSOR_BYTES))
    }
}

/// A request that times out loses its place in the queue, so some have to wait for good.
fn patience(rng: &mut Rng) -> Duration {
    if rng.bool() { Duration::MAX } else { Duration::from_micros(rng.u64(..300)) }
}

impl Tenant for Mixing {
    fn work(&mut self, rng: &mut Rng) -> Result<Outcome> {
        let model = self.model.take().filter(|_| rng.u8(..12) > 0);
        let model = model.map_or_else(|| self.load(rng), Ok)?;
        let worked = self.token(&model, rng);
        self.model = Some(model);
        let Err(cause) = worked else { return Ok(Outcome::Done) };
        let cause: Error = cause.downcast()?;
        let is_explicable = matches!(cause.kind(), ErrorKind::Io | ErrorKind::NoSpace);
        Outcome::of_failure(cause, is_explicable)
    }

    fn settle(&mut self) {
        // Its engine's threads would otherwise come and go between the counts.
        self.model = None;
    }
}
