//! Pools under both strategies, beside jemalloc as the global allocator.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex};
use std::thread;

use offramp_mr::MRManageStrategy::{self, Jemalloc, Raw};
use offramp_mr::{Error, ErrorKind, Pool, Region, Registered, Registrar, Registration};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

const MIB: usize = 1 << 20;
const STRATEGIES: [MRManageStrategy; 2] = [Jemalloc, Raw];

/// Each registration's key is its position in the log, where its release appears as the negative.
type Log = Arc<Mutex<Vec<i64>>>;

/// A device that takes 1 MiB at a time.
#[derive(Debug, Default)]
struct Device {
    log: Log,
    refuses: Option<i64>,
    panics_at: Option<i64>,
    keeps_hold: bool,
}

#[derive(Debug)]
struct Held(Log, i64, bool);

impl Registrar for Device {
    fn max_bytes(&self) -> u64 {
        MIB as u64
    }

    unsafe fn register(&self, memory: NonNull<[u8]>) -> Result<Box<dyn Registration>, Error> {
        let key = self.log.lock().unwrap().len() as i64 + 1;
        assert_ne!(self.panics_at, Some(key));
        if memory.len() > MIB || self.refuses == Some(key) {
            return Err(Error::new(ErrorKind::Registration, "refused"));
        }
        self.log.lock().unwrap().push(key);
        Ok(Box::new(Held(self.log.clone(), key, self.keeps_hold)))
    }
}

impl Registration for Held {
    fn key(&self) -> u64 {
        self.1 as u64
    }

    fn release(self: Box<Self>) -> Result<(), Error> {
        self.0.lock().unwrap().push(-self.1);
        if self.2 { Err(Error::new(ErrorKind::Registration, "busy")) } else { Ok(()) }
    }
}

fn pool_on(strategy: MRManageStrategy, device: Device) -> (Pool, Arc<dyn Registrar>, Log) {
    let (log, device): (_, Arc<dyn Registrar>) = (device.log.clone(), Arc::new(device));
    (Pool::builder().strategy(strategy).registrar(device.clone()).build().unwrap(), device, log)
}

#[test]
fn regions_are_aligned_registered_and_apart_on_every_thread() {
    for strategy in STRATEGIES {
        let (pool, device, log) = pool_on(strategy, Device::default());
        let churn = |seed| {
            let (mut rng, mut live) = (fastrand::Rng::with_seed(seed), Vec::<(Region, u8)>::new());
            for _ in 0..300 {
                let (bits, alignment, byte) = (rng.u32(..23), 1 << rng.u32(..22), rng.u8(..));
                let bytes = rng.usize(..1 << bits);
                let mut region = pool.allocate_aligned(bytes, alignment).unwrap();
                assert!(region.len() == bytes && region.as_ptr().addr() % alignment.max(64) == 0);
                let pieces = region.pieces(&device, 0..bytes).unwrap();
                assert_eq!(pieces.iter().map(|piece| piece.addresses.len()).sum::<usize>(), bytes);
                region.fill(byte);
                live.push((region, byte));
                if live.len() > 10 {
                    let (region, byte) = live.swap_remove(rng.usize(..10));
                    assert!(region[..] == vec![byte; region.len()]);
                }
                if rng.u8(..50) == 0 {
                    pool.trim();
                }
            }
        };
        thread::scope(|scope| (0..3).for_each(|seed| drop(scope.spawn(move || churn(seed)))));
        assert_eq!(pool.stats().allocated_bytes, 0);
        drop(pool);
        assert_eq!(
            log.lock().unwrap().iter().sum::<i64>(),
            0,
            "every registration is released once"
        );
    }
}

#[test]
fn a_million_random_allocations_leave_pinned_memory_flat() {
    let (pool, mut rng) = (Pool::builder().build().unwrap(), fastrand::Rng::with_seed(0));
    let mut live: Vec<_> = (0..1000).map(|_| None).collect();
    let mut churn = |count| {
        for _ in 0..count {
            let (slot, bits) = (rng.usize(..1000), rng.u32(6..19));
            live[slot] = Some(pool.allocate(rng.usize(1..1 << bits)).unwrap());
        }
        pool.stats()
    };
    // The live bytes themselves take a while to reach their highest.
    let (early, late) = (churn(500_000), churn(1_000_000));
    assert!(late.peak_bytes <= early.peak_bytes + 4 * MIB as u64, "{early:?}, then {late:?}");
    assert!(late.peak_bytes < 64 * MIB as u64, "{late:?}");
}

#[test]
fn two_pools_on_one_thread_never_trade_memory() {
    let pools = [(); 2].map(|()| pool_on(Jemalloc, Device::default()));
    for (pool, ..) in pools.iter().cycle().take(200) {
        drop((pool.allocate(100).unwrap(), vec![0u8; 100]));
        assert_eq!(pool.stats().mapped_bytes, 2 * MIB as u64);
    }
    assert!(pools.iter().all(|(.., log)| *log.lock().unwrap() == [1, 2]));
}

#[test]
fn the_capacity_holds_and_idle_slabs_make_way() {
    for (strategy, capacity) in
        STRATEGIES.into_iter().flat_map(|strategy| [(strategy, MIB), (strategy, 9 * MIB)])
    {
        let pool =
            Pool::builder().strategy(strategy).capacity_bytes(capacity as u64).build().unwrap();
        let small: Vec<_> = std::iter::from_fn(|| pool.allocate(4096).ok()).collect();
        assert!(small.len() * 4096 > capacity * 3 / 4, "{strategy:?} fitted {}", small.len());
        assert_eq!(pool.allocate(usize::MAX).unwrap_err().kind(), ErrorKind::NoSpace);
        drop(small);
        assert!(
            pool.allocate(capacity * 3 / 4).is_ok() && pool.stats().peak_bytes <= capacity as u64
        );
    }
}

#[test]
fn registrars_stack_split_at_their_limit_and_are_undone_in_reverse() {
    let log = Log::default();
    let device =
        || -> Arc<dyn Registrar> { Arc::new(Device { log: log.clone(), ..Device::default() }) };
    let (first, second, late) = (device(), device(), device());
    let region = Pool::builder()
        .strategy(Raw)
        .registrar(first)
        .registrar(second.clone())
        .build()
        .unwrap()
        .allocate(MIB + 1)
        .unwrap();
    let (start, pieces) =
        (region.as_ptr().addr(), region.pieces(&second, MIB - 5..MIB + 1).unwrap());
    let pieces: Vec<_> = pieces
        .into_iter()
        .map(|piece| (piece.addresses.start - start, piece.addresses.len(), piece.key))
        .collect();
    assert_eq!(pieces, [(MIB - 5, 5, 3), (MIB, 1, 4)]);
    assert_eq!(region.pieces(&late, 0..1).unwrap(), region.pieces(&late, 0..1).unwrap());
    assert_eq!(region.pieces(&late, 0..MIB + 2).unwrap_err().kind(), ErrorKind::InvalidRequest);
    drop(region);
    assert_eq!(*log.lock().unwrap(), [1, 2, 3, 4, 5, 6, -6, -5, -4, -3, -2, -1]);
}

#[test]
fn a_failed_fifth_registration_releases_the_first_four() {
    let (pool, _, log) = pool_on(Raw, Device { refuses: Some(5), ..Device::default() });
    assert_eq!(pool.allocate(10 * MIB).unwrap_err().kind(), ErrorKind::Registration);
    assert_eq!(
        (&log.lock().unwrap()[..], pool.stats().mapped_bytes),
        (&[1, 2, 3, 4, -4, -3, -2, -1][..], 0)
    );
}

#[test]
fn memory_that_is_mapped_again_is_registered_again() {
    for strategy in STRATEGIES {
        let (pool, device, _) = pool_on(strategy, Device::default());
        let key = || pool.allocate(64).unwrap().pieces(&device, 0..64).unwrap()[0].key;
        let before = key();
        pool.trim();
        assert_ne!(key(), before);
    }
}

#[test]
fn memory_that_a_device_will_not_release_is_leaked_and_counted() {
    let (pool, device, _) = pool_on(Raw, Device { keeps_hold: true, ..Device::default() });
    drop(pool.allocate(MIB).unwrap());
    assert_eq!((pool.stats().leaked_bytes, pool.stats().mapped_bytes), (MIB as u64, MIB as u64));
    assert!(Registered::new(vec![0; 8], &[device]).unwrap().into_inner().is_err());
}

#[test]
fn the_callers_own_memory_comes_back_also_after_a_refusal() {
    let device = |refuses| -> [Arc<dyn Registrar>; 1] {
        [Arc::new(Device { refuses, ..Device::default() })]
    };
    let mut registered = Registered::new([1u8, 2, 3], &device(None)).unwrap();
    registered[0] = 9;
    assert_eq!(registered.into_inner().unwrap(), [9, 2, 3]);
    assert_eq!(
        Registered::new(vec![7; 2 * MIB], &device(Some(2))).unwrap_err().memory,
        Some(vec![7; 2 * MIB])
    );
}

#[test]
fn typed_access_and_alignments_are_checked() {
    let pool = Pool::builder().build().unwrap();
    pool.allocate(12).unwrap().fill(0xFF);
    assert_eq!(pool.allocate_zeroed(12).unwrap().as_slice::<f32>().unwrap(), [0.0; 3]);
    assert_eq!(
        pool.allocate(12).unwrap().as_mut_slice::<u64>().unwrap_err().kind(),
        ErrorKind::InvalidRequest
    );
    assert!([0, 3, 4 * MIB].iter().all(|&alignment| pool.allocate_aligned(1, alignment).is_err()));
}

#[test]
fn an_unknown_numa_node_gives_a_notice_and_a_working_pool() {
    for node in [1000, u32::MAX] {
        let pool = Pool::builder().numa_node(node).build().unwrap();
        pool.allocate(4096).unwrap().fill(1);
        assert!(pool.stats().numa_refusal.unwrap().contains(&format!("node {node}")));
    }
}

#[test]
fn a_pooled_slab_that_is_not_released_is_never_used_again() {
    let (pool, ..) = pool_on(Jemalloc, Device { keeps_hold: true, ..Device::default() });
    let slabs = [MIB, 4096, MIB, 4096].map(|bytes| {
        let address = pool.allocate(bytes).unwrap().as_ptr().addr();
        assert_eq!(pool.trim(), 0);
        address / (2 * MIB)
    });
    assert_eq!(std::collections::BTreeSet::from(slabs).len(), 4);
    assert_eq!(pool.stats().leaked_bytes, pool.stats().mapped_bytes);
}

#[test]
fn whatever_fits_the_capacity_can_be_had() {
    for capacity in [64 << 10, MIB, 2 * MIB] {
        assert!(
            Pool::builder()
                .capacity_bytes(capacity as u64)
                .build()
                .unwrap()
                .allocate(capacity)
                .is_ok()
        );
    }
    let pool = Pool::builder().capacity_bytes(8 * MIB as u64).build().unwrap();
    drop(pool.allocate(64).unwrap());
    let _large = pool.allocate(7 * MIB).unwrap();
    assert!(pool.allocate(64).is_ok());
}

#[test]
fn a_registrar_that_panics_has_its_earlier_pieces_released() {
    let (pool, _, log) = pool_on(Raw, Device { panics_at: Some(3), ..Device::default() });
    assert!(
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| pool.allocate(4 * MIB))).is_err()
    );
    assert_eq!(*log.lock().unwrap(), [1, 2, -2, -1]);
}
