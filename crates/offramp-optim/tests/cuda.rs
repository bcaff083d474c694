//! Parameters and gradients on a GPU. `cargo xtask matrix` runs these in its CUDA cells.

use std::ops::Range;
use std::time::Duration;

use bytemuck::cast_slice;
use offramp_cuda::{CudaEngine, CudaStore, Device};
use offramp_optim::{
    AdamW, Builder, DType, Error, ErrorKind, Optimizer, Parameter, Step, StepOptions, Values,
    ValuesMut, bf16,
};
use offramp_sched::Runtime;
use offramp_testing::cuda::Kernels;
use offramp_transfer::{DeviceMemory, DiskEngine, DiskStore, HostStore, IoMode};

const BUDGET_BYTES: u64 = 512 << 10;
/// Odd lengths, so that little is aligned.
const WIDE: usize = 30_001;
const NARROW: usize = 100_003;
const BYTES: u64 = (4 * WIDE + 2 * NARROW) as u64;

fn with_disk(builder: offramp_sched::Builder) -> Runtime {
    let spill = DiskStore::spill(std::env::temp_dir(), 1 << 30, IoMode::default()).unwrap();
    let engine = DiskEngine::new(&spill).unwrap();
    builder.tier(spill, engine).build()
}

fn host_runtime() -> Runtime {
    with_disk(Runtime::builder(HostStore::new(BUDGET_BYTES).unwrap()))
}

fn build(builder: Builder) -> Optimizer {
    let parameters = [
        Parameter::new("wide", [WIDE], DType::F32),
        Parameter::new("narrow", [NARROW], DType::BF16),
    ];
    builder.build([(AdamW { learning_rate: 0.01, ..AdamW::default() }, parameters)]).unwrap()
}

/// Both parameters, or both gradients, in host memory.
struct Pair(Vec<f32>, Vec<bf16>);

impl Pair {
    fn noise(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let wide = (0..WIDE).map(|_| rng.f32() - 0.5).collect();
        Self(wide, (0..NARROW).map(|_| bf16::from_f32(rng.f32() - 0.5)).collect())
    }

    fn bytes(&self) -> Vec<u8> {
        [cast_slice(&self.0), cast_slice(&self.1)].concat()
    }

    fn values(&self) -> [Values<'_>; 2] {
        [(&self.0).into(), (&self.1).into()]
    }

    fn values_mut(&mut self) -> [ValuesMut<'_>; 2] {
        [(&mut self.0).into(), (&mut self.1).into()]
    }
}

/// The parameters, the gradients and a scratch copy, one after another on the GPU.
struct Card {
    kernels: Kernels,
    memory: CudaStore,
    device: Device,
}

impl Card {
    fn open() -> Self {
        let device = Device::open(0).unwrap();
        let kernels = Kernels::new(device.context().new_stream().unwrap()).unwrap();
        let card = Self { kernels, memory: CudaStore::new(&device, 2 << 20).unwrap(), device };
        card.kernels.write(card.range(0).start, &Pair::noise(0).bytes()).unwrap();
        card
    }

    fn builder(&self, runtime: &Runtime) -> Builder {
        Optimizer::builder(runtime).gpu(&self.device, self.kernels.stream().clone())
    }

    fn range(&self, pair: u64) -> Range<u64> {
        let start = self.memory.address() + pair * BYTES;
        start..start + BYTES
    }

    fn arrays(&self, pair: u64) -> [(u64, DType, usize); 2] {
        let start = self.range(pair).start;
        [(start, DType::F32, WIDE), (start + 4 * WIDE as u64, DType::BF16, NARROW)]
    }

    fn values(&self, pair: u64) -> [Values<'_>; 2] {
        // SAFETY: `self` keeps the memory, which only its stream writes.
        self.arrays(pair).map(|(at, dtype, len)| unsafe { Values::on_device(at, dtype, len) })
    }

    fn parameters(&self) -> [ValuesMut<'_>; 2] {
        // SAFETY: as in `values`, and the pairs do not overlap.
        self.arrays(0).map(|(at, dtype, len)| unsafe { ValuesMut::on_device(at, dtype, len) })
    }

    /// Gradients that a slow kernel has yet to write when this returns.
    fn backward(&self, seed: u64) -> [Values<'_>; 2] {
        let (scratch, time) = (self.range(2).start, Duration::from_millis(5));
        self.kernels.write(scratch, &Pair::noise(seed).bytes()).unwrap();
        self.kernels.multiply_add(self.range(1), 0, scratch, time).unwrap();
        self.values(1)
    }

    fn step(&self, optimizer: &mut Optimizer, seed: u64) -> Result<Step, Error> {
        optimizer.step(self.parameters(), self.backward(seed))
    }

    fn holds(&self, parameters: &Pair) -> bool {
        self.kernels.read(self.range(0)).unwrap() == parameters.bytes()
    }
}

mod cuda {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn arrays_on_the_gpu_get_the_same_bits_as_on_the_host() {
        let card = Card::open();
        // The GPU tier is smaller than a chunk, which never goes there.
        let on_gpu = Runtime::builder(CudaStore::new(&card.device, 8 << 10).unwrap())
            .tier(HostStore::new(BUDGET_BYTES).unwrap(), CudaEngine::new(&card.device).unwrap());
        for runtime in [host_runtime(), with_disk(on_gpu)] {
            let mut parameters = Pair::noise(0);
            card.kernels.write(card.range(0).start, &parameters.bytes()).unwrap();
            let mut ours = build(card.builder(&runtime).clip_norm(1.0));
            let mut host = build(Optimizer::builder(&host_runtime()).clip_norm(1.0));
            for seed in 1..6 {
                if seed == 3 {
                    parameters = Pair::noise(8);
                    card.kernels.write(card.range(0).start, &parameters.bytes()).unwrap();
                }
                if seed == 4 {
                    ours.accumulate(card.backward(9)).unwrap();
                    host.accumulate(Pair::noise(9).values()).unwrap();
                }
                let expected = host.step(parameters.values_mut(), Pair::noise(seed).values());
                assert_eq!(card.step(&mut ours, seed).unwrap(), expected.unwrap());
                assert!(card.holds(&parameters), "step {seed}");
            }
            assert!(ours.stats().transfers_to_gpu > 0 && ours.stats().total_gpu_memory_bytes == 0);
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn subsets_on_the_gpu_get_the_same_bits_as_whole_steps_on_the_host() {
        let card = Card::open();
        for is_in_a_pass in [false, true] {
            let (runtime, mut parameters) = (host_runtime(), Pair::noise(0));
            card.kernels.write(card.range(0).start, &parameters.bytes()).unwrap();
            let mut ours = build(card.builder(&runtime).clip_norm(1.0));
            let mut host = build(Optimizer::builder(&host_runtime()).clip_norm(1.0));
            for seed in 1..5 {
                host.accumulate([Values::NONE, Pair::noise(9).values()[1]]).unwrap();
                host.step(parameters.values_mut(), Pair::noise(seed).values()).unwrap();
                let _pass = is_in_a_pass.then(|| runtime.pass());
                ours.accumulate_subset([(1, card.backward(9)[1])]).unwrap();
                let gradients = card.backward(seed);
                let norm = ours.gradient_norm(gradients.into_iter().enumerate()).unwrap();
                for (index, array) in card.parameters().into_iter().enumerate().rev() {
                    let options = StepOptions::default().norm(norm);
                    ours.step_subset([(index, array, gradients[index])], options).unwrap();
                }
                assert!(card.holds(&parameters), "step {seed}");
            }
            let stats = runtime.stats();
            assert_eq!((stats.planned_passes, stats.departures), (3 * u64::from(is_in_a_pass), 0));
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_checkpoint_goes_from_the_gpu_to_the_host_and_back() {
        let (card, folder) = (Card::open(), tempfile::tempdir().unwrap());
        let (path, mut parameters) = (folder.path().join("checkpoint"), Pair::noise(7));
        let mut ours = build(card.builder(&host_runtime()));
        let mut host = build(Optimizer::builder(&host_runtime()));
        card.step(&mut ours, 1).unwrap();
        ours.save(&path, card.values(0)).unwrap();
        host.restore(&path, parameters.values_mut()).unwrap();
        assert!(card.holds(&parameters));

        host.step(parameters.values_mut(), Pair::noise(2).values()).unwrap();
        host.save(&path, parameters.values()).unwrap();
        ours.restore(&path, card.parameters()).unwrap();
        assert!(card.holds(&parameters));
        // The parameters and the gradients need not be in the same place.
        ours.step(card.parameters(), Pair::noise(3).values()).unwrap();
        host.step(parameters.values_mut(), Pair::noise(3).values()).unwrap();
        assert!(card.holds(&parameters));
        assert_eq!(card.step(&mut host, 4).unwrap_err().kind(), ErrorKind::InvalidRequest);
    }
}

mod cuda_standin {
    use offramp_testing::cuda::{Count, StandIn, in_own_process};

    use super::*;

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn each_array_crosses_once_through_the_pinned_budget() {
        let (standin, card) = (StandIn::take(), Card::open());
        let mut optimizer = build(card.builder(&host_runtime()));
        card.step(&mut optimizer, 1).unwrap();
        let gradients = card.backward(2);
        card.kernels.stream().synchronize().unwrap();
        let counts =
            || [Count::DownloadBytes, Count::UploadBytes].map(|count| standin.count(count));
        let before = counts();
        optimizer.step(card.parameters(), gradients).unwrap();
        // The parameters come down too, since the caller may have written them.
        assert_eq!(counts(), [before[0] + 2 * BYTES, before[1] + BYTES]);
        let (before, [_, narrow]) = (counts(), card.parameters());
        optimizer.step_subset([(1, narrow, gradients[1])], StepOptions::default()).unwrap();
        assert_eq!(counts(), [before[0] + 4 * NARROW as u64, before[1] + 2 * NARROW as u64]);
        assert_eq!(standin.count(Count::RegisteredBytes), BUDGET_BYTES);
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn a_gpu_that_is_lost_in_mid_step_leaves_it_refusing_until_it_is_restored() {
        const ILLEGAL_ADDRESS: i32 = 700;
        in_own_process(&[], || {
            let (standin, card, folder) =
                (StandIn::take(), Card::open(), tempfile::tempdir().unwrap());
            let (path, mut parameters) = (folder.path().join("checkpoint"), Pair::noise(7));
            let mut optimizer = build(card.builder(&host_runtime()));
            optimizer.save(&path, card.values(0)).unwrap();
            standin.fail("cuEventRecord", 20, ILLEGAL_ADDRESS);
            assert_eq!(card.step(&mut optimizer, 1).unwrap_err().kind(), ErrorKind::NeedsRestore);
            optimizer.step(parameters.values_mut(), Pair::noise(1).values()).unwrap_err();

            optimizer.restore(&path, parameters.values_mut()).unwrap();
            assert!(parameters.bytes() == Pair::noise(0).bytes());
            optimizer.step(parameters.values_mut(), Pair::noise(1).values()).unwrap();
        });
    }
}
