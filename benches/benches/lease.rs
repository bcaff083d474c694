//! What a lease on a resident tensor costs, from acquiring it to releasing it.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use offramp::Runtime;
use offramp::sched::TensorId;

const STEPS: usize = 1000;

fn written(runtime: &Runtime, bytes: u64) -> TensorId {
    let tensor = runtime.create("tensor", bytes).unwrap();
    runtime.acquire([tensor.overwrite()]).unwrap().bytes_mut(0).fill(1);
    tensor
}

fn lease(criterion: &mut Criterion) {
    let runtime = Runtime::builder().budget("8MiB".parse().unwrap()).build().unwrap();
    // Idle, and too large to fit beside the rest, so that passes run on a plan.
    written(&runtime, 6 << 20);
    let tensors: Vec<_> = (0..STEPS).map(|_| written(&runtime, 4096)).collect();
    let read = |tensor: TensorId| black_box(runtime.acquire([tensor.read()]).unwrap().bytes(0)[0]);

    let mut group = criterion.benchmark_group("resident lease");
    group.bench_function("read", |bencher| bencher.iter(|| read(tensors[0])));
    group.bench_function("update", |bencher| {
        bencher.iter(|| runtime.acquire([tensors[0].update()]).unwrap().bytes_mut(0)[0] ^= 1)
    });

    runtime.set_trace(tensors.iter().map(|tensor| (Duration::ZERO, [tensor.read()]))).unwrap();
    runtime.preload();
    group.throughput(Throughput::Elements(STEPS as u64)).bench_function(
        "1000 steps of a planned pass",
        |bencher| {
            bencher.iter(|| {
                let _pass = runtime.pass();
                tensors.iter().map(|&tensor| u32::from(read(tensor))).sum::<u32>()
            });
        },
    );
    let stats = runtime.stats();
    assert_eq!(stats.planned_passes, stats.passes);
}

criterion_group!(benches, lease);
criterion_main!(benches);
