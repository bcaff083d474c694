//! The other tests mean something only if the stand-in is as strict as the driver's documentation.

mod cuda_standin {
    use std::ptr::null_mut;
    use std::time::Duration;

    use offramp_cuda::Device;
    use offramp_cuda::cudarc::driver::{LaunchConfig, PushKernelArg};
    use offramp_cuda::cudarc::nvrtc::Ptx;
    use offramp_sys::cuda::{CUmemcpyAttributes, functions};
    use offramp_testing::cuda::{Count, Kernels, StandIn, in_own_process};

    use crate::common::{LONG, PAGE, Rig, addresses};

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn the_host_cannot_read_device_memory() {
        let (_standin, rig) = (StandIn::take(), Rig::new(1 << 20));
        let address = addresses(&rig.gpu.allocate(PAGE).unwrap()).start;
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let access = maps.lines().find_map(|line| {
            let mut fields = line.split(['-', ' ']).map(|field| u64::from_str_radix(field, 16));
            let range = fields.next()?.ok()?..fields.next()?.ok()?;
            range.contains(&address).then(|| line.split(' ').nth(1))?
        });
        assert_eq!(access, Some("---p"));
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn only_events_and_the_legacy_stream_order_two_streams() {
        let (_standin, rig) = (StandIn::take(), Rig::new(1 << 20));
        let (context, range) = (rig.device.context(), addresses(&rig.gpu.allocate(PAGE).unwrap()));
        let [legacy, per_thread] = [context.default_stream(), context.per_thread_stream()]
            .map(|stream| Kernels::new(stream).unwrap());
        per_thread.fill(range.clone(), 1).unwrap();
        per_thread.stream().synchronize().unwrap();
        per_thread.multiply_add(range.clone(), 1, range.start, LONG).unwrap();
        assert_eq!(rig.kernels.read(range.clone()).unwrap()[0], 1);
        assert_eq!(legacy.read(range.clone()).unwrap()[0], 2);

        per_thread.multiply_add(range.clone(), 1, range.start, Duration::from_millis(50)).unwrap();
        rig.kernels.stream().join(per_thread.stream()).unwrap();
        assert_eq!(rig.kernels.read(range).unwrap()[0], 4);
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn it_refuses_what_the_documentation_does() {
        let (standin, second, rig) = (StandIn::take(), Device::open(1).unwrap(), Rig::new(1 << 20));
        let foreign = second.context().new_event(None).unwrap();
        let (driver, stream) = (functions().unwrap(), rig.kernels.stream().cu_stream().cast());
        let gpu = addresses(&rig.gpu.allocate(1 << 20).unwrap());
        let host = rig.host.allocate(PAGE).unwrap().host_memory().unwrap().as_ptr().cast::<u8>();
        rig.device.context().bind_to_thread().unwrap();
        // SAFETY: the stand-in refuses each of these before it touches any memory.
        let codes = unsafe {
            let batch = |mut targets: [u64; 2], order, stream| {
                let (mut sources, mut sizes) = ([host as u64; 2], [16; 2]);
                let order = &mut CUmemcpyAttributes { srcAccessOrder: order, ..Default::default() };
                let (to, from) = (targets.as_mut_ptr(), sources.as_mut_ptr());
                let batch = driver.cuMemcpyBatchAsync_v2.unwrap();
                batch(to, from, sizes.as_mut_ptr(), 2, order, &mut 0, 1, stream)
            };
            assert_eq!((driver.cuMemHostRegister_v2)(host.cast(), 4096, 1), 0);
            let codes = [
                (driver.cuMemHostRegister_v2)(host.add(100).cast(), 4096, 1),
                (driver.cuMemHostUnregister)(host.add(100).cast()),
                (driver.cuMemcpyHtoDAsync_v2)(gpu.start, host.cast(), 8192, stream),
                (driver.cuMemcpyHtoDAsync_v2)(gpu.end - 1, host.cast(), 2, stream),
                (driver.cuMemcpyDtoHAsync_v2)(gpu.start as _, host as u64, 16, stream),
                batch([gpu.start, gpu.start + 16], 1, null_mut()),
                batch([gpu.start, gpu.start + 16], 0, stream),
                batch([gpu.start, gpu.start + 8], 1, stream),
                (driver.cuEventRecord)(foreign.cu_event().cast(), stream),
                (driver.cuMemFree_v2)(gpu.start + PAGE),
                std::thread::spawn(|| (driver.cuMemAlloc_v2)(&mut 0, 4096)).join().unwrap(),
            ];
            assert_eq!((driver.cuMemHostUnregister)(host.cast()), 0);
            codes
        };
        assert_eq!(codes, [712, 713, 1, 1, 1, 1, 1, 1, 400, 1, 201]);
        assert_eq!(standin.count(Count::Misuses), codes.len() as u64);
        standin.reset();
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn a_kernel_faults_on_a_misaligned_address() {
        in_own_process(&[], || {
            let (_standin, rig) = (StandIn::take(), Rig::new(1 << 20));
            let text = Ptx::from_src(include_str!("../../examples/accumulate.ptx"));
            let module = rig.device.context().load_module(text).unwrap();
            let accumulate = module.load_function("accumulate").unwrap();
            let sums = addresses(&rig.gpu.allocate(PAGE).unwrap()).start;
            for (terms, code) in [(sums + 4, None), (sums + 6, Some(716))] {
                let mut launch = rig.kernels.stream().launch_builder(&accumulate);
                launch.arg(&sums).arg(&terms).arg(&1_u32);
                // SAFETY: these are the kernel's parameters, and the stand-in checks the addresses.
                unsafe { launch.launch(LaunchConfig::for_num_elems(1)) }.unwrap();
                assert_eq!(rig.kernels.stream().synchronize().err().map(|it| it.0 as i32), code);
            }
        });
    }
}
