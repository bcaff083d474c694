//! Runs a trace through a runtime on host memory and a disk, and checks every byte that it reads.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use offramp_plan::{Access, CyclicPlanner, Trace};
use offramp_sched::{Bytes, Runtime, Stats, TensorId, Use};
use offramp_transfer::{ALIGNMENT, DiskEngine, DiskStore, HostEngine, HostStore, IoMode};

type Outcome<T> = Result<T, Box<dyn Error>>;

pub(crate) struct Replay<'a> {
    pub(crate) trace: &'a Trace,
    /// Every size and time is divided by this.
    pub(crate) divisor: u64,
    /// The compute tier, and any host tiers between it and the disk, before that division.
    pub(crate) tier_bytes: &'a [u64],
    pub(crate) folder: &'a Path,
    pub(crate) passes: usize,
    /// Whether the runtime is given the trace. Otherwise it learns it from the first pass.
    pub(crate) is_given: bool,
}

/// How many different contents a tensor can have.
const VERSIONS: usize = 1 << 16;

/// What each tensor should hold. Each write takes a new stretch of one long run of random bytes.
struct Contents {
    noise: Vec<u8>,
    starts: Vec<usize>,
    writes: usize,
    verified_bytes: u64,
}

impl Replay<'_> {
    /// The runtime's statistics after the passes, and how many bytes were compared.
    pub(crate) fn run(&self) -> Outcome<(Stats, u64)> {
        let (trace, runtime) = (self.trace, self.runtime()?);
        let tensors = trace.tensors().iter().enumerate();
        let ids = tensors.map(|(index, tensor)| {
            runtime.create(trace.tensor_name(index), self.scaled(tensor.bytes))
        });
        let ids = ids.collect::<Result<Vec<_>, _>>()?;
        let largest = trace.tensors().iter().map(|tensor| self.scaled(tensor.bytes)).max();
        let mut noise = vec![0; VERSIONS + largest.unwrap_or(0) as usize];
        Rng::with_seed(0).fill(&mut noise);
        let mut contents =
            Contents { noise, starts: vec![0; ids.len()], writes: 0, verified_bytes: 0 };
        let persistent = || (0..ids.len()).filter(|&index| trace.tensors()[index].persistent);
        for index in persistent() {
            contents.step(&runtime, &[(index, Access::Overwrite)], &[ids[index].overwrite()])?;
        }

        let uses = self.uses(&ids);
        if self.is_given {
            let times = trace.steps().iter().map(|step| step.seconds / self.divisor as f64);
            runtime.set_trace(times.map(Duration::from_secs_f64).zip(&uses))?;
        }
        for _ in 0..self.passes {
            let pass = runtime.pass();
            for (step, uses) in trace.steps().iter().zip(&uses) {
                contents.step(&pass, &step.accesses, uses)?;
            }
        }
        let stats = runtime.stats();
        for index in persistent() {
            contents.step(&runtime, &[(index, Access::Read)], &[ids[index].read()])?;
        }
        Ok((stats, contents.verified_bytes))
    }

    fn scaled(&self, bytes: u64) -> u64 {
        bytes.div_ceil(self.divisor)
    }

    /// Memory is poisoned as it is freed, so that stale bytes cannot pass for right ones.
    fn runtime(&self) -> Outcome<Runtime> {
        let mut stores = self.tier_bytes.iter().map(|&bytes| {
            HostStore::new(self.scaled(bytes).next_multiple_of(ALIGNMENT))
                .map(|store| store.poisoning_with(0xA5))
        });
        let mut builder = Runtime::builder(stores.next().ok_or("the machine needs two tiers")??);
        for store in stores {
            builder = builder.tier(store?, HostEngine::new()?);
        }
        let footprints = self
            .trace
            .tensors()
            .iter()
            .map(|tensor| self.scaled(tensor.bytes).next_multiple_of(ALIGNMENT));
        let spill = DiskStore::spill(self.folder, 2 * footprints.sum::<u64>(), IoMode::default())?;
        let disk = DiskEngine::new(&spill)?;
        Ok(builder.tier(spill, disk).planner(CyclicPlanner::with_lookahead(16 * ALIGNMENT)).build())
    }

    /// Each step's uses. A transient tensor is discarded whenever no read comes next.
    fn uses(&self, ids: &[TensorId]) -> Vec<Vec<Use>> {
        let mut is_read_next = vec![false; ids.len()];
        let mut use_of = |&(index, access): &(usize, Access)| {
            let used = match access {
                Access::Read => ids[index].read(),
                Access::Update => ids[index].update(),
                Access::Overwrite => ids[index].overwrite(),
            };
            let needed = std::mem::replace(&mut is_read_next[index], access.reads());
            if needed || self.trace.tensors()[index].persistent {
                used
            } else {
                used.then_discard()
            }
        };
        let steps = self.trace.steps().iter().rev();
        let mut uses: Vec<_> =
            steps.map(|step| step.accesses.iter().map(&mut use_of).collect()).collect();
        uses.reverse();
        uses
    }
}

impl Contents {
    fn step(
        &mut self,
        runtime: &Runtime,
        accesses: &[(usize, Access)],
        uses: &[Use],
    ) -> Outcome<()> {
        let mut lease = runtime.acquire(uses)?;
        for (&(index, access), bytes) in accesses.iter().zip(lease.iter_mut()) {
            match bytes {
                Bytes::Shared(bytes) => self.verify(index, bytes)?,
                Bytes::Exclusive(bytes) => {
                    if access.reads() {
                        self.verify(index, bytes)?;
                    }
                    self.writes += 1;
                    self.starts[index] = self.writes % VERSIONS;
                    bytes.copy_from_slice(&self.noise[self.starts[index]..][..bytes.len()]);
                }
            }
        }
        Ok(())
    }

    fn verify(&mut self, index: usize, bytes: &[u8]) -> Outcome<()> {
        self.verified_bytes += bytes.len() as u64;
        if self.noise[self.starts[index]..].starts_with(bytes) {
            Ok(())
        } else {
            Err(format!("tensor {index} was read wrong").into())
        }
    }
}
