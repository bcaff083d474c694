//! The scheduler on a GPU: stream-ordered leases over three tiers.

use std::iter::zip;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use offramp_cuda::{CudaEngine, CudaStore, Device};
use offramp_sched::{Runtime, TensorId};
use offramp_testing::cuda::Kernels;
use offramp_transfer::{DiskEngine, DiskStore, HostStore, IoMode, Stream};

use crate::common::random_bytes;

const WEIGHTS: usize = 12;
const STATES: usize = 12;

/// Weights in a file and states that spill, several times what the GPU and the host tier hold.
struct Workload {
    runtime: Runtime,
    kernels: Kernels,
    /// The weights, then the states, each with the bytes that a serial run gives it.
    tensors: Vec<(TensorId, Vec<u8>)>,
}

impl Workload {
    fn new(kernels: Kernels, stream: Arc<dyn Stream>, device: &Device, bytes: u64) -> Self {
        let contents = random_bytes(WEIGHTS as u64 * (bytes + 1), 0);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &contents).unwrap();
        let source = DiskStore::read_only(&[file.path()], IoMode::default()).unwrap();
        let spill = DiskStore::spill(std::env::temp_dir(), 64 * bytes, IoMode::default()).unwrap();
        let [source_engine, spill_engine] =
            [&source, &spill].map(|on| DiskEngine::new(on).unwrap());

        let slot = bytes + (8 << 10);
        let host = HostStore::new(8 * slot).unwrap().poisoning_with(0xA5);
        let runtime = Runtime::builder(CudaStore::new(device, 6 * slot).unwrap())
            .tier(host, CudaEngine::new(device).unwrap())
            .tier(spill, spill_engine)
            .build()
            .on_stream(stream);
        let source = runtime.attach(source, source_engine).unwrap();
        let weights = (0..WEIGHTS as u64).map(|index| {
            // As in a checkpoint, they are not aligned.
            let range = index * (bytes + 1)..index * (bytes + 1) + bytes;
            let wanted = contents[range.start as usize..range.end as usize].to_vec();
            (runtime.register(format!("weight {index}"), source, range).unwrap(), wanted)
        });
        let states = (0..STATES as u8).map(|index| {
            let state = runtime.create(format!("state {index}"), bytes).unwrap();
            let lease = runtime.acquire([state.overwrite()]).unwrap();
            kernels.fill(lease.device_range(0), index).unwrap();
            (state, vec![index; bytes as usize])
        });
        Self { tensors: weights.chain(states).collect(), runtime, kernels }
    }

    /// On a new stream, or one of the two default ones, as `choice` says.
    fn on_a_stream(device: &Device, choice: u64, bytes: u64) -> Self {
        let stream = match choice % 3 {
            0 => device.context().new_stream().unwrap(),
            1 => device.context().default_stream(),
            _ => device.context().per_thread_stream(),
        };
        Self::new(
            Kernels::new(stream.clone()).unwrap(),
            device.stream(stream).unwrap(),
            device,
            bytes,
        )
    }

    /// Adds a tensor into a state, on the GPU and in the serial run.
    fn step(&mut self, state: usize, term: usize, time: Duration) {
        let [(state, sums), (term, terms)] = self.tensors.get_disjoint_mut([state, term]).unwrap();
        let lease = self.runtime.acquire([state.update(), term.read()]).unwrap();
        let (target, source) = (lease.device_range(0), lease.device_range(1));
        assert!((target.start | source.start).is_multiple_of(256));
        self.kernels.multiply_add(target, 3, source.start, time).unwrap();
        zip(sums, &*terms).for_each(|(sum, term)| *sum = sum.wrapping_mul(3).wrapping_add(*term));
    }

    /// Learns an order, follows its plan, departs from it half way through a pass, and returns.
    fn run(&mut self, seed: u64, max_kernel_time: Duration) {
        let mut rng = Rng::with_seed(seed);
        let mut order = Vec::from_iter((0..WEIGHTS).map(|term| (WEIGHTS + term % STATES, term)));
        order.extend((0..4).map(|at| (WEIGHTS + at, WEIGHTS + rng.usize(4..STATES))));
        rng.shuffle(&mut order);
        let runtime = self.runtime.clone();
        for number in 0..6 {
            let (_pass, mut steps) = (runtime.pass(), order.clone());
            if number == 3 {
                steps[order.len() / 2..].reverse();
            }
            for (state, term) in steps {
                self.step(state, term, max_kernel_time.mul_f64(rng.f64().powi(3)));
            }
        }
    }

    fn equals_the_serial_run(&self) -> bool {
        self.tensors.iter().all(|(tensor, wanted)| {
            let lease = self.runtime.acquire([tensor.read()]).unwrap();
            self.kernels.read(lease.device_range(0)).unwrap() == *wanted
        })
    }
}

fn check_three_tiers(device: &Device, seed: u64, bytes: u64) {
    let mut workload = Workload::on_a_stream(device, seed, bytes);
    workload.run(seed, Duration::from_millis(1));
    assert!(workload.equals_the_serial_run(), "seed {seed}");
    let stats = workload.runtime.stats();
    assert!(stats.planned_passes >= 2 && stats.departures >= 1, "seed {seed}: {stats:?}");
    assert!(stats.links.iter().all(|link| link.transfers > 0 && link.failures == 0), "{stats:?}");
}

mod cuda {
    use offramp_transfer::Space;

    use super::*;
    use crate::common::{LONG, addresses};

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn three_tiers_give_the_bytes_of_a_serial_run_on_every_kind_of_stream() {
        let device = Device::open(0).unwrap();
        (0..3).for_each(|seed| check_three_tiers(&device, seed, 150_001));
    }

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn a_lease_waits_until_its_copy_is_queued_and_not_for_the_kernel_in_its_way() {
        let device = Device::open(0).unwrap();
        let stream = device.context().new_stream().unwrap();
        let (kernels, ordered) =
            (Kernels::new(stream.clone()).unwrap(), device.stream(stream).unwrap());
        let runtime = Runtime::builder(CudaStore::new(&device, 1 << 20).unwrap())
            .tier(HostStore::new(4 << 20).unwrap(), CudaEngine::new(&device).unwrap())
            .build()
            .on_stream(ordered.clone());
        // Each fills the GPU tier.
        let [first, second] = [1, 2].map(|byte| {
            let tensor = runtime.create(format!("all {byte}"), 1 << 20).unwrap();
            runtime.acquire([tensor.overwrite().in_host()]).unwrap().bytes_mut(0).fill(byte);
            tensor
        });
        let sums = Space::new(CudaStore::new(&device, 1 << 20).unwrap());
        let sums = sums.allocate(1 << 20).unwrap();
        let add = |tensor: TensorId, factor, time| {
            let lease = runtime.acquire([tensor.read()]).unwrap();
            let sums = addresses(&sums);
            kernels.multiply_add(sums, factor, lease.device_range(0).start, time).unwrap();
            ordered.record().unwrap()
        };
        let slow_kernel = add(first, 0, LONG);
        add(second, 10, Duration::ZERO);
        assert!(!slow_kernel.is_reached().unwrap());
        assert!(kernels.read(addresses(&sums)).unwrap() == [12; 1 << 20]);
    }

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn an_overwrite_on_the_gpu_starts_with_zeros() {
        let device = Device::open(0).unwrap();
        let stream = device.stream(device.context().new_stream().unwrap()).unwrap();
        let runtime = Runtime::builder(CudaStore::new(&device, 1 << 20).unwrap())
            .tier(HostStore::new(4 << 20).unwrap(), CudaEngine::new(&device).unwrap())
            .build()
            .on_stream(stream);
        let [secret, next] = ["secret", "next"].map(|name| runtime.create(name, 1 << 20).unwrap());
        runtime.acquire([secret.overwrite().in_host()]).unwrap().bytes_mut(0).fill(7);
        drop(runtime.acquire([secret.read()]).unwrap());
        drop(runtime.acquire([next.overwrite()]).unwrap());
        assert!(runtime.acquire([next.read().in_host()]).unwrap().bytes(0) == [0; 1 << 20]);
    }
}

mod cuda_standin {
    use std::ops::Range;
    use std::time::Instant;

    use offramp_sched::{CPUOffloadStats, ErrorKind};
    use offramp_testing::cuda::{Count, Setting, StandIn, in_own_process};
    use offramp_transfer::{Error, Fence, Store};

    use super::*;
    use crate::common::LONG;

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn three_tiers_give_the_bytes_of_a_serial_run_under_many_seeds() {
        let standin = StandIn::take();
        for seed in 0..32 {
            standin.set(Setting::Seed(seed));
            standin.set(Setting::Version([12000, 13000][seed as usize % 2]));
            standin.set(Setting::MaxDelayMicros([0, 100, 400, 1500][seed as usize / 2 % 4]));
            check_three_tiers(&Device::open(0).unwrap(), seed, 12_001);
            let left = [Count::AllocatedBytes, Count::RegisteredBytes];
            let start = Instant::now();
            // A disk's thread may hold the runtime a moment longer.
            while left.map(|count| standin.count(count)) != [0, 0] {
                assert!(start.elapsed() < Duration::from_secs(10), "seed {seed} leaks");
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }

    /// Sends waits to one stream and records on another. Where that is an idle one, the wait is gone.
    #[derive(Debug)]
    struct Miswired {
        waits: Arc<dyn Stream>,
        records: Arc<dyn Stream>,
    }

    impl Stream for Miswired {
        fn record(&self) -> Result<Arc<dyn Fence>, Error> {
            self.records.record()
        }

        fn wait_for(&self, fence: &dyn Fence) -> Result<(), Error> {
            self.waits.wait_for(fence)
        }

        fn zero(&self, store: &dyn Store, range: Range<u64>) -> Result<(), Error> {
            self.waits.zero(store, range)
        }
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn taking_out_either_event_wait_corrupts_the_bytes() {
        let (standin, device) = (StandIn::take(), Device::open(0).unwrap());
        let is_right = |kernels_wait: bool,
                        copies_wait: bool,
                        [copy_micros, kernel_micros]: [u64; 2]| {
            standin.set(Setting::CopyMicros(copy_micros));
            let [busy, idle] = [(); 2].map(|()| device.context().new_stream().unwrap());
            let pick = |kept| device.stream(if kept { &busy } else { &idle }.clone()).unwrap();
            let stream =
                Arc::new(Miswired { waits: pick(kernels_wait), records: pick(copies_wait) });
            let mut workload = Workload::new(Kernels::new(busy).unwrap(), stream, &device, 12_001);
            workload.run(0, Duration::from_micros(kernel_micros));
            workload.equals_the_serial_run()
        };
        let (slow_copies, slow_kernels) = ([1500, 0], [0, 15_000]);
        assert!(is_right(true, true, slow_copies) && is_right(true, true, slow_kernels));
        assert!(!is_right(false, true, slow_copies), "a kernel need not wait for its upload");
        assert!(!is_right(true, false, slow_kernels), "a copy need not wait for a kernel");
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn the_statistics_agree_with_the_drivers_own_count() {
        let (standin, device) = (StandIn::take(), Device::open(0).unwrap());
        // Too large to be joined into one copy with a neighbour.
        let mut workload = Workload::on_a_stream(&device, 0, 128 << 10);
        workload.run(0, Duration::ZERO);
        let start = Instant::now();
        // The next pass's prefetches are counted by the driver first.
        let stats = loop {
            let stats = workload.runtime.stats();
            let link = |ends| stats.links.iter().find(|link| (link.from, link.to) == ends).unwrap();
            let from_disk =
                stats.links.iter().filter(|link| link.from > 1).map(|link| link.transfers);
            let summary = CPUOffloadStats::from(&stats);
            let ours = [
                summary.transfers_to_gpu as u64,
                summary.transfers_to_cpu as u64 - from_disk.sum::<u64>(),
                link((1, 0)).bytes,
                link((0, 1)).bytes,
            ];
            let theirs =
                [Count::Uploads, Count::Downloads, Count::UploadBytes, Count::DownloadBytes];
            let theirs = theirs.map(|count| standin.count(count));
            if ours == theirs && !ours.contains(&0) {
                break stats;
            }
            assert!(start.elapsed() < Duration::from_secs(10), "{ours:?} is not {theirs:?}");
            std::thread::sleep(Duration::from_millis(1));
        };
        // So the only host memory on the way from the disk was the host tier itself.
        let held = [Count::AllocatedBytes, Count::RegisteredBytes, Count::PageableCopies];
        let budgets = [stats.tiers[0].capacity_bytes, stats.tiers[1].capacity_bytes, 0];
        assert_eq!(held.map(|count| standin.count(count)), budgets);
        assert!(
            (1..=budgets[0])
                .contains(&(CPUOffloadStats::from(&stats).total_gpu_memory_bytes as u64))
        );
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn a_kernels_fault_fails_every_later_lease() {
        in_own_process(&[], || {
            let mut workload = Workload::on_a_stream(&Device::open(0).unwrap(), 0, 20_001);
            workload.run(0, Duration::ZERO);
            let Workload { runtime, kernels, tensors } = workload;
            kernels.fault(LONG / 8).unwrap();
            let lease = |&(tensor, _): &(TensorId, _)| runtime.acquire([tensor.read()]).map(drop);
            let first = tensors.iter().cycle().find_map(|tensor| lease(tensor).err()).unwrap();
            for error in tensors.iter().map(|tensor| lease(tensor).unwrap_err()).chain([first]) {
                assert_eq!(error.kind(), ErrorKind::DeviceLost, "{error}");
                assert!(error.to_string().contains("must restart"), "{error}");
            }
        });
    }
}
