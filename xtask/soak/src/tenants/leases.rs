//! Leases shared tensors in every way, in passes too, and gives up on some acquisitions at any point.

use std::iter::zip;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use offramp_sched::{Bytes, Error, ErrorKind, Lease, Runtime, TensorId, Use};

use super::{Outcome, Tenant};
use crate::pattern::{fill, pattern, verify};
use crate::rig::{Budget, Rig};
use crate::tally::Event;

const TENSORS: u64 = 24;
const MAX_IN_A_LEASE: usize = 3;
const STEPS_IN_A_PASS: usize = 12;

type Step<'a> = Vec<(&'a Tensor, Use)>;

#[derive(Clone)]
pub(super) struct Leasing {
    runtime: Runtime,
    budget: Budget,
    tensors: Arc<[Tensor]>,
    may_lose_contents: bool,
}

struct Tensor {
    runtime: Runtime,
    id: TensorId,
    /// The number of its pattern, which only a lease protects.
    contents: AtomicU64,
}

impl Tensor {
    fn new(runtime: &Runtime, bytes: u64) -> Result<Self, Error> {
        Ok(Self {
            runtime: runtime.clone(),
            id: runtime.create("shared", bytes)?,
            contents: 0.into(),
        })
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        self.runtime.remove(self.id).expect("no lease outlives a tenant's work");
    }
}

impl Leasing {
    pub(super) fn new(rig: &Rig) -> Result<Self> {
        let (runtime, mut tensors) = (rig.runtime.clone(), Vec::new());
        for index in 0..TENSORS {
            let tensor = Tensor::new(&runtime, 1 + index * 997)?;
            fill(runtime.acquire_aside([tensor.id.overwrite()])?.bytes_mut(0), 0);
            tensors.push(tensor);
        }
        let (budget, may_lose_contents) = (rig.budget.clone(), rig.shape.has_peer);
        Ok(Self { runtime, budget, tensors: tensors.into(), may_lose_contents })
    }

    fn acquire(&self, uses: &[Use], rng: &mut Rng) -> Result<Option<Lease<'_>>, Error> {
        match rng.u8(..5) {
            0 => self.runtime.try_acquire(uses),
            1 => self.runtime.acquire_aside(uses).map(Some),
            2 => pollster::block_on(self.runtime.acquire_async(uses)).map(Some),
            _ => {
                let mut future = pin!(self.runtime.acquire_async(uses));
                for _ in 0..rng.u8(..3) {
                    let polled = future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
                    if let Poll::Ready(lease) = polled {
                        return lease.map(Some);
                    }
                    thread::sleep(Duration::from_micros(rng.u64(..300)));
                }
                Event::CancelledAcquisitions.add(1);
                Ok(None)
            }
        }
    }

    fn one_lease(&self, rng: &mut Rng) -> Result<()> {
        // It is removed wherever it is by then: asked for, resident or on its way out.
        let passing = Tensor::new(&self.runtime, rng.u64(1..20_000))?;
        let mut step = self.random_step(rng);
        step.extend(rng.bool().then_some((&passing, passing.id.overwrite())));
        self.runtime.prefetch([self.tensors[rng.usize(..self.tensors.len())].id.read()])?;
        let lease = self.acquire(&uses(&step), rng)?;
        lease.map_or(Ok(()), |lease| self.check_and_change(&step, lease, rng))
    }

    /// Repeats a new order, on a plan unless the other threads upset it.
    fn passes(&self, rng: &mut Rng) -> Result<()> {
        let activation = Tensor::new(&self.runtime, rng.u64(1..20_000))?;
        let mut steps = Vec::from_iter((0..STEPS_IN_A_PASS).map(|_| self.random_step(rng)));
        steps[1].push((&activation, activation.id.overwrite()));
        steps[STEPS_IN_A_PASS - 2].push((&activation, activation.id.read().then_discard()));
        if rng.bool() {
            self.runtime.set_trace(steps.iter().map(|step| (Duration::ZERO, uses(step))))?;
        }
        for _ in 0..rng.usize(1..5) {
            let pass = self.runtime.pass();
            for step in &steps {
                self.check_and_change(step, pass.acquire(uses(step))?, rng)?;
            }
        }
        Ok(())
    }

    fn random_step(&self, rng: &mut Rng) -> Step<'_> {
        let count = rng.usize(1..=MAX_IN_A_LEASE);
        let chosen = rng.choose_multiple(self.tensors.iter(), count);
        let access = [TensorId::read, TensorId::read, TensorId::update, TensorId::overwrite];
        chosen.into_iter().map(|tensor| (tensor, access[rng.usize(..4)](tensor.id))).collect()
    }

    fn check_and_change(&self, step: &Step, mut lease: Lease, rng: &mut Rng) -> Result<()> {
        for (position, (tensor, used)) in step.iter().enumerate() {
            let bytes = lease.bytes(position);
            self.budget.require(bytes)?;
            if *used != tensor.id.overwrite() {
                verify("a tensor", bytes, pattern(tensor.contents.load(Relaxed), bytes.len()))?;
            }
        }
        for ((tensor, _), bytes) in zip(step, lease.iter_mut()) {
            if let Bytes::Exclusive(bytes) = bytes {
                let number = rng.u64(..);
                fill(bytes, number);
                tensor.contents.store(number, Relaxed);
            }
        }
        thread::sleep(Duration::from_micros(rng.u64(..300)));
        Event::VerifiedLeases.add(1);
        Ok(())
    }
}

fn uses(step: &Step) -> Vec<Use> {
    step.iter().map(|&(_, used)| used).collect()
}

impl Tenant for Leasing {
    fn work(&mut self, rng: &mut Rng) -> Result<Outcome> {
        let worked = if rng.u8(..24) == 0 { self.passes(rng) } else { self.one_lease(rng) };
        let Err(cause) = worked else { return Ok(Outcome::Done) };
        let cause: Error = cause.downcast()?;
        let is_explicable = matches!(cause.kind(), ErrorKind::Io | ErrorKind::NoSpace)
            || cause.kind() == ErrorKind::NoContents && self.may_lose_contents;
        Outcome::of_failure(cause, is_explicable)
    }
}
