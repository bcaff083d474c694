//! Folders that another process left: of this version, of a later one, or larger than memory.

#[allow(dead_code, reason = "each test file uses a part of it")]
mod common;

use std::{fs, thread};

use common::{BLOCK, host, insert, keys, restore, roomy_runtime, serve};
use offramp_kv::KvCache;
use offramp_sched::Runtime;

const GOLDEN: [(&str, &[u8]); 2] = [
    ("kv-v1-40-0.index", include_bytes!("golden/kv-v1-40-0.index")),
    ("kv-v1-40-0.blocks", include_bytes!("golden/kv-v1-40-0.blocks")),
];

#[test]
fn a_folder_of_version_1_opens_whole_and_the_files_of_a_later_one_are_left_alone() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let later = |name: &str| folder.path().join(name.replace("v1", "v2"));
    for (name, bytes) in GOLDEN {
        fs::write(folder.path().join(name), bytes).unwrap();
        fs::write(later(name), "not known yet").unwrap();
    }
    let cache = KvCache::builder(&roomy_runtime(), 40).folder(folder.path(), 400).build().unwrap();
    assert_eq!(serve(&cache, &keys(0..5)), 3);
    drop(cache);
    assert!(GOLDEN.iter().all(|(name, _)| fs::read(later(name)).unwrap() == b"not known yet"));
}

#[test]
fn with_memory_full_of_cached_blocks_every_thread_still_reads_the_disk() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (cached, on_disk) = (keys(0..4), keys(100..200));
    let pages = (cached.len() + KvCache::BATCHES_IN_TRANSIT) as u64;
    let runtime = Runtime::builder(host(pages)).build();
    let builder = || KvCache::builder(&runtime, BLOCK).folder(folder.path(), 200 * BLOCK);
    serve(&builder().build().unwrap(), &on_disk);

    let cache = builder().capacity_blocks(cached.len()).build().unwrap();
    let mut pinned = cache.open(&cached[..]);
    insert(&mut pinned, &cached);
    assert_eq!(cache.stats().runtime_blocks, cached.len());
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| assert_eq!(restore(&mut cache.open(&on_disk[..]), &on_disk), 100));
        }
    });
    assert!(runtime.stats().tiers[0].peak_bytes <= pages * BLOCK);
}
