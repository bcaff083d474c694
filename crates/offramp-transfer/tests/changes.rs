//! A source whose file changes, or only seems to.

use std::fs::{self, File, FileTimes, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::MmapMut;
use offramp_transfer::{
    Checkpoint, DiskEngine, Engine, Error, ErrorKind, HostStore, IoMode, Job, SourceFile, Space,
};
use tempfile::TempDir;

const MODES: [IoMode; 3] = [IoMode::IoUring, IoMode::Threads, IoMode::Buffered];
const BYTES: usize = 8192;

type Action = (&'static str, fn(&Path));

fn contents(byte: u8) -> Vec<u8> {
    let header = r#"{"a": {"dtype": "U8", "shape": [8000], "data_offsets": [0, 8000]}}"#;
    [&184u64.to_le_bytes(), format!("{header:184}").as_bytes(), &[byte; 8000]].concat()
}

fn weights() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = folder.path().join("weights");
    fs::write(&path, contents(1)).unwrap();
    fs::write(path.with_extension("new"), contents(2)).unwrap();
    (folder, path)
}

/// Reads the whole store, as often as it is called.
fn reader(checkpoint: Checkpoint) -> impl Fn() -> Result<Vec<u8>, Error> {
    let store = checkpoint.into_store();
    let (engine, disk) = (DiskEngine::new(&store).unwrap(), Space::new(store));
    let host = Space::new(HostStore::new(1 << 16).unwrap());
    move || {
        let (job, ticket) =
            Job::new(Arc::new(disk.claim(0..BYTES as u64)?), host.allocate(BYTES as u64)?)?;
        engine.submit(vec![job]);
        Ok(ticket.wait().into_result()?.bytes().unwrap().to_vec())
    }
}

fn writer(path: &Path) -> File {
    File::options().read(true).write(true).open(path).unwrap()
}

fn overwrite(path: &Path) {
    writer(path).write_all_at(&[2], 5000).unwrap();
}

fn write_through_a_mapping(path: &Path) {
    // SAFETY: nothing else changes the file while it is mapped.
    let mut mapping = unsafe { MmapMut::map_mut(&writer(path)) }.unwrap();
    mapping[5000] = 2;
}

fn keeping_times(path: &Path, write: impl FnOnce(&Path)) {
    let before = path.metadata().unwrap();
    write(path);
    let times = FileTimes::new().set_accessed(before.accessed().unwrap());
    File::open(path).unwrap().set_times(times.set_modified(before.modified().unwrap())).unwrap();
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

const WRITES: [Action; 9] = [
    ("in place", overwrite),
    ("truncation", |path| writer(path).set_len(5000).unwrap()),
    ("growth", |path| writer(path).set_len(9000).unwrap()),
    ("cp", |path| _ = fs::copy(path.with_extension("new"), path).unwrap()),
    ("mmap", write_through_a_mapping),
    ("touch -r", |path| keeping_times(path, overwrite)),
    ("mmap and touch -r", |path| keeping_times(path, write_through_a_mapping)),
    ("mmap, touch -r and chmod", |path| {
        keeping_times(path, write_through_a_mapping);
        chmod(path, 0o400);
    }),
    ("touch -r and chmod", |path| {
        keeping_times(path, overwrite);
        chmod(path, 0o400);
    }),
];

const HARMLESS: [Action; 8] = [
    ("chmod", |path| chmod(path, 0o400)),
    ("chmod to the same", |path| chmod(path, path.metadata().unwrap().permissions().mode())),
    ("the same times", |path| keeping_times(path, |_| {})),
    ("link", |path| fs::hard_link(path, path.with_extension("link")).unwrap()),
    ("rename", |path| fs::rename(path, path.with_extension("moved")).unwrap()),
    ("rename over it", |path| fs::rename(path.with_extension("new"), path).unwrap()),
    ("unlink", |path| fs::remove_file(path).unwrap()),
    ("the end of a temporary file", |path| {
        let _open = writer(path);
        fs::remove_file(path).unwrap();
    }),
];

#[track_caller]
fn assert_changed<T>(outcome: Result<T, Error>, path: &Path, how: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("{how} was missed"));
    assert_eq!(error.kind(), ErrorKind::InvalidData, "{how}: {error}");
    assert!(error.to_string().contains(&format!("{} changed", path.display())), "{how}: {error}");
}

#[test]
fn every_read_after_a_write_fails_by_name() {
    for (mode, (how, write)) in MODES.into_iter().flat_map(|mode| WRITES.map(|it| (mode, it))) {
        let (_folder, path) = weights();
        let checkpoint = Checkpoint::open(&path, IoMode::default()).unwrap();
        let read = reader(checkpoint.reopen(mode).unwrap());
        assert!(read().unwrap() == contents(1));
        write(&path);
        assert_changed(read(), &path, how);
        assert_changed(read(), &path, how);
        assert_changed(checkpoint.reopen(mode), &path, how);
    }
}

#[test]
fn a_write_between_the_header_and_the_first_read_is_found() {
    let (_folder, path) = weights();
    let checkpoint = Checkpoint::open(&path, IoMode::default()).unwrap();
    keeping_times(&path, overwrite);
    assert_changed(reader(checkpoint)(), &path, "an early write");
    assert_eq!(reader(Checkpoint::open(&path, IoMode::default()).unwrap())().unwrap()[5000], 2);
}

#[test]
fn a_write_while_a_read_is_under_way_fails_that_read() {
    for mode in MODES {
        let (_folder, path) = weights();
        let target = path.clone();
        let checkpoint = Checkpoint::open(&path, mode).unwrap().intercepting(move |bytes| {
            overwrite(&target);
            Ok(bytes)
        });
        assert_changed(reader(checkpoint)(), &path, "a late write");
    }
}

#[test]
fn a_write_through_a_mapping_on_tmpfs_is_found() {
    let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    fs::write(&file, contents(1)).unwrap();
    let read = reader(Checkpoint::open(&file, IoMode::default()).unwrap());
    chmod(file.path(), 0o644);
    assert!(read().unwrap() == contents(1));
    // SAFETY: nothing else changes the file while it is mapped.
    let mut mapping = unsafe { MmapMut::map_mut(&writer(file.path())) }.unwrap();
    // Reading the page first maps it writable, so the kernel never sees the write.
    mapping[5000] = std::hint::black_box(mapping[5000]) + 1;
    drop(mapping);
    assert_changed(read(), file.path(), "a silent write");
}

#[test]
fn a_new_change_time_alone_ends_nothing() {
    for (how, act) in HARMLESS {
        let (_folder, path) = weights();
        let checkpoint = Checkpoint::open(&path, IoMode::default()).unwrap();
        let read = reader(checkpoint.reopen(IoMode::default()).unwrap());
        act(&path);
        assert!(read().expect(how) == contents(1));
        for mode in MODES {
            assert!(reader(checkpoint.reopen(mode).expect(how))().expect(how) == contents(1));
        }
    }
}

#[test]
fn closing_one_opening_of_a_file_leaves_the_other_watching() {
    let (_folder, path) = weights();
    let [one, other] = [(); 2].map(|()| SourceFile::open(&path, IoMode::default()).unwrap());
    drop(one);
    keeping_times(&path, overwrite);
    chmod(&path, 0o400);
    assert_changed(other.check(), &path, "a write");
}

#[test]
fn any_range_of_a_source_can_be_read() {
    let ((_folder, path), rng) = (weights(), &mut fastrand::Rng::with_seed(0));
    let whole = Vec::from_iter((0..10_001).map(|_| rng.u8(..)));
    fs::write(&path, &whole).unwrap();
    for file in MODES.map(|mode| SourceFile::open(&path, mode).unwrap()) {
        for _ in 0..30 {
            let start = rng.usize(..whole.len());
            let mut bytes = vec![0; rng.usize(..=whole.len() - start)];
            file.read_exact_at(&mut bytes, start as u64).unwrap();
            assert!(whole[start..].starts_with(&bytes));
        }
        assert!(file.read_exact_at(&mut [0; 2], 10_000).is_err());
    }
}
