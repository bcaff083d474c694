//! Runtimes on poisoned memory and faulty engines, and seeded parameters of every type.

use fastrand::Rng;
use offramp_optim::{
    AdamW, Builder, DType, Optimizer, Parameter, Rule, Sgd, Step, Values, ValuesMut, bf16, f16,
};
use offramp_sched::Runtime;
use offramp_transfer::testing::FaultyEngine;
use offramp_transfer::{DiskEngine, DiskStore, HostEngine, HostStore, IoMode};

const SPILL_FOLDER: &str = env!("CARGO_TARGET_TMPDIR");
/// For checkpoints. In memory, their syncs do not wait for whatever else is writing the disk.
pub(crate) const FOLDER: &str = "/dev/shm";
pub(crate) const KIB: u64 = 1024;

fn host(bytes: u64) -> HostStore {
    HostStore::new(bytes).unwrap().poisoning_with(0xA5)
}

pub(crate) fn resident() -> Runtime {
    Runtime::builder(host(8 << 20)).build()
}

pub(crate) fn on_disk(budget_bytes: u64) -> Runtime {
    let spill = DiskStore::spill(SPILL_FOLDER, 1 << 40, IoMode::default()).unwrap();
    let engine = DiskEngine::new(&spill).unwrap();
    Runtime::builder(host(budget_bytes)).tier(spill, engine).build()
}

/// A runtime that spills to more memory, through an engine that can be made to fail.
pub(crate) fn faulty(budget_bytes: u64, seed: u64) -> (Runtime, FaultyEngine) {
    let engine = FaultyEngine::new(HostEngine::new().unwrap(), seed).unwrap();
    (Runtime::builder(host(budget_bytes)).tier(host(8 << 20), engine.clone()).build(), engine)
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Array {
    F32(Vec<f32>),
    BF16(Vec<bf16>),
    F16(Vec<f16>),
}

impl Array {
    pub(crate) fn noise(dtype: DType, len: usize, rng: &mut Rng) -> Self {
        let values = (0..len).map(|_| rng.f32() - 0.5);
        match dtype {
            DType::BF16 => Self::BF16(values.map(bf16::from_f32).collect()),
            DType::F16 => Self::F16(values.map(f16::from_f32).collect()),
            _ => Self::F32(values.collect()),
        }
    }
}

impl<'a> From<&'a Array> for Values<'a> {
    fn from(array: &'a Array) -> Self {
        match array {
            Array::F32(values) => values.into(),
            Array::BF16(values) => values.into(),
            Array::F16(values) => values.into(),
        }
    }
}

impl<'a> From<&'a mut Array> for ValuesMut<'a> {
    fn from(array: &'a mut Array) -> Self {
        match array {
            Array::F32(values) => values.into(),
            Array::BF16(values) => values.into(),
            Array::F16(values) => values.into(),
        }
    }
}

const TYPES: [DType; 3] = [DType::F32, DType::BF16, DType::F16];

/// Three groups, of tensors from empty to many chunks long.
pub(crate) struct Model {
    pub(crate) optimizer: Optimizer,
    pub(crate) arrays: Vec<Array>,
    lens: Vec<usize>,
}

impl Model {
    pub(crate) fn new(builder: Builder, seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let sgd = Sgd { learning_rate: 0.1, weight_decay: 0.01, ..Sgd::default() };
        let rules: [Rule; 3] = [
            AdamW { learning_rate: 0.01, ..AdamW::default() }.into(),
            Sgd { momentum: 0.9, ..sgd }.into(),
            sgd.into(),
        ];
        let (mut arrays, mut lens) = (Vec::new(), Vec::new());
        let groups = rules.map(|rule| {
            let sizes =
                [rng.usize(33_000..40_000), 0, 1, rng.usize(..100), 1024, rng.usize(..5000)];
            let parameters = sizes.map(|len| {
                let dtype = TYPES[rng.usize(..3)];
                arrays.push(Array::noise(dtype, len, rng));
                lens.push(len);
                Parameter::new(format!("tensor {}", lens.len()), [len], dtype)
            });
            (rule, parameters)
        });
        Self { optimizer: builder.build(groups).unwrap(), arrays, lens }
    }

    /// Gradients of any type, with some missing.
    pub(crate) fn gradients(&self, seed: u64) -> Vec<Option<Array>> {
        let rng = &mut Rng::with_seed(seed);
        let gradients = self.lens.iter().map(|&len| {
            (rng.u8(..5) > 0 || len > 30_000).then(|| Array::noise(TYPES[rng.usize(..3)], len, rng))
        });
        gradients.collect()
    }

    pub(crate) fn try_step(&mut self, seed: u64) -> Result<Step, offramp_optim::Error> {
        let gradients = self.gradients(seed);
        self.optimizer.step(&mut self.arrays, gradients.iter().map(Option::as_ref))
    }

    pub(crate) fn step(&mut self, seed: u64) -> Step {
        self.try_step(seed).unwrap()
    }

    pub(crate) fn accumulate(&mut self, seed: u64) {
        self.optimizer.accumulate(self.gradients(seed).iter().map(Option::as_ref)).unwrap();
    }

    /// Every bit that it has, as its checkpoint.
    pub(crate) fn bits(&self) -> Vec<u8> {
        let folder = tempfile::tempdir_in(FOLDER).unwrap();
        self.optimizer.save(folder.path().join("bits"), &self.arrays).unwrap();
        std::fs::read(folder.path().join("bits")).unwrap()
    }
}
