//! A runtime on poisoned memory and faulty engines, beside a plain copy of what it should hold.

#![allow(dead_code, reason = "each test file uses a part of it")]

use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;
use offramp_plan::{Access, CyclicPlanner};
use offramp_sched::{Bytes, Error, Lease, RouterId, Runtime, SourceId, TensorId, Use};
use offramp_transfer::testing::{Faults, FaultyEngine};
use offramp_transfer::{ALIGNMENT, DiskEngine, DiskStore, HostEngine, HostStore, IoMode};

pub(crate) const PAGE: u64 = ALIGNMENT;
pub(crate) const FOLDER: &str = env!("CARGO_TARGET_TMPDIR");

pub(crate) type Step = Vec<(usize, Access)>;

pub(crate) struct Rig {
    pub(crate) runtime: Runtime,
    pub(crate) tensors: Vec<TensorId>,
    /// What an all-resident run would hold.
    pub(crate) expected: Vec<Vec<u8>>,
    /// The tiers', then the sources'.
    pub(crate) engines: Vec<FaultyEngine>,
    rng: Rng,
}

/// A router whose experts are runs of `each` of a rig's tensors.
#[derive(Clone, Copy)]
pub(crate) struct Layer {
    pub(crate) router: RouterId,
    pub(crate) first: usize,
    pub(crate) each: usize,
}

/// Set `OFFRAMP_SEEDS` to try more seeds than a quick run does.
pub(crate) fn seeds(quick: u64) -> Range<u64> {
    0..std::env::var("OFFRAMP_SEEDS").map_or(quick, |seeds| seeds.parse().unwrap())
}

pub(crate) fn reads(tensors: Range<usize>) -> Vec<Step> {
    tensors.map(|index| vec![(index, Access::Read)]).collect()
}

/// Waits for what other threads are sure to bring about.
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_micros(200));
    }
}

pub(crate) fn host(pages: u64) -> HostStore {
    HostStore::new(pages * PAGE).unwrap().poisoning_with(0xA5)
}

impl Rig {
    /// Host tiers of these sizes in pages, then a spill file.
    pub(crate) fn new(tier_pages: &[u64], seed: u64) -> Self {
        let mut builder =
            Runtime::builder(host(tier_pages[0])).planner(CyclicPlanner::with_lookahead(4 * PAGE));
        let mut engines = Vec::new();
        for &pages in &tier_pages[1..] {
            engines.push(FaultyEngine::new(HostEngine::new().unwrap(), seed).unwrap());
            builder = builder.tier(host(pages), engines[engines.len() - 1].clone());
        }
        let spill = DiskStore::spill(FOLDER, 1 << 30, IoMode::default()).unwrap();
        engines.push(FaultyEngine::new(DiskEngine::new(&spill).unwrap(), seed).unwrap());
        let runtime = builder.tier(spill, engines[engines.len() - 1].clone()).build();
        Self { engines, ..Self::on(runtime, seed) }
    }

    pub(crate) fn on(runtime: Runtime, seed: u64) -> Self {
        Self {
            runtime,
            tensors: Vec::new(),
            expected: Vec::new(),
            engines: Vec::new(),
            rng: Rng::with_seed(seed),
        }
    }

    pub(crate) fn adjust(&self, change: impl Fn(&mut Faults)) {
        self.engines.iter().for_each(|engine| engine.adjust(&change));
    }

    pub(crate) fn delay(&self, microseconds: u64) {
        self.adjust(|faults| faults.max_delay = Duration::from_micros(microseconds));
    }

    /// Adds tensors that lie end to end in a read-only file.
    pub(crate) fn register(&mut self, sizes: &[u64]) -> SourceId {
        let mut contents = vec![0; sizes.iter().sum::<u64>() as usize];
        self.rng.fill(&mut contents);
        let file = tempfile::NamedTempFile::new_in(FOLDER).unwrap();
        std::fs::write(&file, &contents).unwrap();
        let store = DiskStore::read_only(&[file.path()], IoMode::default()).unwrap();
        let engine = FaultyEngine::new(DiskEngine::new(&store).unwrap(), self.rng.u64(..)).unwrap();
        let (source, mut start) = (self.runtime.attach(store, engine.clone()).unwrap(), 0);
        self.engines.push(engine);
        for bytes in sizes {
            self.tensors
                .push(self.runtime.register("stored", source, start..start + bytes).unwrap());
            self.expected.push(contents[start as usize..(start + bytes) as usize].to_vec());
            start += bytes;
        }
        source
    }

    /// Adds tensors, and writes them.
    pub(crate) fn create(&mut self, sizes: &[u64]) {
        for &bytes in sizes {
            self.tensors.push(self.runtime.create("created", bytes).unwrap());
            self.expected.push(vec![0; bytes as usize]);
            self.step(&[(self.tensors.len() - 1, Access::Overwrite)]).unwrap();
        }
    }

    pub(crate) fn uses(&self, step: &[(usize, Access)]) -> Vec<Use> {
        let to_use = |&(index, access): &(usize, Access)| match access {
            Access::Read => self.tensors[index].read(),
            Access::Update => self.tensors[index].update(),
            Access::Overwrite => self.tensors[index].overwrite(),
        };
        step.iter().map(to_use).collect()
    }

    /// Leases the step's tensors, checks those that it reads, and changes those that it writes.
    pub(crate) fn step(&mut self, step: &[(usize, Access)]) -> Result<(), Error> {
        let mut lease = self.runtime.acquire(self.uses(step))?;
        for (&(index, access), bytes) in step.iter().zip(lease.iter_mut()) {
            let expected = &mut self.expected[index];
            match bytes {
                Bytes::Shared(bytes) => assert!(bytes == expected, "tensor {index} was read wrong"),
                Bytes::Exclusive(bytes) => {
                    assert!(
                        !access.reads() || bytes == expected,
                        "tensor {index} was loaded wrong"
                    );
                    expected.chunks_mut(512).for_each(|chunk| chunk[0] = self.rng.u8(..));
                    bytes.copy_from_slice(expected);
                }
            }
        }
        Ok(())
    }

    pub(crate) fn pass(&mut self, steps: &[Step]) {
        let runtime = self.runtime.clone();
        let _pass = runtime.pass();
        steps.iter().for_each(|step| self.step(step).unwrap());
    }

    pub(crate) fn set_trace(&self, steps: &[Step]) {
        self.runtime.set_trace(steps.iter().map(|step| (Duration::ZERO, self.uses(step)))).unwrap();
    }

    /// Leases one tensor to read, through any handle, and checks it.
    pub(crate) fn read(&self, runtime: &Runtime, index: usize) {
        let lease = runtime.acquire([self.tensors[index].read()]).unwrap();
        assert!(lease.bytes(0) == self.expected[index], "tensor {index} was read wrong");
    }

    pub(crate) fn layer(&self, tensors: Range<usize>, each: usize) -> Layer {
        let experts = self.tensors[tensors.clone()].chunks(each);
        let router = self.runtime.add_router(experts.map(|ids| ids.iter().map(|id| id.read())));
        Layer { router: router.unwrap(), first: tensors.start, each }
    }

    pub(crate) fn check_expert(&self, layer: Layer, (expert, lease): (usize, Lease)) -> usize {
        for position in 0..layer.each {
            let index = layer.first + expert * layer.each + position;
            assert!(lease.bytes(position) == self.expected[index], "tensor {index} was read wrong");
        }
        expert
    }

    /// Checks each chosen expert, and returns the order in which they came.
    pub(crate) fn route(&self, layer: Layer, chosen: &[usize]) -> Vec<usize> {
        let routing = self.runtime.route(layer.router, chosen).unwrap();
        routing.map(|arrival| self.check_expert(layer, arrival.unwrap())).collect()
    }

    pub(crate) fn check_everything(&mut self) {
        (0..self.tensors.len()).for_each(|index| self.step(&[(index, Access::Read)]).unwrap());
    }
}
