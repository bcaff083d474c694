//! The tier that outlives the process.

mod common;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use common::*;
use offramp_kv::{Builder, ErrorKind, KvCache, Lru};
use tempfile::TempDir;

fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn builder(folder: &Path, block_bytes: u64, blocks: u64) -> Builder {
    KvCache::builder(&roomy_runtime(), block_bytes).folder(folder, blocks * block_bytes)
}

fn open(folder: &Path, blocks: u64) -> KvCache {
    with_warnings(builder(folder, BLOCK, blocks)).0
}

fn file(folder: &Path, block_bytes: u64, extension: &str) -> PathBuf {
    folder.join(format!("kv-v1-{block_bytes}-0.{extension}"))
}

#[test]
fn the_files_are_those_of_version_1() {
    let (folder, golden) = (scratch(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden"));
    serve(&builder(folder.path(), 40, 10).build().unwrap(), &keys(0..3));
    for extension in ["index", "blocks"] {
        let [written, wanted] =
            [folder.path(), &golden].map(|it| fs::read(file(it, 40, extension)).unwrap());
        assert_eq!(written, wanted, "{extension}");
    }
    assert_eq!(serve(&builder(folder.path(), 40, 10).build().unwrap(), &keys(0..5)), 3);
}

#[test]
fn blocks_of_any_size_survive_a_restart_side_by_side() {
    let folder = scratch();
    for hits in [0, 70] {
        for block_bytes in [1, 4095, 4096, 4097, 3 * 4096] {
            let cache = builder(folder.path(), block_bytes, 100).build().unwrap();
            assert_eq!((cache.lookup(&keys(0..70)), serve(&cache, &keys(0..70))), (hits, hits));
        }
    }
}

#[test]
fn a_restart_remembers_what_was_used_last() {
    let folder = scratch();
    let serve_once = |first: u32| {
        serve(
            &builder(folder.path(), BLOCK, 30).policy(Lru::default).build().unwrap(),
            &keys(first..first + 10),
        )
    };
    assert_eq!([0, 100, 200, 0, 300, 0, 200, 100].map(serve_once), [0, 0, 0, 10, 0, 10, 10, 0]);
    assert_eq!(fs::metadata(file(folder.path(), BLOCK, "blocks")).unwrap().len(), 30 * BLOCK);
    let (smaller, warnings) = with_warnings(builder(folder.path(), BLOCK, 12));
    assert!(smaller.stats().folder_blocks >= 10);
    assert!(warnings.lock().unwrap()[0].ends_with("from 30 blocks to its new capacity of 12"));
    assert_eq!(fs::metadata(file(folder.path(), BLOCK, "blocks")).unwrap().len(), 12 * BLOCK);
}

#[test]
fn a_damaged_block_is_a_miss_with_one_warning_and_is_then_repaired() {
    let (folder, keys) = (scratch(), keys(0..30));
    serve(&open(folder.path(), 50), &keys);
    let path = file(folder.path(), BLOCK, "blocks");
    let mut bytes = fs::read(&path).unwrap();
    bytes[17 * BLOCK as usize + 5] ^= 1;
    bytes[19 * BLOCK as usize] ^= 1;
    fs::write(&path, bytes).unwrap();
    let (cache, warnings) = with_warnings(builder(folder.path(), BLOCK, 50));
    assert_eq!(serve(&cache, &keys), 17);
    drop(cache);
    assert_eq!((serve(&open(folder.path(), 50), &keys), warnings.lock().unwrap().len()), (30, 1));
}

#[test]
fn no_damage_to_either_file_serves_wrong_bytes_or_lasts() {
    let mut rng = fastrand::Rng::with_seed(0);
    let prompts = [keys(0..8), keys([0, 1, 2, 9, 9, 9]), keys(50..54)];
    let folder = scratch();
    let serve_all = || {
        let cache = open(folder.path(), 20);
        prompts.iter().map(|keys| serve(&cache, keys)).sum::<usize>()
    };
    serve_all();
    for round in 0..60 {
        let path = file(folder.path(), BLOCK, ["index", "blocks"][round % 2]);
        let mut bytes = fs::read(&path).unwrap();
        let at = rng.usize(..bytes.len());
        match round % 3 {
            0 => bytes.truncate(at),
            1 => bytes[at] ^= 1 << rng.u8(..8),
            _ => bytes[at..].rotate_left(1),
        }
        fs::write(&path, bytes).unwrap();
        serve_all();
        assert_eq!(serve_all(), 18, "round {round}");
    }
}

#[test]
fn one_run_repairs_all_that_it_inserts() {
    let (folder, keys) = (scratch(), keys(0..200));
    let empty = |extension| fs::write(file(folder.path(), BLOCK, extension), "").unwrap();
    serve(&open(folder.path(), 200), &keys);
    for extensions in [&["blocks"][..], &["index"], &["blocks", "index"]] {
        extensions.iter().copied().for_each(empty);
        assert_eq!([(); 2].map(|()| serve(&open(folder.path(), 200), &keys)), [0, 200]);
    }
    // Without a restore, and under a cache that is open.
    let cache = open(folder.path(), 200);
    empty("blocks");
    insert(&mut cache.open(&keys[..]), &keys);
    cache.flush();
    assert_eq!(serve(&cache, &keys), 200);
}

#[test]
fn a_record_that_lost_its_parent_does_not_hide_its_repaired_block() {
    let (folder, prompts) = (scratch(), [keys(0..8), keys(50..58)]);
    prompts.iter().for_each(|keys| _ = serve(&open(folder.path(), 20), keys));
    let mut index = fs::read(file(folder.path(), BLOCK, "index")).unwrap();
    [0, 8].iter().for_each(|slot| index[24 + 88 * slot] ^= 1);
    fs::write(file(folder.path(), BLOCK, "index"), index).unwrap();
    fs::write(file(folder.path(), BLOCK, "blocks"), "").unwrap();
    assert_eq!([(); 2].map(|()| serve(&open(folder.path(), 20), &prompts[1])), [0, 8]);
}

/// How many files the folder has, and the bytes of their blocks.
fn usage(folder: &Path) -> (usize, u64) {
    let paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    let blocks = paths.iter().filter(|path| path.extension().unwrap() == "blocks");
    (paths.len(), blocks.map(|path| fs::metadata(path).unwrap().len()).sum())
}

#[test]
fn caches_that_are_open_together_have_their_own_files_until_they_close() {
    for block_bytes in [40, BLOCK, (1 << 20) + BLOCK] {
        let (folder, prompts) = (scratch(), [keys(0..2), keys([0, 7, 7, 7]), keys(50..53)]);
        let open = || {
            let runtime = offramp_sched::Runtime::builder(host(8 * 257)).build();
            let builder = KvCache::builder(&runtime, block_bytes);
            builder.folder(folder.path(), 10 * block_bytes).build().unwrap()
        };
        let [first, second, third] = prompts.each_ref().map(|keys| {
            let cache = open();
            assert_eq!(serve(&cache, keys), 0);
            cache
        });
        drop((first, third));
        assert_eq!(usage(folder.path()).0, 4);
        second.flush();
        assert_eq!(serve(&second, &prompts[1]), 4);
        drop(second);
        assert_eq!(usage(folder.path()), (2, 8 * block_bytes));
        let cache = open();
        assert_eq!(prompts.each_ref().map(|keys| serve(&cache, keys)), [2, 4, 3]);
    }
}

#[test]
fn pairs_that_were_left_behind_keep_their_latest_prompts_within_the_capacity() {
    let (folder, prompt) = (scratch(), |number: u32| keys(10 * number..10 * number + 5));
    for pair in [1, 2, 7] {
        let other = scratch();
        (0..3).for_each(|age| _ = serve(&open(other.path(), 15), &prompt(3 * pair + age)));
        for extension in ["index", "blocks"] {
            let name = format!("kv-v1-{BLOCK}-{pair}.{extension}");
            fs::rename(file(other.path(), BLOCK, extension), folder.path().join(name)).unwrap();
        }
    }
    fs::write(folder.path().join("kv-v1-4096-9.blocks"), [1; 4096]).unwrap();
    let strangers = ["kv-v1-40960-1.index", "kv-v2-4096-1.index", "kv-v1-4096-01.index"];
    strangers.iter().for_each(|name| fs::write(folder.path().join(name), "kept").unwrap());
    let (cache, warnings) = with_warnings(builder(folder.path(), BLOCK, 15));
    assert_eq!(usage(folder.path()), (2 + strangers.len(), 15 * BLOCK));
    assert_eq!([5, 8, 23].map(|number| serve(&cache, &prompt(number))), [5; 3]);
    assert!(strangers.iter().all(|name| fs::read(folder.path().join(name)).unwrap() == b"kept"));
    assert!(warnings.lock().unwrap().is_empty());
}

#[test]
fn a_cut_keeps_the_latest_prompts_and_is_never_made_by_a_cache_that_closes() {
    let (folder, prompts) = (scratch(), [keys(0..4), keys(10..14), keys(20..24)]);
    let (large, small) = (open(folder.path(), 12), open(folder.path(), 2));
    prompts.iter().for_each(|keys| _ = serve(&large, keys));
    drop(large);
    drop(small);
    let large = open(folder.path(), 12);
    assert_eq!(prompts.each_ref().map(|keys| serve(&large, keys)), [4; 3]);
    drop(large);
    let (cut, _warnings) = with_warnings(builder(folder.path(), BLOCK, 4));
    assert_eq!((usage(folder.path()), serve(&cut, &prompts[2])), ((2, 4 * BLOCK), 4));
}

#[test]
fn caches_that_come_and_go_at_once_lose_no_block_that_fits() {
    let (folder, prompt) = (scratch(), |number: u32| keys(10 * number..10 * number + 3));
    std::thread::scope(|scope| {
        for thread in 0..4u32 {
            let folder = folder.path();
            let run = move |round: u32| _ = serve(&open(folder, 120), &prompt(10 * thread + round));
            scope.spawn(move || (0..10).for_each(run));
        }
    });
    let cache = open(folder.path(), 120);
    assert_eq!(usage(folder.path()), (2, 120 * BLOCK));
    assert!((0..40).all(|number| serve(&cache, &prompt(number)) == 3));
}

#[test]
fn an_unusable_folder_is_named() {
    let not_a_folder = tempfile::NamedTempFile::new().unwrap();
    let error = builder(not_a_folder.path(), BLOCK, 10).build().unwrap_err();
    assert!(error.to_string().contains(not_a_folder.path().to_str().unwrap()), "{error}");
    assert_eq!(
        builder(scratch().path(), BLOCK, 0).build().unwrap_err().kind(),
        ErrorKind::InvalidRequest
    );
}

#[test]
fn a_process_that_is_killed_while_writing_leaves_a_usable_folder() {
    const FOLDER: &str = "OFFRAMP_TEST_FOLDER";
    let prompt = |number: u32| keys(100 * number..100 * number + 10);
    if let Some(folder) = env::var_os(FOLDER) {
        let cache = open(folder.as_ref(), 60);
        let _pinned = cache.open(prompt(0));
        for number in 0..100_000 {
            serve(&cache, &prompt(number % 20));
            println!("served");
        }
        return;
    }
    let folder = scratch();
    for requests in [25, 33, 47] {
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["a_process_that_is_killed", "--nocapture"])
            .env(FOLDER, folder.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        assert!(lines.by_ref().filter(|line| line.ends_with("served")).nth(requests).is_some());
        child.kill().unwrap();
        child.wait().unwrap();
        let cache = open(folder.path(), 60);
        let hits: Vec<_> =
            (0..20).map(|it| restore(&mut cache.open(prompt(it)), &prompt(it))).collect();
        assert!(hits[0] == 10 && hits.iter().sum::<usize>() >= 30, "{hits:?}");
    }
}
