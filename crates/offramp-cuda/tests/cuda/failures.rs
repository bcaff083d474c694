//! Bad input and a failing driver: a typed error with its remedy, never a panic.

use std::fmt::Debug;

use offramp_cuda::{CudaStore, Device, Error, ErrorKind};
use offramp_testing::cuda::in_own_process;
use offramp_transfer::{Engine, Job};

use crate::common::{PAGE, Rig, ended, run};

#[track_caller]
fn assert_refused(outcome: Result<impl Debug, Error>, kind: ErrorKind, words: &[&str]) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

#[test]
fn no_driver() {
    // An empty file hides any real driver, since the loader stops at the first of that name.
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("libcuda.so.1"), "").unwrap();
    in_own_process(&[("LD_LIBRARY_PATH", folder.path().as_os_str())], || {
        assert_refused(Device::open(0), ErrorKind::NoDriver, &["libcuda.so.1", "Install"]);
        assert_refused(Device::count(), ErrorKind::NoDriver, &[]);
    });
}

mod cuda {
    use super::*;

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn a_bad_index() {
        for index in [Device::count().unwrap(), 1 << 32, usize::MAX] {
            let words = [&format!("no cuda:{index}"), "CUDA_VISIBLE_DEVICES"];
            assert_refused(Device::open(index), ErrorKind::NoDevice, &words);
        }
    }

    #[test]
    #[ignore = "needs a CUDA driver"]
    fn a_budget_above_free_memory_or_below_a_page() {
        let device = Device::open(0).unwrap();
        for budget in [device.total_bytes() + (1 << 20), u64::MAX] {
            let words = [&budget.to_string(), "free", "Lower the budget"];
            assert_refused(CudaStore::new(&device, budget), ErrorKind::NoSpace, &words);
        }
        assert_refused(CudaStore::new(&device, 100), ErrorKind::InvalidRequest, &["at least"]);
        CudaStore::new(&device, 1 << 20).unwrap();
    }
}

mod cuda_standin {
    use std::sync::{Arc, mpsc};

    use offramp_mr::Pool;
    use offramp_testing::cuda::{Count, Setting, StandIn};
    use offramp_transfer::ErrorKind::{Io, Lost};

    use super::*;
    use crate::common::LONG;

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn an_old_driver_no_gpu_and_a_driver_that_cannot_start() {
        let standin = StandIn::take();
        standin.set(Setting::Version(11080));
        assert_refused(Device::open(0), ErrorKind::OldDriver, &["CUDA 11.8", "driver 525"]);
        standin.reset();
        standin.set(Setting::Devices(0));
        assert_refused(Device::open(0), ErrorKind::NoDevice, &["no GPU", "CUDA_VISIBLE_DEVICES"]);
        assert_eq!(Device::count().unwrap(), 0);
        standin.reset();
        for (code, remedy) in [(34, "stubs"), (803, "Restart"), (12345, "nvidia-smi")] {
            standin.fail("cuInit", 0, code);
            assert_refused(Device::open(0), ErrorKind::NoDriver, &[&code.to_string(), remedy]);
        }
        standin.fail("cuDevicePrimaryCtxRetain", 0, 46);
        assert_refused(Device::open(0), ErrorKind::Io, &["46", "another process"]);
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn memory_that_another_process_takes_meanwhile() {
        let (standin, device) = (StandIn::take(), Device::open(0).unwrap());
        standin.fail("cuMemAlloc_v2", 0, 2);
        assert_refused(CudaStore::new(&device, 1 << 20), ErrorKind::NoSpace, &["Lower"]);
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn a_failed_registration_releases_those_before_it_and_can_be_retried() {
        let (standin, rig) = (StandIn::take(), Rig::new(10 << 20));
        rig.device.limit_registrations(1 << 20);
        let pool = Pool::builder().registrar(rig.device.registrar()).build().unwrap();
        standin.fail("cuMemHostRegister_v2", 4, 2);
        let error = pool.allocate(10 << 20).unwrap_err();
        assert_eq!(error.kind(), offramp_mr::ErrorKind::Registration);
        assert!(error.to_string().contains("must fit the free RAM"), "{error}");
        for (code, cause) in [(1, "so much in one call"), (304, "sandbox")] {
            standin.fail("cuMemHostRegister_v2", 0, code);
            let message = pool.allocate(10 << 20).unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("ulimit"), "{message}");
        }

        standin.fail("cuMemHostRegister_v2", 4, 2);
        let (job, ticket) = rig.upload(&[1; PAGE as usize]);
        rig.engine.submit(vec![job]);
        assert!(ended(ticket).into_result().unwrap_err().to_string().contains("cannot pin"));
        assert_eq!(standin.count(Count::RegisteredBytes), 0);
        assert_eq!(rig.read(&run(&rig.engine, rig.upload(&[2; 4096]))), [2; 4096]);
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn a_refused_call_fails_its_jobs_only_once_nothing_is_queued() {
        for (function, spared) in [
            ("cuStreamWaitEvent", 0),
            ("cuMemcpyHtoDAsync_v2", 1),
            ("cuEventCreate", 0),
            ("cuEventRecord", 0),
        ] {
            let standin = StandIn::take();
            standin.set(Setting::Version(12000));
            standin.set(Setting::CopyMicros(20_000));
            let rig = Rig::new(1 << 20);
            let (kernel, bytes) = (rig.stream.record().unwrap(), [1; 256 << 10]);
            let (jobs, tickets): (Vec<_>, Vec<_>) = (0..2).map(|_| rig.upload(&bytes)).unzip();
            standin.fail(function, spared, 1);
            let early =
                |job: Job| job.after([kernel.clone()]).on_enqueued(|_| std::process::abort());
            rig.engine.submit(jobs.into_iter().map(early).collect());
            for (status, target) in tickets.into_iter().map(|ticket| ended(ticket).into_parts()) {
                assert_eq!(status.unwrap_err().kind(), Io, "{function}");
                assert!(target.is_some());
            }
            // Unpinning memory that a queued copy uses is a misuse, which `standin` reports.
            drop(rig.host);
            assert_eq!(standin.count(Count::RegisteredBytes), 0);
        }
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn a_code_from_a_future_driver_loses_the_device() {
        in_own_process(&[], || {
            let (standin, rig) = (StandIn::take(), Rig::new(1 << 20));
            standin.fail("cuEventSynchronize", 0, 12345);
            let (job, ticket) = rig.upload(&[1; PAGE as usize]);
            rig.engine.submit(vec![job]);
            let error = ended(ticket).into_result().unwrap_err();
            assert!(error.kind() == Lost && error.to_string().contains("12345"), "{error}");
        });
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn a_sticky_error_fails_everything_pending_once() {
        in_own_process(&[], || {
            let (rig, (listener, news)) = (Rig::new(2 << 20), mpsc::channel());
            let stored = Arc::new(run(&rig.engine, rig.upload(&[1; PAGE as usize])));
            rig.kernels.fault(LONG).unwrap();
            let kernel = rig.stream.record().unwrap();
            let submit = |number: u32| {
                let (source, into) = match number % 2 {
                    0 => (rig.filled(&[2; PAGE as usize]), &rig.gpu),
                    _ => (stored.clone(), &rig.host),
                };
                let listener = listener.clone();
                let job = Job::with_callback(source, into.allocate(PAGE).unwrap(), move |end| {
                    listener.send((number, end.into_parts())).unwrap();
                });
                rig.engine.submit(vec![job.unwrap().after([kernel.clone()])]);
            };
            (0..8).for_each(submit);
            assert_eq!(kernel.wait().unwrap_err().kind(), Lost);
            (8..10).for_each(submit);
            assert_eq!(rig.stream.record().unwrap_err().kind(), Lost);
            assert_refused(
                rig.device.free_bytes(),
                ErrorKind::DeviceLost,
                &["700", "must restart"],
            );

            drop((rig, listener));
            let ends = news.into_iter().map(|(number, (status, target))| {
                assert_eq!(status.unwrap_err().kind(), Lost);
                assert!(target.is_none(), "the device may still write it");
                number
            });
            let mut numbers = Vec::from_iter(ends);
            numbers.sort_unstable();
            assert_eq!(numbers, Vec::from_iter(0..10));
        });
    }

    #[test]
    #[ignore = "needs the stand-in driver"]
    fn no_thread_calls_the_driver_once_it_has_shut_down() {
        in_own_process(&[], || {
            let (standin, rig) = (StandIn::take(), Rig::new(1 << 20));
            standin.set(Setting::CopyMicros(5000));
            standin.set(Setting::ExitMicros(200_000));
            // The process ends while these are in flight, and the stand-in aborts it at any later call.
            (0..200).for_each(|_| rig.engine.submit(vec![rig.upload(&[1; PAGE as usize]).0]));
            std::mem::forget((standin, rig));
        });
    }
}
