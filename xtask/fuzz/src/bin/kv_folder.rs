//! A KV folder's two files, which the input has one after the other.
#![no_main]

#[allow(dead_code)]
#[path = "../../../../crates/offramp-kv/src/folder/format.rs"]
mod format;

use std::fs;
use std::path::Path;

use format::{HEADER_BYTES, NO_PARENT, RECORD_BYTES, Record};
use offramp_kv::{KvCache, Lru, Namespace};
use offramp_sched::Runtime;
use offramp_transfer::{HostStore, Key};

/// That of the golden folder.
const BLOCK_BYTES: usize = 40;
const CAPACITY_BLOCKS: usize = 8;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let namespace = Namespace::new("model", "F32", "layout", 1);
    let prompts = [&[0, 1, 2][..], &[0, 1, 7, 8], &[5, 6]].map(|tokens| namespace.keys(tokens));
    let slots = input.len().saturating_sub(HEADER_BYTES) / (RECORD_BYTES + BLOCK_BYTES);
    let (index, blocks) = input.split_at(input.len().min(HEADER_BYTES + slots * RECORD_BYTES));
    let records = index.get(HEADER_BYTES..).unwrap_or_default().as_chunks().0;

    check(&prompts, index, blocks);
    let (index, blocks) = rewire(records, &[&prompts.concat()[..], &[NO_PARENT]].concat());
    check(&prompts, &index, &blocks);
});

fn contents(key: &Key) -> Vec<u8> {
    key.0.repeat(2)[..BLOCK_BYTES].to_vec()
}

/// Files with intact records in any arrangement: twins, orphans, loops, and blocks of other keys.
fn rewire(records: &[[u8; RECORD_BYTES]], keys: &[Key]) -> (Vec<u8>, Vec<u8>) {
    let (mut index, mut blocks) = (format::header(BLOCK_BYTES as u64), Vec::new());
    for record in records {
        let [key, parent, other] = [0, 1, 2].map(|at| keys[usize::from(record[at]) % keys.len()]);
        let checksum = format::checksum(&key, &contents(&key));
        let stamp = u64::from_le_bytes(*record.last_chunk().unwrap());
        index.extend(Record { key, parent, checksum, stamp }.encode());
        blocks.extend(contents(if record[3] % 4 == 0 { &other } else { &key }));
    }
    (index, blocks)
}

/// No wrong block is served, the files keep to the capacity, and a prompt can be cached again.
fn check(prompts: &[Vec<Key>], index: &[u8], blocks: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(format::name(BLOCK_BYTES as u64, 0));
    fs::write(path.with_extension("index"), index).unwrap();
    fs::write(path.with_extension("blocks"), blocks).unwrap();

    // The fuzzer can forge a checksum, which is there to find damage.
    let records = index.get(HEADER_BYTES..).unwrap_or_default().as_chunks().0;
    let is_right = |key: &Key, bytes: &[u8]| {
        let vouches = |it: Record| it.key == *key && it.checksum == format::checksum(key, bytes);
        bytes == contents(key) || records.iter().filter_map(Record::decode).any(vouches)
    };
    let serve = |cache: &KvCache, keys: &[Key]| {
        let mut sequence = cache.open(keys);
        let restored = sequence.restore(|batch| {
            assert!(batch.blocks().all(|block| is_right(&keys[block], batch.bytes(block))));
            Ok(())
        });
        let inserted = sequence.insert(|batch| {
            for block in batch.blocks() {
                batch.bytes_mut(block).copy_from_slice(&contents(&keys[block]));
            }
            Ok(())
        });
        drop(sequence);
        cache.flush();
        inserted.and(restored).unwrap()
    };
    let cache = open(folder.path());
    for keys in prompts {
        // Each request repairs at least the first damaged block.
        assert!((0..=keys.len()).any(|_| serve(&cache, keys) == keys.len()), "it never heals");
    }
    let stored_bytes = path.with_extension("blocks").metadata().unwrap().len();
    assert!(stored_bytes <= (CAPACITY_BLOCKS * BLOCK_BYTES) as u64);
}

fn open(folder: &Path) -> KvCache {
    let runtime = Runtime::builder(HostStore::new(512 << 10).unwrap()).build();
    let builder = KvCache::builder(&runtime, BLOCK_BYTES as u64).policy(Lru::default);
    let builder = builder.folder(folder, (CAPACITY_BLOCKS * BLOCK_BYTES) as u64);
    builder.on_warning(|_| ()).build().unwrap()
}
