//! The engine, the store and the registrar, below the scheduler.

use std::iter::zip;
use std::sync::Arc;

use offramp_cuda::{CudaEngine, CudaStore, Device};
use offramp_transfer::testing::check_store;
use offramp_transfer::{Engine, Job, Space};

use crate::common::{LONG, PAGE, Rig, addresses, ended, random_bytes, run};

fn check_conformance() -> String {
    let device = Device::open(0).unwrap();
    let engine = CudaEngine::new(&device).unwrap();
    let mode = engine.mode();
    check_store(CudaStore::new(&device, 4 << 20).unwrap(), engine);
    mode
}

/// Uploads one page to each of `places` in one submission, and checks them all.
fn upload_pages(rig: &Rig, places: impl IntoIterator<Item = u64>) {
    let places = Vec::from_iter(places);
    let contents = random_bytes(places.len() as u64 * PAGE, 1);
    let jobs = zip(&places, contents.chunks(PAGE as usize)).map(|(place, bytes)| {
        let target = rig.gpu.claim(place * PAGE..(place + 1) * PAGE).unwrap();
        Job::new(rig.filled(bytes), target).unwrap()
    });
    let (jobs, tickets): (Vec<_>, Vec<_>) = jobs.unzip();
    rig.engine.submit(jobs);
    tickets.into_iter().for_each(|ticket| drop(ended(ticket).into_result().unwrap()));
    let found = rig.read(&rig.gpu.claim(0..rig.gpu.capacity_bytes()).unwrap());
    for (place, bytes) in zip(places, contents.chunks(PAGE as usize)) {
        assert!(found[(place * PAGE) as usize..].starts_with(bytes), "page {place}");
    }
}

fn scattered(pages: u64) -> Vec<u64> {
    let mut places = Vec::from_iter((0..pages).map(|page| 2 * page));
    fastrand::Rng::with_seed(0).shuffle(&mut places);
    places
}

/// From the rig's GPU to `second` and back, through `engine`.
fn there_and_back(rig: &Rig, second: &Device, engine: &CudaEngine) {
    let far = Space::new(CudaStore::new(second, 2 << 20).unwrap());
    let contents = random_bytes(1 << 20, 2);
    let copy = |source, into: &Space| {
        run(engine, Job::new(Arc::new(source), into.allocate(1 << 20).unwrap()).unwrap())
    };
    let there = copy(run(&rig.engine, rig.upload(&contents)), &far);
    drop(run(&rig.engine, rig.upload(&[0; 1 << 20])));
    assert!(rig.read(&copy(there, &rig.gpu)) == contents);
}

mod cuda {
    use std::ptr::NonNull;
    use std::sync::mpsc;
    use std::time::Duration;

    use offramp_cuda::Span;
    use offramp_cuda::cudarc::driver::result;
    use offramp_mr::Pool;
    use offramp_transfer::{Error, ErrorKind, Fence};
    use parking_lot::{Condvar, Mutex};

    use super::*;

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn conforms() {
        eprintln!("{}", check_conformance());
    }

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn a_device_describes_itself() {
        let device = Device::open(0).unwrap();
        assert!(Device::count().unwrap() > device.index() && !device.name().is_empty());
        let fields = Vec::from_iter(device.pci_address().split([':', '.']).map(str::len));
        assert_eq!(fields, [4, 2, 2, 1], "{}", device.pci_address());
        assert!((1..=device.total_bytes()).contains(&device.free_bytes().unwrap()));
    }

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn scattered_and_adjacent_blocks_arrive() {
        let rig = Rig::new(8 << 20);
        upload_pages(&rig, scattered(1000));
        upload_pages(&rig, 0..2048);
        eprintln!("{}", rig.engine.mode());
    }

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn copies_between_two_stores_of_one_gpu() {
        let rig = Rig::new(2 << 20);
        there_and_back(&rig, &rig.device, &rig.engine);
    }

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn a_copy_is_enqueued_at_once_and_runs_after_its_fence() {
        let rig = Rig::new(2 << 20);
        let old = run(&rig.engine, rig.upload(&[1; PAGE as usize]));
        let seen = rig.gpu.allocate(PAGE).unwrap();
        rig.kernels.multiply_add(addresses(&seen), 0, addresses(&old).start, LONG).unwrap();
        let kernel = rig.stream.record().unwrap();

        let (job, ticket) = Job::new(rig.filled(&[2; PAGE as usize]), old).unwrap();
        let (listener, news) = mpsc::channel();
        let job = job.after([kernel.clone()]).on_enqueued(move |copy| listener.send(copy).unwrap());
        rig.engine.submit(vec![job]);
        let copy = news.try_recv().expect("submitting enqueues");
        assert!(!kernel.is_reached().unwrap() && !copy.is_reached().unwrap());

        assert_eq!(rig.read(&ended(ticket).into_result().unwrap()), [2; PAGE as usize]);
        assert_eq!(rig.read(&seen), [1; PAGE as usize]);
    }

    #[derive(Debug, Default)]
    struct Gate(Mutex<bool>, Condvar);

    impl Fence for Gate {
        fn is_reached(&self) -> Result<bool, Error> {
            Ok(*self.0.lock())
        }

        fn wait(&self) -> Result<(), Error> {
            self.1.wait_while(&mut self.0.lock(), |open| !*open);
            Ok(())
        }
    }

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn another_back_ends_fence_holds_only_its_own_job() {
        let (rig, gate) = (Rig::new(2 << 20), Arc::new(Gate::default()));
        let (job, ticket) = rig.upload(&[1; PAGE as usize]);
        rig.engine.submit(vec![job.after([gate.clone() as _])]);
        run(&rig.engine, rig.upload(&[2; PAGE as usize]));
        let ticket = ticket.wait_for(Duration::from_millis(20)).expect_err("the gate is shut");
        *gate.0.lock() = true;
        gate.1.notify_all();
        assert_eq!(rig.read(&ended(ticket).into_result().unwrap()), [1; PAGE as usize]);
    }

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn listeners_can_submit_without_end_and_drop_the_engine() {
        fn chain(rig: Arc<Rig>, left: u32, done: mpsc::Sender<()>) {
            let next = rig.clone();
            let listener = move |_| match left {
                0 => done.send(()).unwrap(),
                _ => chain(next, left - 1, done),
            };
            rig.engine.submit(vec![rig.upload(&[0; PAGE as usize]).0.on_enqueued(listener)]);
        }
        let (rig, (done, news)) = (Arc::new(Rig::new(8 << 20)), mpsc::channel());
        chain(rig.clone(), 1000, done.clone());
        news.try_recv().expect("the first submission starts them all");

        rig.kernels.occupy(LONG / 4).unwrap();
        let (source, target) = (rig.filled(&[0; PAGE as usize]), rig.gpu.allocate(PAGE).unwrap());
        let last_owner = rig.clone();
        let job = Job::with_callback(source, target, move |completion| {
            drop((completion, last_owner));
            done.send(()).unwrap();
        });
        rig.engine.submit(vec![job.unwrap().after([rig.stream.record().unwrap()])]);
        drop(rig);
        news.recv_timeout(Duration::from_secs(60)).unwrap();
    }

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn spans_of_any_length_cross_registrations() {
        let rig = Rig::new(4 << 20);
        rig.device.limit_registrations(1 << 20);
        let pool = Pool::builder().registrar(rig.device.registrar()).build().unwrap();
        let (mut out, back) = (pool.allocate(3 << 20).unwrap(), pool.allocate(3 << 20).unwrap());
        let contents = random_bytes(2_500_001, 3);
        out[3..][..contents.len()].copy_from_slice(&contents);
        let gpu = addresses(&rig.gpu.allocate(4 << 20).unwrap()).start + 1;
        let span = |region: &offramp_mr::Region| {
            // SAFETY: the region is longer than that.
            let start = unsafe { region.as_non_null().cast::<u8>().add(3) };
            [Span::new(NonNull::slice_from_raw_parts(start, contents.len()), gpu)]
        };
        // SAFETY: nothing else touches the memory until the last fence is reached.
        unsafe {
            let uploaded = rig.engine.upload(&span(&out), &[]).unwrap();
            rig.engine.download(&span(&back), &[uploaded]).unwrap().wait().unwrap();
            let unpinned = [Span::new(NonNull::from(&contents[..]), gpu)];
            let refusal = rig.engine.upload(&unpinned, &[]).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::InvalidRequest);
        }
        assert!(back[3..].starts_with(&contents));
        assert!(rig.kernels.read(gpu..gpu + contents.len() as u64).unwrap() == contents);
    }

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn the_threads_context_and_the_callers_settings_are_left_alone() {
        let device = Device::open(0).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let store = CudaStore::new(&device, 4 << 20).unwrap();
                let space = Space::new(store);
                check_store(space.clone(), CudaEngine::new(&device).unwrap());
                assert_eq!(result::ctx::get_current(), Ok(None));
            });
        });
        assert!(!device.context().is_in_multi_stream_mode());
    }

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn opening_and_closing_a_device_leave_no_context_current() {
        let open_and_close = || {
            let device = Device::open(0).unwrap();
            assert_eq!(result::ctx::get_current(), Ok(None));
            drop(device);
            assert_eq!(result::ctx::get_current(), Ok(None));
        };
        std::thread::spawn(open_and_close).join().unwrap();
    }
}

mod cuda_standin {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use offramp_testing::cuda::{Count, Setting, StandIn};
    use offramp_transfer::ErrorKind;

    use super::*;

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn conforms_on_every_kind_of_driver_and_leaves_nothing_behind() {
        for (setting, mode) in [
            (Setting::Version(12000), "one call a copy: batches need CUDA 12.8"),
            (Setting::Version(12080), "batched"),
            (Setting::Version(13000), "batched"),
            (Setting::HostPointers(false), "cannot use the host's addresses"),
        ] {
            let standin = StandIn::take();
            standin.set(setting);
            let found = check_conformance();
            assert!(found.contains(mode), "{found}");
            let left = [Count::PageableCopies, Count::AllocatedBytes, Count::RegisteredBytes];
            assert_eq!(left.map(|count| standin.count(count)), [0; 3]);
        }
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn small_blocks_take_a_handful_of_calls() {
        let adjacent = Vec::from_iter(0..4096);
        for (version, places, calls, copies) in [
            (12000, adjacent.clone(), 2, 2),
            (13000, adjacent, 2, 2),
            (13000, scattered(1024), 4, 1024),
        ] {
            let standin = StandIn::take();
            standin.set(Setting::Version(version));
            upload_pages(&Rig::new(16 << 20), places);
            // One more call reads them back.
            let counts = [Count::CopyCalls, Count::Uploads].map(|count| standin.count(count));
            assert_eq!(counts, [calls + 1, copies]);
        }
    }

    // A card may let streams overlap, but does not promise to.
    #[test]
    #[ignore = "needs the stand-in driver"]
    fn downloads_and_urgent_uploads_pass_an_upload_that_waits_for_a_kernel() {
        let (_standin, rig) = (StandIn::take(), Rig::new(2 << 20));
        let stored = Arc::new(run(&rig.engine, rig.upload(&[1; PAGE as usize])));
        rig.kernels.occupy(LONG).unwrap();
        let kernel = rig.stream.record().unwrap();
        rig.engine.submit(vec![rig.upload(&[2; PAGE as usize]).0.after([kernel.clone()])]);

        let (job, ticket) = rig.upload(&[3; PAGE as usize]);
        run(&rig.engine, (job.urgent(), ticket));
        run(&rig.engine, Job::new(stored, rig.host.allocate(PAGE).unwrap()).unwrap());
        assert!(!kernel.is_reached().unwrap());
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn a_refused_batch_falls_back_to_single_copies_and_says_so() {
        let (standin, rig) = (StandIn::take(), Rig::new(1 << 20));
        standin.fail("cuMemcpyBatchAsync_v2", 0, 801);
        upload_pages(&rig, scattered(100));
        assert!(rig.engine.mode().contains("one call a copy: cuda:0 cannot batch"));
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn no_copy_crosses_two_registrations() {
        let (standin, rig) = (StandIn::take(), Rig::new(10 << 20));
        standin.set(Setting::MaxRegistrationBytes(1 << 20));
        rig.device.limit_registrations(1 << 20);
        upload_pages(&rig, 0..600);
        let sizes = [3, 700, 255, 2, 513].map(|pages| random_bytes(pages * PAGE, pages));
        let (jobs, tickets): (Vec<_>, Vec<_>) = sizes.iter().map(|bytes| rig.upload(bytes)).unzip();
        rig.engine.submit(jobs);
        for (ticket, bytes) in zip(tickets, sizes) {
            let stored = Arc::new(ended(ticket).into_result().unwrap());
            let target = rig.host.allocate(stored.len_bytes()).unwrap();
            assert!(run(&rig.engine, Job::new(stored, target).unwrap()).bytes() == Some(&bytes));
        }
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn peers_copy_directly_or_say_why_not() {
        for (access, mode) in [(true, "direct"), (false, "cuda:0 has no path to cuda:1")] {
            let standin = StandIn::take();
            standin.set(Setting::PeerAccess(access));
            let (rig, second) = (Rig::new(2 << 20), Device::open(1).unwrap());
            for _ in 0..2 {
                let engine = CudaEngine::with_peer(&rig.device, &second).unwrap();
                there_and_back(&rig, &second, &engine);
                assert!(engine.mode().contains(mode), "{}", engine.mode());
            }
            assert_eq!(standin.count(Count::DeviceCopies), 4);
        }
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn two_gpus_share_a_host_store_but_not_an_engine_or_a_stream() {
        let (standin, rig, second) = (StandIn::take(), Rig::new(1 << 20), Device::open(1).unwrap());
        let far = Space::new(CudaStore::new(&second, 1 << 20).unwrap());
        let upload = || Job::new(rig.filled(&[1; PAGE as usize]), far.allocate(PAGE).unwrap());
        run(&rig.engine, rig.upload(&[1; PAGE as usize]));
        run(&CudaEngine::new(&second).unwrap(), upload().unwrap());
        assert_eq!(standin.count(Count::RegisteredBytes), 1 << 20);
        assert_eq!(standin.count(Count::PageableCopies), 0);

        let (job, ticket) = upload().unwrap();
        rig.engine.submit(vec![job]);
        assert_eq!(ended(ticket).into_result().unwrap_err().kind(), ErrorKind::InvalidRequest);
        let refusal = second.stream(rig.kernels.stream().clone()).unwrap_err();
        assert_eq!(refusal.kind(), offramp_cuda::ErrorKind::InvalidRequest);
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn a_store_is_exported_as_a_dma_buf_or_says_why_not() {
        let (standin, rig) = (StandIn::take(), Rig::new(2 << 20));
        let contents = random_bytes(PAGE, 4);
        let _stored = run(&rig.engine, rig.upload(&contents));
        let (memory, mut found) = (rig.gpu.store().device_memory().unwrap(), [0; PAGE as usize]);
        File::from(memory.export_dma_buf().unwrap()).read_exact_at(&mut found, 0).unwrap();
        assert_eq!(found[..], contents);
        standin.set(Setting::DmaBuf(false));
        assert!(memory.export_dma_buf().unwrap_err().to_string().contains("open kernel modules"));
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn a_store_outlives_the_kernels_that_use_it() {
        let (standin, rig) = (StandIn::take(), Rig::new(1 << 20));
        let range = addresses(&rig.gpu.allocate(PAGE).unwrap());
        rig.kernels.multiply_add(range.clone(), 1, range.start, LONG / 8).unwrap();
        drop(rig.gpu);
        assert_eq!(
            [Count::AllocatedBytes, Count::Misuses].map(|count| standin.count(count)),
            [0, 0]
        );
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn an_engine_spins_only_for_copies_that_someone_awaits_unless_it_is_told_how() {
        use offramp_cuda::Waiting::{Sleeping, Spinning};
        for (waiting, wanted) in
            [(None, [1, 2]), (Some(Sleeping), [3, 0]), (Some(Spinning), [0, 3])]
        {
            let (standin, mut rig) = (StandIn::take(), Rig::new(1 << 20));
            if let Some(waiting) = waiting {
                rig.engine = CudaEngine::waiting_by(&rig.device, waiting).unwrap();
            }
            let stored = run(&rig.engine, rig.upload(&[1; 4096]));
            let (job, ticket) = rig.upload(&[1; 4096]);
            run(&rig.engine, (job.urgent(), ticket));
            run(&rig.engine, Job::new(stored.into(), rig.host.allocate(PAGE).unwrap()).unwrap());
            assert_eq!([Count::Sleeps, Count::Spins].map(|count| standin.count(count)), wanted);
        }
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn a_pool_that_may_keep_memory_maps_it_once() {
        let (standin, device) = (StandIn::take(), Device::open(0).unwrap());
        let stream = device.context().new_stream().unwrap();
        for (kept, mapped) in [(0, 3), (u64::MAX, 4)] {
            device.keep_pooled_memory(kept).unwrap();
            for _ in 0..3 {
                drop(stream.alloc_zeros::<u8>(PAGE as usize).unwrap());
                stream.synchronize().unwrap();
            }
            assert_eq!(standin.count(Count::PoolMappedBytes), mapped * PAGE);
        }
    }
}
