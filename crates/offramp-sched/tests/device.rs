//! A compute tier on a simulated device, which puts kernels off for as long as it can and runs its
//! queues in a seeded order. So a missing wait gives wrong bytes.

mod simulated;

use fastrand::Rng;
use offramp_plan::CyclicPlanner;
use offramp_sched::{ErrorKind, Runtime, TensorId, Use};
use offramp_transfer::testing::FaultyEngine;
use offramp_transfer::{ALIGNMENT, HostEngine, HostStore};
use simulated::Device;

fn host(pages: u64) -> HostStore {
    HostStore::new(pages * ALIGNMENT).unwrap().poisoning_with(0xA5)
}

/// A device, a host tier and a large last one, with tensors that each hold one byte throughout.
struct Rig {
    device: Device,
    runtime: Runtime,
    tensors: Vec<TensorId>,
    expected: Vec<u8>,
}

impl Rig {
    fn new(seed: u64, pages: [u64; 2], sizes: &[u64], direct: bool) -> Self {
        let device = Device::new(pages[0] * ALIGNMENT, seed);
        let builder = Runtime::builder(device.clone())
            .planner(CyclicPlanner::with_lookahead(4 * ALIGNMENT))
            .tier(host(pages[1]), device.clone());
        let builder = match direct {
            true => builder.tier(host(256), device.clone()).linked_directly(),
            false => builder.tier(host(256), HostEngine::new().unwrap()),
        };
        let runtime = builder.build().on_stream(device.stream());
        let tensors =
            Vec::from_iter(sizes.iter().map(|&bytes| runtime.create("t", bytes).unwrap()));
        for tensor in &tensors {
            runtime.acquire([tensor.overwrite().in_host()]).unwrap().bytes_mut(0).fill(0);
        }
        Self { device, runtime, expected: vec![0; tensors.len()], tensors }
    }

    fn check_everything(&self) {
        for (tensor, &wanted) in self.tensors.iter().zip(&self.expected) {
            let lease = self.runtime.acquire([tensor.read().in_host()]).unwrap();
            assert!(lease.bytes(0).iter().all(|&byte| byte == wanted));
        }
        assert_eq!(self.device.wrong_reads(), 0);
    }
}

#[test]
fn kernels_on_two_streams_see_the_bytes_of_a_serial_run() {
    let mut planned = 0;
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let sizes = Vec::from_iter((0..rng.usize(8..20)).map(|_| rng.u64(1..=3 * ALIGNMENT)));
        let mut rig = Rig::new(seed, [rng.u64(8..20), rng.u64(4..20)], &sizes, seed % 4 == 0);
        let streams = [rig.device.stream(), rig.device.stream()];
        let handles = streams.clone().map(|stream| rig.runtime.on_stream(stream));
        let steps = Vec::from_iter(
            (0..rng.usize(5..30))
                .map(|_| (rng.usize(..2), rng.choose_multiple(0..sizes.len(), 2), rng.usize(..3))),
        );
        for _ in 0..5 {
            let _pass = handles[0].pass();
            for (lane, pair, access) in &steps {
                let (input, output) = (rig.tensors[pair[0]], rig.tensors[pair[1]]);
                let used = [output.read(), output.update(), output.overwrite()][*access];
                let lease = handles[*lane].acquire([input.read(), used]).unwrap();
                streams[*lane].expect(lease.device_range(0), rig.expected[pair[0]]);
                if *access < 2 {
                    streams[*lane].expect(lease.device_range(1), rig.expected[pair[1]]);
                }
                if *access > 0 {
                    rig.expected[pair[1]] = rng.u8(..);
                    streams[*lane].fill(lease.device_range(1), rig.expected[pair[1]]);
                }
                drop(lease);
                if seed % 3 == 0 && rng.u8(..20) == 0 {
                    let index = rng.usize(..sizes.len());
                    let mut lease =
                        rig.runtime.acquire([rig.tensors[index].update().in_host()]).unwrap();
                    assert_eq!(lease.bytes(0)[0], rig.expected[index], "seed {seed}");
                    rig.expected[index] = rng.u8(..);
                    lease.bytes_mut(0).fill(rig.expected[index]);
                }
            }
        }
        let stats = rig.runtime.stats();
        rig.check_everything();
        assert!(seed % 3 == 0 || stats.departures == 0, "seed {seed}: {stats}");
        planned += stats.planned_passes;
    }
    assert!(planned > 100, "only {planned} passes were planned");
}

#[test]
fn the_host_runs_ahead_of_a_device_that_has_not_started() {
    let rig = Rig::new(0, [2, 8], &[ALIGNMENT; 4], false);
    let read = |index: usize| drop(rig.runtime.acquire([rig.tensors[index].read()]).unwrap());
    (0..2).for_each(read);
    rig.device.drain();
    rig.device.pause(true);
    // Both loads go where a kernel that has not run is still to read.
    (2..4).for_each(read);
    rig.device.pause(false);
    rig.check_everything();
}

#[test]
fn an_upload_that_is_not_yet_queued_is_neither_overtaken_nor_revives_a_discarded_tensor() {
    let device = Device::new(4 * ALIGNMENT, 0);
    let engine = FaultyEngine::new(device.clone(), 0).unwrap();
    let runtime = Runtime::builder(device.clone()).tier(host(4), engine.clone()).build();
    let (runtime, tensor) = (runtime.on_stream(device.stream()), runtime.create("t", 1).unwrap());
    drop(runtime.acquire([tensor.overwrite().in_host()]).unwrap());
    engine.adjust(|faults| faults.stalled = true);
    runtime.prefetch([tensor.read()]).unwrap();
    drop(runtime.acquire([tensor.read().in_host().then_discard()]).unwrap());
    assert!(runtime.try_acquire([tensor.overwrite()]).unwrap().is_none());
    engine.adjust(|faults| faults.stalled = false);
    while runtime.stats().links[0].transfers == 0 {
        std::thread::yield_now();
    }
    assert_eq!(runtime.acquire([tensor.read()]).unwrap_err().kind(), ErrorKind::NoContents);
}

#[test]
fn a_lost_device_fails_every_later_lease() {
    let rig = Rig::new(0, [2, 8], &[ALIGNMENT; 4], false);
    rig.device.pause(true);
    drop(rig.runtime.acquire([rig.tensors[0].read()]).unwrap());
    rig.device.lose();
    for tensor in &rig.tensors {
        let error = rig.runtime.acquire([tensor.read()]).unwrap_err();
        assert_eq!(
            (error.kind(), error.to_string().contains("fell off")),
            (ErrorKind::DeviceLost, true)
        );
    }
}

#[test]
fn a_lease_needs_a_stream_and_one_place() {
    let device = Device::new(4 * ALIGNMENT, 0);
    let runtime = Runtime::builder(device.clone()).build();
    let [a, b] = [0, 1].map(|_| runtime.create("t", 1).unwrap().overwrite());
    let refusal = |runtime: &Runtime, uses: &[Use]| runtime.acquire(uses).unwrap_err().to_string();
    assert!(refusal(&runtime, &[a]).contains("needs a stream"));
    assert!(
        refusal(&runtime.on_stream(device.stream()), &[a.in_host(), b]).contains("no host tier")
    );
    runtime.prefetch([a.in_host()]).unwrap();
    let rig = Rig::new(0, [2, 8], &[1, 1], false);
    let mixed = [rig.tensors[0].read(), rig.tensors[1].read().in_host()];
    assert!(refusal(&rig.runtime, &mixed).contains("partly"));
}

#[test]
fn an_overwrite_on_the_device_starts_with_zeros() {
    for seed in 0..10 {
        let rig = Rig::new(seed, [2, 4], &[2 * ALIGNMENT, 5000], false);
        let (stream, [secret, next]) = (rig.device.stream(), [rig.tensors[0], rig.tensors[1]]);
        let runtime = rig.runtime.on_stream(stream.clone());
        stream.fill(runtime.acquire([secret.overwrite()]).unwrap().device_range(0), 7);
        drop(runtime.acquire([next.overwrite().over_own_bytes()]).unwrap());
        assert!(runtime.acquire([next.read().in_host()]).unwrap().bytes(0) == [0; 5000]);
    }
}

#[test]
fn kernels_see_the_right_experts_on_the_device_and_the_host_sees_its_own() {
    for seed in 0..30 {
        let rng = &mut Rng::with_seed(seed);
        let sizes = Vec::from_iter((0..38).map(|_| rng.u64(1..=2 * ALIGNMENT)));
        let mut rig = Rig::new(seed, [rng.u64(4..30), rng.u64(4..40)], &sizes, seed % 4 == 0);
        let stream = rig.device.stream();
        let runtime = rig.runtime.on_stream(stream.clone());
        for (tensor, expected) in rig.tensors.iter().zip(&mut rig.expected) {
            *expected = rng.u8(..);
            runtime.acquire([tensor.overwrite().in_host()]).unwrap().bytes_mut(0).fill(*expected);
        }
        let experts = |first: usize| rig.tensors[first..first + 16].as_chunks::<2>().0.iter();
        let on_device =
            runtime.add_router(experts(0).map(|pair| pair.map(TensorId::read))).unwrap();
        let in_host =
            runtime.add_router(experts(16).map(|pair| pair.map(|id| id.read().in_host()))).unwrap();
        for _ in 0..10 {
            let pass = runtime.pass();
            for index in 32..38 {
                let lease = pass.acquire([rig.tensors[index].read()]).unwrap();
                stream.expect(lease.device_range(0), rig.expected[index]);
            }
            let count = [2, 3, 8][rng.usize(..3)];
            for arrival in pass.route(on_device, rng.choose_multiple(0..8, count)).unwrap() {
                let (expert, lease) = arrival.unwrap();
                (0..2).for_each(|part| {
                    stream.expect(lease.device_range(part), rig.expected[2 * expert + part])
                });
            }
            pass.guess(on_device, [rng.usize(..8)]).unwrap();
            for arrival in pass.route(in_host, rng.choose_multiple(0..8, 2)).unwrap() {
                let (expert, lease) = arrival.unwrap();
                assert!(lease.bytes(1).iter().all(|&byte| byte == rig.expected[17 + 2 * expert]));
            }
        }
        rig.check_everything();
        assert_eq!(runtime.stats().departures, 0, "seed {seed}");
    }
}

#[test]
fn experts_that_the_host_computes_on_take_no_room_on_the_device() {
    let rig = Rig::new(0, [32, 100], &[ALIGNMENT; 60], false);
    let (dense, experts) = rig.tensors.split_at(28);
    rig.runtime.add_router(experts.iter().map(|id| [id.read().in_host()])).unwrap();
    rig.runtime.set_trace(dense.iter().map(|id| (Default::default(), [id.read()]))).unwrap();
    rig.runtime.preload();
    assert!(dense.iter().all(|id| rig.runtime.try_acquire([id.read()]).unwrap().is_some()));
    assert_eq!(rig.runtime.spare_bytes(), 4 * ALIGNMENT);
}
