//! The cache on a runtime's tiers, and with a pool in this process.

mod common;

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use common::*;
use fastrand::Rng;
use offramp_kv::{ErrorKind, HitDensity, Key, KeyedStore, KvCache, Lru, Namespace, Trace};
use offramp_sched::Runtime;
use offramp_transfer::testing::FaultyEngine;
use offramp_transfer::{Error, HostEngine};

/// Three tiers of host memory, behind engines that delay and reorder.
fn tiered_runtime(blocks: [u64; 3]) -> (Runtime, [FaultyEngine; 2]) {
    let engines = [0, 1].map(|seed| FaultyEngine::new(HostEngine::new().unwrap(), seed).unwrap());
    engines[1].adjust(|faults| faults.max_delay = Duration::from_micros(100));
    let runtime = Runtime::builder(host(blocks[0]))
        .policy(HitDensity::default())
        .tier(host(blocks[1]), engines[0].clone())
        .tier(host(blocks[2]), engines[1].clone());
    (runtime.build(), engines)
}

/// Up to 12 tokens of which each is one of three, so that prompts share prefixes.
fn random_tokens(rng: &mut Rng) -> Vec<u32> {
    (0..rng.usize(..=12)).map(|depth| rng.u32(..if depth % 3 == 0 { 3 } else { 1 })).collect()
}

#[derive(Clone, Debug, Default)]
struct MapPool {
    values: Arc<Mutex<HashMap<Key, Vec<u8>>>>,
    is_down: Arc<AtomicBool>,
}

impl MapPool {
    fn answer<T>(&self, value: impl FnOnce(&mut HashMap<Key, Vec<u8>>) -> T) -> Result<T, Error> {
        match self.is_down.load(Relaxed) {
            true => Err(Error::new(offramp_transfer::ErrorKind::Io, "the pool is down")),
            false => Ok(value(&mut self.values.lock().unwrap())),
        }
    }
}

impl KeyedStore for MapPool {
    fn contains(&self, keys: &[Key]) -> Vec<Result<bool, Error>> {
        keys.iter().map(|key| self.answer(|values| values.contains_key(key))).collect()
    }

    fn get(&self, entries: &mut [(Key, &mut [u8])]) -> Vec<Result<bool, Error>> {
        let get = |(key, target): &mut (Key, &mut [u8])| {
            self.answer(|values| {
                values.get(key).map(|value| target.copy_from_slice(value)).is_some()
            })
        };
        entries.iter_mut().map(get).collect()
    }

    fn put(&self, entries: &[(Key, &[u8])]) -> Vec<Result<(), Error>> {
        let put = |&(key, bytes): &(Key, &[u8])| {
            self.answer(|values| _ = values.insert(key, bytes.into()))
        };
        entries.iter().map(put).collect()
    }
}

#[test]
fn keys_are_those_of_version_1() {
    let namespace = Namespace::new("model", "BF16", "layout", 2);
    let keys =
        [namespace.keys(&[1, 2, 3, 4, 5]), namespace.for_tenant("salt").keys(&[1, 2])].concat();
    let text: String = keys.iter().map(|key| format!("{key}\n")).collect();
    assert_eq!(text, include_str!("keys-v1.hex"));
}

#[test]
fn no_two_namespaces_or_prefixes_share_a_key() {
    let plain = Namespace::new("ab", "c", "d", 2);
    let namespaces = [
        Namespace::new("a", "bc", "d", 2),
        Namespace::new("ab", "C", "d", 2),
        Namespace::new("ab", "c", "D", 2),
        Namespace::new("ab", "c", "d", 1),
        plain.for_tenant(""),
        plain.for_tenant("x"),
        plain,
    ];
    let keys: Vec<_> = namespaces.iter().flat_map(|namespace| namespace.keys(&[7; 6])).collect();
    assert_eq!(HashSet::<&Key>::from_iter(&keys).len(), 24);
}

#[test]
fn the_cache_has_the_hits_of_a_replay_and_never_strands_a_child() {
    for capacity in [1, 5, 40] {
        let cache =
            KvCache::builder(&roomy_runtime(), BLOCK).capacity_blocks(capacity).build().unwrap();
        let mut rng = Rng::with_seed(capacity as u64);
        let prompts: Vec<_> = (0..300).map(|_| random_tokens(&mut rng)).collect();
        let prompts_keys: Vec<_> = prompts.iter().map(|tokens| keys(tokens.clone())).collect();
        let hits: Vec<_> = prompts_keys.iter().map(|keys| serve(&cache, keys)).collect();
        let lines: String =
            prompts.iter().map(|ids| format!("{{\"hash_ids\": {ids:?}}}\n")).collect();
        assert_eq!(
            hits,
            Trace::read(lines.as_bytes()).unwrap().replay(capacity, HitDensity::default())
        );
        let reachable: HashSet<_> =
            prompts_keys.iter().flat_map(|keys| &keys[..cache.lookup(keys)]).collect();
        assert_eq!((reachable.len(), cache.stats().runtime_blocks), (capacity, capacity));
    }
}

#[test]
fn many_threads_get_the_right_bytes_through_every_tier_within_the_budget() {
    let (runtime, _) = tiered_runtime([6, 10, 200]);
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let builder = KvCache::builder(&runtime, BLOCK).capacity_blocks(40);
    let (cache, warnings) =
        with_warnings(builder.folder(folder.path(), 70 * BLOCK).pool(MapPool::default()));
    thread::scope(|scope| {
        for seed in 0..6 {
            let (cache, mut rng) = (&cache, Rng::with_seed(seed));
            scope.spawn(move || {
                for _ in 0..60 {
                    let keys = keys(random_tokens(&mut rng));
                    let mut sequence = cache.open(&keys[..]);
                    if rng.bool() {
                        sequence.prefetch();
                    }
                    assert!(restore(&mut sequence, &keys) >= sequence.cached_blocks());
                    insert(&mut sequence, &keys);
                }
            });
        }
    });
    let stats = cache.stats();
    assert!(2 * stats.restored_blocks > stats.requested_blocks, "{stats:?}");
    assert_eq!(*warnings.lock().unwrap(), [""; 0]);
}

#[test]
fn keys_that_are_no_chain_still_get_their_own_bytes() {
    let cache = KvCache::builder(&roomy_runtime(), BLOCK).capacity_blocks(6).build().unwrap();
    let (mut rng, all) = (Rng::with_seed(0), keys(0..150));
    let mut request = |_| {
        let choice = &all[rng.usize(..140)..][..5];
        serve(&cache, &(0..rng.usize(..9)).map(|_| choice[rng.usize(..5)]).collect::<Vec<_>>())
    };
    assert!((0..1000).map(&mut request).sum::<usize>() > 0);
}

#[test]
fn a_cache_full_of_pinned_blocks_keeps_them_and_still_reads() {
    // No tier is behind it, and every byte is the cache's.
    let runtime = Runtime::builder(host(12)).build();
    let builder = KvCache::builder(&runtime, BLOCK).capacity_blocks(4).policy(Lru::default);
    let cache = builder.pool(MapPool::default()).build().unwrap();
    let (pinned_keys, long) = (keys(0..4), keys(100..200));
    let mut pinned = cache.open(&pinned_keys[..]);
    insert(&mut pinned, &pinned_keys);
    serve(&cache, &long);
    cache.flush();
    thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| assert_eq!(serve(&cache, &long), 100)))
    });
    assert_eq!((cache.lookup(&pinned_keys), cache.lookup(&long)), (4, 0));
    drop(pinned);
    serve(&cache, &long);
    assert_eq!((cache.lookup(&pinned_keys), cache.lookup(&long)), (0, 4));
}

#[test]
fn a_prefetch_leaves_nothing_for_the_restore_to_fetch() {
    let (pool, keys) = (MapPool::default(), keys(0..20));
    let open = || KvCache::builder(&roomy_runtime(), BLOCK).capacity_blocks(30).pool(pool.clone());
    serve(&open().build().unwrap(), &keys);
    let cache = open().build().unwrap();
    let mut sequence = cache.open(&keys[..]);
    sequence.prefetch();
    cache.flush();
    pool.values.lock().unwrap().clear();
    assert_eq!((restore(&mut sequence, &keys), insert(&mut sequence, &keys)), (20, 0));
    cache.flush();
    assert_eq!(pool.values.lock().unwrap().len(), 20, "what the pool has evicted is put back");
}

#[test]
fn a_pool_that_is_down_costs_one_warning_and_then_recovers() {
    let pool = MapPool::default();
    let builder = KvCache::builder(&roomy_runtime(), BLOCK).capacity_blocks(3);
    let (cache, warnings) = with_warnings(builder.pool(pool.clone()));
    pool.is_down.store(true, Relaxed);
    assert_eq!([(); 3].map(|()| serve(&cache, &keys(0..10))), [0, 3, 3]);
    cache.flush();
    pool.is_down.store(false, Relaxed);
    serve(&cache, &keys(0..10));
    cache.flush();
    let mut sequence = cache.open(keys(0..10));
    pool.values.lock().unwrap().remove(&keys(0..10)[7]);
    assert_eq!((sequence.cached_blocks(), restore(&mut sequence, &keys(0..10))), (10, 7));
    assert_eq!(warnings.lock().unwrap().len(), 1);
}

#[test]
fn blocks_that_the_runtime_cannot_read_back_are_misses_until_they_are_filled_again() {
    let (runtime, engines) = tiered_runtime([4, 4, 100]);
    let (cache, warnings) = with_warnings(KvCache::builder(&runtime, BLOCK).capacity_blocks(30));
    let keys = keys(0..30);
    serve(&cache, &keys);
    engines[1].adjust(|faults| faults.failed_share = 1.0);
    let mut sequence = cache.open(&keys[..]);
    assert!(restore(&mut sequence, &keys) < 30 && cache.lookup(&keys) < 30);
    engines[1].adjust(|faults| faults.failed_share = 0.0);
    insert(&mut sequence, &keys);
    assert_eq!((serve(&cache, &keys), warnings.lock().unwrap().len()), (30, 1));
}

#[test]
fn a_fill_that_fails_or_panics_caches_nothing_and_leaks_nothing() {
    let cache = KvCache::builder(&roomy_runtime(), BLOCK).capacity_blocks(8).build().unwrap();
    for _ in 0..10 {
        let error = cache.open(keys(0..8)).insert(|_| Err("no kernel".into())).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Callback);
        assert_eq!(std::error::Error::source(&error).unwrap().to_string(), "no kernel");
        let panics = || cache.open(keys(0..8)).insert(|_| panic!("in a fill"));
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    }
    assert_eq!([(); 2].map(|()| serve(&cache, &keys(0..8))), [0, 8]);
}

#[test]
fn it_shares_a_budget_with_a_plan_without_disturbing_it() {
    let runtime = Runtime::builder(host(128)).tier(host(1024), HostEngine::new().unwrap()).build();
    let states: Vec<_> = (0..40).map(|_| runtime.create("state", 8 * BLOCK).unwrap()).collect();
    states
        .iter()
        .for_each(|state| runtime.acquire([state.overwrite()]).unwrap().bytes_mut(0).fill(0));
    let cache = KvCache::builder(&runtime, BLOCK).capacity_blocks(100).build().unwrap();
    for round in 0..8 {
        let pass = runtime.pass();
        for state in &states {
            let mut lease = pass.acquire([state.update()]).unwrap();
            assert_eq!(std::mem::replace(&mut lease.bytes_mut(0)[0], round + 1), round);
        }
        drop(pass);
        assert_eq!(serve(&cache, &keys(0..10 * (u32::from(round) + 1))), 10 * usize::from(round));
    }
    assert_eq!((runtime.stats().planned_passes, runtime.stats().departures), (7, 0));
}

#[test]
fn what_cannot_work_is_refused_up_front_and_takes_no_room() {
    let runtime = Runtime::builder(host(20)).build();
    let refusal = |bytes, blocks| {
        KvCache::builder(&runtime, bytes).capacity_blocks(blocks).build().unwrap_err()
    };
    for (bytes, blocks) in [(0, 1), (u64::MAX, 1), (BLOCK, usize::MAX), (BLOCK, 0)] {
        assert_eq!(refusal(bytes, blocks).kind(), ErrorKind::InvalidRequest);
    }
    assert_eq!(refusal(21 * BLOCK, 1).kind(), ErrorKind::BudgetTooSmall);
    assert!(refusal(BLOCK, 14).to_string().ends_with("needs 8192 more bytes"));
    for _ in 0..2 {
        serve(
            &KvCache::builder(&runtime, BLOCK).capacity_blocks(12).build().unwrap(),
            &keys(0..12),
        );
    }
    assert_eq!(runtime.stats().tiers[0].used_bytes, 0);
}

#[test]
fn one_request_repairs_every_block_that_a_pool_lists_and_does_not_deliver() {
    /// Its empty values are damaged.
    #[derive(Debug)]
    struct Checked(MapPool);
    impl KeyedStore for Checked {
        fn contains(&self, keys: &[Key]) -> Vec<Result<bool, Error>> {
            self.0.contains(keys)
        }

        fn get(&self, entries: &mut [(Key, &mut [u8])]) -> Vec<Result<bool, Error>> {
            for (key, _) in entries.iter() {
                self.0.values.lock().unwrap().retain(|own, value| own != key || !value.is_empty());
            }
            self.0.get(entries)
        }

        fn put(&self, entries: &[(Key, &[u8])]) -> Vec<Result<(), Error>> {
            self.0.put(entries)
        }
    }
    let (pool, keys) = (MapPool::default(), keys(0..200));
    pool.values.lock().unwrap().extend(keys.iter().map(|&key| (key, Vec::new())));
    let open = || KvCache::builder(&roomy_runtime(), BLOCK).pool(Checked(pool.clone())).build();
    assert_eq!([(); 2].map(|()| serve(&open().unwrap(), &keys)), [0, 200]);
}
