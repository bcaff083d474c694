//! A checkpoint's weights on a GPU, as a model uses them: alignment, preloading, experts and driver calls.

use std::time::Duration;

use offramp_cuda::{CudaEngine, CudaStore, Device};
use offramp_sched::{Lease, Runtime, TensorId};
use offramp_testing::cuda::Kernels;
use offramp_transfer::{DiskEngine, DiskStore, HostStore, IoMode};

use crate::common::random_bytes;

/// Too large to share a copy with its neighbour, and odd, so that each starts differently in its file.
const BYTES: u64 = 131_075;
/// The most that one takes of a tier.
const SLOT: u64 = 34 * 4096;

struct Model {
    runtime: Runtime,
    kernels: Kernels,
    weights: Vec<TensorId>,
    contents: Vec<u8>,
}

impl Model {
    /// `count` weights, with room for so many `slots` on the GPU and in the host.
    fn new(count: u64, slots: [u64; 2]) -> Self {
        let (device, contents) = (Device::open(0).unwrap(), random_bytes(count * BYTES, count));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &contents).unwrap();
        let stream = device.context().new_stream().unwrap();
        let host = HostStore::new(slots[1] * SLOT).unwrap().poisoning_with(0xA5);
        let runtime = Runtime::builder(CudaStore::new(&device, slots[0] * SLOT).unwrap())
            .planner(offramp_plan::CyclicPlanner::with_lookahead(2 * SLOT))
            .tier(host, CudaEngine::new(&device).unwrap())
            .build()
            .on_stream(device.stream(stream.clone()).unwrap());
        let store = DiskStore::read_only(&[file.path()], IoMode::default()).unwrap();
        let engine = DiskEngine::new(&store).unwrap();
        let source = runtime.attach(store, engine).unwrap();
        let weights = (0..count)
            .map(|index| runtime.register("weight", source, index * BYTES..(index + 1) * BYTES));
        let weights = weights.collect::<Result<_, _>>().unwrap();
        Self { runtime, kernels: Kernels::new(stream).unwrap(), weights, contents }
    }

    fn plan(&self, count: usize) {
        let steps = self.weights[..count].iter().map(|weight| (Duration::ZERO, [weight.read()]));
        self.runtime.set_trace(steps).unwrap();
        self.runtime.preload();
    }

    fn stored(&self, index: usize) -> &[u8] {
        &self.contents[index * BYTES as usize..][..BYTES as usize]
    }

    #[track_caller]
    fn check(&self, lease: &Lease, position: usize, index: usize) {
        let range = lease.device_range(position);
        assert_eq!(range.start % 256, 0);
        assert!(self.kernels.read(range).unwrap() == self.stored(index), "weight {index}");
    }
}

mod cuda {
    use super::*;

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn weights_are_aligned_on_the_gpu_and_come_back_as_they_were_written() {
        let model = Model::new(12, [3, 16]);
        for (index, weight) in model.weights.iter().enumerate() {
            let lease = model.runtime.acquire([weight.update()]).unwrap();
            model.check(&lease, 0, index);
            let range = lease.device_range(0);
            model.kernels.multiply_add(range.clone(), 1, range.start, Duration::ZERO).unwrap();
        }
        for (index, weight) in model.weights.iter().enumerate() {
            let lease = model.runtime.acquire([weight.read().in_host()]).unwrap();
            let doubled = model.stored(index).iter().map(|byte| byte.wrapping_mul(2));
            assert!(doubled.eq(lease.bytes(0).iter().copied()), "weight {index}");
        }
    }

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn a_model_that_fits_is_preloaded_through_a_small_host_tier_in_one_reading() {
        for host_slots in [1, 3, 8, 64] {
            let model = Model::new(40, [40, host_slots]);
            model.plan(40);
            let stats = model.runtime.stats();
            let inward = stats.links.iter().filter(|link| link.from > link.to);
            assert_eq!(Vec::from_iter(inward.map(|link| link.transfers)), [40, 40]);
            for (index, weight) in model.weights.iter().enumerate() {
                model.check(
                    &model.runtime.try_acquire([weight.read()]).unwrap().unwrap(),
                    0,
                    index,
                );
            }
        }
    }

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn experts_are_routed_through_three_tiers_beside_a_plan() {
        let (model, rng) = (Model::new(6 + 32, [14, 16]), &mut fastrand::Rng::with_seed(0));
        let experts = model.weights[6..].as_chunks::<2>().0;
        let router = experts.iter().map(|pair| pair.map(TensorId::read));
        let router = model.runtime.add_router(router).unwrap();
        model.plan(6);
        for _ in 0..24 {
            let pass = model.runtime.pass();
            for (index, weight) in model.weights[..6].iter().enumerate() {
                model.check(&pass.acquire([weight.read()]).unwrap(), 0, index);
            }
            // The first is popular.
            for arrival in pass.route(router, [0, rng.usize(1..16)]).unwrap() {
                let (expert, lease) = arrival.unwrap();
                (0..2).for_each(|part| model.check(&lease, part, 6 + 2 * expert + part));
            }
            pass.guess(router, [rng.usize(..16)]).unwrap();
        }
        let stats = model.runtime.stats();
        assert!(stats.experts.hits >= 12 && stats.experts.misses >= 12, "{stats}");
        assert!(stats.departures == 0 && stats.tiers[0].peak_bytes <= 14 * SLOT, "{stats}");
    }
}

mod cuda_standin {
    use offramp_testing::cuda::{Count, StandIn};

    use super::*;

    /// The driver calls and the uploads of `passes`, after a few that fill the pools.
    fn calls_and_uploads(model: &Model, standin: &StandIn, passes: usize) -> [u64; 2] {
        let run = |passes| {
            for _ in 0..passes {
                let pass = model.runtime.pass();
                model
                    .weights
                    .iter()
                    .for_each(|weight| drop(pass.acquire([weight.read()]).unwrap()));
            }
            [Count::Calls, Count::Uploads].map(|count| standin.count(count))
        };
        model.plan(model.weights.len());
        let (before, after) = (run(4), run(passes));
        [after[0] - before[0], after[1] - before[1]]
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn a_streamed_tensor_takes_at_most_eight_calls_from_ram_or_from_disk() {
        let standin = StandIn::take();
        for slots in [[6, 80], [6, 8], [40, 80], [40, 8]] {
            let [calls, uploads] = calls_and_uploads(&Model::new(64, slots), &standin, 12);
            assert!(uploads >= 12 * 24, "{uploads} uploads in {slots:?}");
            // Either count may cut through the few uploads that are in flight.
            assert!(calls <= 8 * (uploads + 4), "{calls} calls for {uploads} uploads in {slots:?}");
        }
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn a_resident_model_takes_no_calls_whatever_its_size() {
        let standin = StandIn::take();
        for count in [4, 100] {
            assert_eq!(calls_and_uploads(&Model::new(count, [count, 4]), &standin, 3), [0, 0]);
        }
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn a_resident_tensor_is_not_overwritten_under_the_kernel_that_read_it_last() {
        let (_standin, model) = (StandIn::take(), Model::new(3, [2, 4]));
        let [sums, read, next] = model.weights[..] else { unreachable!() };
        let sums = model.runtime.acquire([sums.update()]).unwrap();
        // Only the first of these records a fence.
        for time in [Duration::ZERO, Duration::from_millis(100)] {
            let lease = model.runtime.acquire([read.read()]).unwrap();
            let source = lease.device_range(0).start;
            model.kernels.multiply_add(sums.device_range(0), 0, source, time).unwrap();
        }
        model.check(&model.runtime.acquire([next.read()]).unwrap(), 0, 2);
        model.check(&sums, 0, 1);
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn a_late_event_that_is_refused_once_costs_nothing() {
        let (standin, model) = (StandIn::take(), Model::new(2, [1, 2]));
        for _ in 0..2 {
            drop(model.runtime.acquire([model.weights[0].read()]).unwrap());
        }
        const OUT_OF_MEMORY: i32 = 2;
        standin.fail("cuEventRecord", 0, OUT_OF_MEMORY);
        model.check(&model.runtime.acquire([model.weights[1].read()]).unwrap(), 0, 1);
    }
}
