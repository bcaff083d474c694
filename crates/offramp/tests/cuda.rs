//! A runtime that sets itself up on a GPU.
#![cfg(feature = "cuda")]

mod cuda {
    use std::time::Duration;

    use offramp::sched::CPUOffloadStats;
    use offramp::{Budget, Builder, Device, ErrorKind, Runtime};
    use offramp_testing::cuda::Kernels;

    fn on_gpu(gpu_bytes: u64, host_bytes: u64) -> Builder {
        let builder = Runtime::builder().device(Device::Cuda(0));
        builder.budget(Budget::Bytes(gpu_bytes)).host_budget(Budget::Bytes(host_bytes))
    }

    #[test]
    #[ignore = "needs a GPU or the stand-in: `cargo xtask matrix`"]
    fn updates_survive_the_gpu_the_host_and_the_disk() {
        let built = on_gpu(2 << 20, 2 << 20).build().unwrap();
        let gpu = built.gpu().unwrap();
        let kernels = Kernels::new(gpu.context().new_stream().unwrap()).unwrap();
        let runtime = built.on_stream(gpu.stream(kernels.stream().clone()).unwrap());
        let tensors = Vec::from_iter((0..48).map(|_| runtime.create("t", 128 << 10).unwrap()));
        for tensor in &tensors {
            runtime.acquire([tensor.overwrite().in_host()]).unwrap().bytes_mut(0).fill(1);
        }
        let mut expected = [1_u8; 48];
        for _ in 0..4 {
            let pass = runtime.pass();
            for index in 1..tensors.len() {
                let lease =
                    pass.acquire([tensors[index].update(), tensors[index - 1].read()]).unwrap();
                let (target, source) = (lease.device_range(0), lease.device_range(1).start);
                kernels.multiply_add(target, 3, source, Duration::from_micros(100)).unwrap();
                expected[index] = expected[index].wrapping_mul(3).wrapping_add(expected[index - 1]);
            }
        }
        let stats = runtime.stats();
        assert_eq!((stats.planned_passes, stats.departures), (3, 0));
        assert!(CPUOffloadStats::from(&stats).transfers_to_gpu > 100 && stats.links[2].bytes > 0);
        for (tensor, wanted) in tensors.iter().zip(expected) {
            let lease = runtime.acquire([tensor.read().in_host()]).unwrap();
            assert!(lease.bytes(0).iter().all(|&byte| byte == wanted));
        }
    }

    #[test]
    #[ignore = "needs a GPU or the stand-in: `cargo xtask matrix`"]
    fn a_memory_limit_sets_the_host_budget() {
        let builder = Runtime::builder().device(Device::Cuda(0)).budget(Budget::Bytes(2 << 20));
        let refusal = builder.clone().memory(1).build().unwrap_err().to_string();
        let smallest: u64 = refusal.rsplit(' ').nth(1).unwrap().parse().unwrap();
        let limit = smallest + (256 << 20);
        let tiers = builder.memory(limit).build().unwrap().stats().tiers;
        assert_eq!(tiers[0].capacity_bytes, 2 << 20);
        assert!((1 << 20..limit - (4 << 20)).contains(&tiers[1].capacity_bytes));
    }

    #[test]
    #[ignore = "needs a GPU or the stand-in: `cargo xtask matrix`"]
    fn a_budget_or_an_index_too_large_is_refused_with_what_there_is() {
        for (builder, kind, words) in [
            (on_gpu(1 << 50, 1 << 20), ErrorKind::NoSpace, "is free on cuda:0"),
            (on_gpu(1 << 20, 1 << 50), ErrorKind::NoSpace, "in host memory"),
            (on_gpu(1 << 20, 1 << 20).device(Device::Cuda(99)), ErrorKind::Device, "no cuda:99"),
        ] {
            let error = builder.build().unwrap_err();
            assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
        }
    }
}
