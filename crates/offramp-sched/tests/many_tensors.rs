//! Tiers with too many occupants to rank them all, room made ahead, and a tier that may evict.

use std::time::{Duration, Instant};

use offramp_sched::{ErrorKind, Runtime, TensorId};
use offramp_transfer::testing::FaultyEngine;
use offramp_transfer::{ALIGNMENT, Engine, HostEngine, HostStore, Job, Store, StoreKind};

fn host(pages: u64) -> HostStore {
    HostStore::new(pages * ALIGNMENT).unwrap().poisoning_with(0xA5)
}

fn create(runtime: &Runtime, pages: u64, mark: u8) -> TensorId {
    let tensor = runtime.create("block", pages * ALIGNMENT).unwrap();
    runtime.acquire([tensor.overwrite()]).unwrap().bytes_mut(0).fill(mark);
    tensor
}

#[test]
fn sampled_tiers_keep_every_byte_and_still_find_room_for_a_large_tensor() {
    let runtime = Runtime::builder(host(1500))
        .tier(host(2000), HostEngine::new().unwrap())
        .tier(host(8000), HostEngine::new().unwrap())
        .build();
    let mut tensors: Vec<_> =
        (0..4000).map(|index| (create(&runtime, 1, index as u8), index as u8)).collect();
    tensors.push((create(&runtime, 700, 7), 7));
    let mut rng = fastrand::Rng::with_seed(0);
    for round in 0..150 {
        let mut chosen = rng.choose_multiple(0..tensors.len(), 1 + round % 16);
        chosen.extend((round % 50 == 49 && !chosen.contains(&4000)).then_some(4000));
        let uses: Vec<_> = chosen.iter().map(|&index| tensors[index].0.update()).collect();
        let mut lease = runtime.acquire(uses).unwrap();
        for (position, &index) in chosen.iter().enumerate() {
            let (bytes, mark) = (lease.bytes_mut(position), &mut tensors[index].1);
            assert!(bytes.iter().step_by(512).all(|byte| byte == mark), "tensor {index}");
            *mark = rng.u8(..);
            bytes.fill(*mark);
        }
    }
}

#[test]
fn a_sampled_tier_keeps_what_is_in_use() {
    let runtime = Runtime::builder(host(1200)).tier(host(4000), HostEngine::new().unwrap()).build();
    let tensors: Vec<_> = (0..1200).map(|_| create(&runtime, 1, 0)).collect();
    for _ in 0..20 {
        for tensor in tensors.iter().step_by(4) {
            assert!(runtime.try_acquire([tensor.read()]).unwrap().is_some());
        }
        (0..50).for_each(|_| _ = create(&runtime, 1, 0));
    }
}

#[test]
fn room_that_was_made_ahead_needs_no_transfer() {
    let engine = FaultyEngine::new(HostEngine::new().unwrap(), 0).unwrap();
    let runtime = Runtime::builder(host(32)).tier(host(64), engine.clone()).build();
    let older: Vec<_> = (0..32).map(|mark| create(&runtime, 1, mark)).collect();
    runtime.make_room(ALIGNMENT, 8);
    let start = Instant::now();
    while runtime.stats().links.iter().map(|link| link.transfers).sum::<u64>() < 8 {
        assert!(start.elapsed() < Duration::from_secs(30));
        std::thread::yield_now();
    }
    engine.adjust(|faults| faults.failed_share = 1.0);
    (0..8).for_each(|_| _ = create(&runtime, 1, 0));
    engine.adjust(|faults| faults.failed_share = 0.0);
    for (mark, tensor) in older.iter().enumerate() {
        assert_eq!(runtime.acquire([tensor.read()]).unwrap().bytes(0)[0], mark as u8);
    }
}

/// A store that may evict, and an engine that must never be used.
#[derive(Debug)]
struct Forgetful;

impl Store for Forgetful {
    fn name(&self) -> &str {
        "forgetful"
    }

    fn kind(&self) -> StoreKind {
        StoreKind::Remote
    }

    fn capacity_bytes(&self) -> u64 {
        1 << 20
    }

    fn may_evict(&self) -> bool {
        true
    }
}

impl Engine for Forgetful {
    fn mode(&self) -> String {
        "none".into()
    }

    fn submit(&self, jobs: Vec<Job>) {
        panic!("{jobs:?} moves written bytes");
    }
}

#[test]
fn written_tensors_never_go_to_a_tier_that_may_evict() {
    let runtime = Runtime::builder(host(4)).mirror_tier(Forgetful, Forgetful).build();
    let kept: Vec<_> = (0..4).map(|mark| create(&runtime, 1, mark)).collect();
    runtime.make_room(ALIGNMENT, 1);
    let refusal = runtime
        .create("one more", ALIGNMENT)
        .and_then(|tensor| runtime.acquire([tensor.overwrite()]).map(drop));
    assert!(matches!(refusal.unwrap_err().kind(), ErrorKind::NoSpace | ErrorKind::BudgetTooSmall));
    assert_eq!(runtime.acquire([kept[3].read()]).unwrap().bytes(0)[0], 3);
}

#[test]
fn a_tensor_is_refused_if_only_the_tier_that_may_evict_has_room_for_it() {
    let runtime = Runtime::builder(host(4)).mirror_tier(Forgetful, Forgetful).build();
    (0..4).for_each(|_| _ = runtime.create("block", ALIGNMENT).unwrap());
    assert_eq!(runtime.create("one more", 1).unwrap_err().kind(), ErrorKind::BudgetTooSmall);
}
