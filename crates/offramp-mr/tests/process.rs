//! Limits, forks and NUMA, each in a forked child or on real verbs. One test runs at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use offramp_mr::MRManageStrategy::{Jemalloc, Raw};
use offramp_mr::verbs::{Domain, device_names};
use offramp_mr::{ErrorKind, Lock, Pool, Registrar};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

/// A fork must not happen while another test holds one of jemalloc's locks.
static ALONE: Mutex<()> = Mutex::new(());

fn in_a_child(work: impl FnOnce()) {
    // SAFETY: no other test is running, and the child leaves through `_exit`.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::_exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

fn status_kib(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split_whitespace().skip_while(|word| *word != field).nth(1).unwrap().parse().unwrap()
}

fn check_the_memlock_limit(registrar: impl Fn() -> Arc<dyn Registrar>) {
    let _alone = ALONE.lock();
    in_a_child(|| {
        let mut held = capabilities(None).unwrap();
        held.effective -= CapabilitySet::IPC_LOCK;
        set_capabilities(None, held).unwrap();
        setrlimit(Resource::Memlock, Rlimit { current: Some(65536), maximum: Some(65536) })
            .unwrap();
        for (strategy, bytes, need) in [(Raw, 16 << 20, "16777216"), (Jemalloc, 100, "2097152")] {
            let pool = Pool::builder().strategy(strategy).registrar(registrar()).build().unwrap();
            let error = pool.allocate(bytes).unwrap_err();
            assert_eq!((error.kind(), pool.stats().mapped_bytes), (ErrorKind::LockLimit, 0));
            assert!(
                ["65536", need, "ulimit -l"].iter().all(|part| error.to_string().contains(part)),
                "{error}"
            );
            let address_space = status_kib("VmSize:");
            assert!(
                (0..20).all(|_| pool.allocate(bytes).is_err())
                    && status_kib("VmSize:") < address_space + 8192
            );
        }
    });
}

#[test]
fn at_the_memlock_limit_the_error_has_the_limit_the_need_and_the_remedy() {
    check_the_memlock_limit(|| Arc::new(Lock));
}

#[test]
fn locked_memory_is_locked_until_it_is_dropped_and_a_child_cannot_undo_that() {
    let _alone = ALONE.lock();
    for strategy in [Jemalloc, Raw] {
        let pool = Pool::builder().strategy(strategy).registrar(Arc::new(Lock)).build().unwrap();
        let mut region = Some(pool.allocate_zeroed(100).unwrap());
        in_a_child(|| drop((region.take(), pool.trim())));
        assert_eq!(status_kib("VmLck:") * 1024, pool.stats().mapped_bytes);
        assert_eq!(region.take().unwrap()[..], [0; 100]);
        drop(pool);
        assert_eq!(status_kib("VmLck:"), 0);
    }
}

#[test]
fn a_missing_device_or_library_is_a_typed_error() {
    let _alone = ALONE.lock();
    assert_eq!(Domain::open("no such device").unwrap_err().kind(), ErrorKind::Unavailable);
}

mod verbs {
    use super::*;

    fn domain() -> Arc<dyn Registrar> {
        Domain::open(&device_names()[0]).unwrap()
    }

    #[test]
    #[ignore = "needs an RDMA device: `cargo xtask matrix`"]
    fn at_the_memlock_limit_nothing_aborts_or_leaks() {
        check_the_memlock_limit(domain);
    }

    #[test]
    #[ignore = "needs an RDMA device: `cargo xtask matrix`"]
    fn nothing_stays_pinned_and_a_child_does_not_deregister_its_parents_memory() {
        let before = status_kib("VmPin:");
        for strategy in [Jemalloc, Raw] {
            let pool = Pool::builder()
                .strategy(strategy)
                .registrar(Arc::new(Lock))
                .registrar(domain())
                .build()
                .unwrap();
            let regions: Vec<_> = (0..40).map(|_| pool.allocate(64 << 10).unwrap()).collect();
            let pinned = before + pool.stats().mapped_bytes / 1024;
            let mut everything = Some((pool, regions));
            in_a_child(|| drop(everything.take()));
            assert_eq!(status_kib("VmPin:"), pinned);
            drop(everything);
            assert_eq!((status_kib("VmPin:"), status_kib("VmLck:")), (before, 0));
        }
    }
}

mod guest {
    use super::*;

    fn node_of(byte: &u8) -> libc::c_int {
        const NODE_OF_ADDRESS: libc::c_ulong = 3;
        let mut node = -1;
        // SAFETY: the call writes one integer, and `byte` is mapped.
        let status = unsafe {
            libc::syscall(libc::SYS_get_mempolicy, &mut node, 0usize, 0usize, byte, NODE_OF_ADDRESS)
        };
        assert_eq!(status, 0);
        node
    }

    #[test]
    #[ignore = "needs two NUMA nodes: `cargo xtask matrix`"]
    fn pages_are_on_the_node_asked_for_also_after_a_trim() {
        for (strategy, node) in [(Jemalloc, 0), (Jemalloc, 1), (Raw, 0), (Raw, 1)] {
            let pool = Pool::builder().strategy(strategy).numa_node(node).build().unwrap();
            for bytes in [100, 1 << 20, 5 << 20] {
                assert!(
                    pool.allocate(bytes)
                        .unwrap()
                        .iter()
                        .step_by(4096)
                        .all(|byte| node_of(byte) == node as i32)
                );
                pool.trim();
            }
            assert_eq!(pool.stats().numa_refusal, None);
        }
    }
}
