//! Bytes that a lease must never show: another tensor's, and those of a source that has changed.

use std::fs;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use offramp_sched::{Bytes, ErrorKind, Lease, Runtime, TensorId};
use offramp_transfer::{ALIGNMENT, DiskEngine, DiskStore, HostEngine, HostStore, IoMode};
use tempfile::NamedTempFile;

const LEN: usize = 5000;

/// Room for one tensor, which another has just filled with sevens.
fn after_a_secret() -> (Runtime, TensorId) {
    let runtime = Runtime::builder(HostStore::new(2 * ALIGNMENT).unwrap())
        .tier(HostStore::new(1 << 16).unwrap(), HostEngine::new().unwrap())
        .build();
    let secret = runtime.create("secret", 2 * ALIGNMENT).unwrap();
    runtime.acquire([secret.overwrite()]).unwrap().bytes_mut(0).fill(7);
    let next = runtime.create("next", LEN as u64).unwrap();
    (runtime, next)
}

#[test]
fn an_overwrite_starts_with_zeros_however_it_is_used() {
    let ways: [fn(Lease); 5] = [
        |lease| drop(lease),
        |lease| assert!(lease.bytes(0) == [0; LEN]),
        |mut lease| assert_eq!(lease.bytes(0).as_ptr(), lease.bytes_mut(0).as_ptr()),
        |mut lease| assert!(lease.bytes_mut(0) == [0; LEN]),
        |mut lease| {
            assert!(matches!(lease.iter_mut().next(), Some(Bytes::Exclusive(it)) if it == [0; LEN]))
        },
    ];
    for (way, keeps) in ways.into_iter().flat_map(|way| [(way, false), (way, true)]) {
        let (runtime, next) = after_a_secret();
        let used = if keeps { next.overwrite().over_own_bytes() } else { next.overwrite() };
        way(runtime.acquire([used]).unwrap());
        assert!(runtime.acquire([next.read()]).unwrap().bytes(0) == [0; LEN]);
    }
}

#[test]
fn a_writer_of_everything_can_skip_the_zeroing() {
    let (runtime, next) = after_a_secret();
    runtime.acquire([next.overwrite()]).unwrap().write(0, &[3; LEN]);
    assert!(runtime.acquire([next.overwrite().over_own_bytes()]).unwrap().bytes(0) == [3; LEN]);
    assert!(runtime.acquire([next.overwrite()]).unwrap().bytes(0) == [0; LEN]);
}

fn attach(runtime: &Runtime, file: &NamedTempFile) -> Vec<TensorId> {
    let store = DiskStore::read_only(&[file], IoMode::default()).unwrap();
    let engine = DiskEngine::new(&store).unwrap();
    let source = runtime.attach(store, engine).unwrap();
    let pages = (0..16).map(|page| page * ALIGNMENT..(page + 1) * ALIGNMENT);
    pages.map(|range| runtime.register("page", source, range).unwrap()).collect()
}

#[test]
fn a_source_that_changes_fails_its_own_leases_at_any_budget() {
    for (pages, is_mirrored, in_passes) in
        [(4, false, false), (4, false, true), (4, true, true), (64, false, true)]
    {
        let file = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::write(&file, [1; 16 * ALIGNMENT as usize]).unwrap();
        let mut builder = Runtime::builder(HostStore::new(pages * ALIGNMENT).unwrap());
        if is_mirrored {
            let mirror = HostStore::new(1 << 20).unwrap();
            builder = builder.mirror_tier(mirror, HostEngine::new().unwrap());
        }
        let runtime = builder.build();
        let run = |tensors: &[TensorId], byte: u8| {
            let _pass = in_passes.then(|| runtime.pass());
            tensors.iter().try_for_each(|tensor| {
                runtime.acquire([tensor.read()]).map(|lease| assert_eq!(lease.bytes(0)[0], byte))
            })
        };
        let old = attach(&runtime, &file);
        runtime.set_trace(old.iter().map(|tensor| (Duration::ZERO, [tensor.read()]))).unwrap();
        (0..3).for_each(|_| run(&old, 1).unwrap());

        file.as_file().write_all_at(&[2; 16 * ALIGNMENT as usize], 0).unwrap();
        for error in [(); 2].map(|()| run(&old, 1).unwrap_err()) {
            assert_eq!(error.kind(), ErrorKind::InvalidData);
            assert!(error.to_string().contains(file.path().to_str().unwrap()), "{error}");
        }
        run(&attach(&runtime, &file), 2).unwrap();
    }
}
