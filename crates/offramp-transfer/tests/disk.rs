//! What is particular to files: merging, refusals, full disks and crashes.

use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{env, fs, thread};

use offramp_transfer::testing::check_store;
use offramp_transfer::{
    ALIGNMENT, DiskEngine, DiskStore, Engine, Error, ErrorKind, Extent, HostStore, IoMode, Job,
    Space, aligned_window,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

const MODES: [IoMode; 3] = [IoMode::IoUring, IoMode::Threads, IoMode::Buffered];
const FOLDER: &str = env!("CARGO_TARGET_TMPDIR");

struct Disk {
    engine: DiskEngine,
    space: Space,
    host: Space,
}

impl Disk {
    fn new(store: DiskStore) -> Self {
        let host = Space::new(HostStore::new(32 << 20).unwrap());
        Self { engine: DiskEngine::new(&store).unwrap(), space: Space::new(store), host }
    }

    fn read(&self, windows: &[Range<u64>]) -> Vec<Result<Extent, Error>> {
        let mut free = 0;
        let jobs = windows.iter().map(|window| {
            let source = self.space.claim(window.clone()).unwrap();
            let target = self.host.claim(free..free + source.len_bytes()).unwrap();
            free += source.len_bytes();
            Job::new(Arc::new(source), target).unwrap()
        });
        let (jobs, tickets): (Vec<_>, Vec<_>) = jobs.unzip();
        self.engine.submit(jobs);
        tickets.into_iter().map(|ticket| ticket.wait().into_result()).collect()
    }

    /// Fills the first four pages with `byte`.
    fn write(&self, byte: u8) -> Result<(), Error> {
        let mut source = self.host.allocate(4 * ALIGNMENT).unwrap();
        source.bytes_mut().unwrap().fill(byte);
        let (job, ticket) =
            Job::new(Arc::new(source), self.space.claim(0..4 * ALIGNMENT).unwrap())?;
        self.engine.submit(vec![job]);
        ticket.wait().into_result().map(drop)
    }

    fn read_start(&self) -> Result<Vec<u8>, Error> {
        let window = 0..4 * ALIGNMENT;
        Ok(self.read(&[window]).remove(0)?.bytes().unwrap().to_vec())
    }
}

fn random_file(bytes: usize) -> (tempfile::NamedTempFile, Vec<u8>) {
    let mut contents = vec![0; bytes];
    fastrand::Rng::with_seed(1).fill(&mut contents);
    let file = tempfile::NamedTempFile::new_in(FOLDER).unwrap();
    fs::write(&file, &contents).unwrap();
    (file, contents)
}

#[test]
fn adjacent_unaligned_tensors_share_a_handful_of_requests() {
    let (file, contents) = random_file(4096 * 1000);
    let tensors: Vec<_> = (0..4096).map(|index| index * 1000..(index + 1) * 1000).collect();
    let windows: Vec<_> = tensors.iter().cloned().map(aligned_window).collect();
    for mode in MODES {
        let disk = Disk::new(DiskStore::read_only(&[file.path()], mode).unwrap());
        for (window, copy) in windows.iter().zip(disk.read(&windows)) {
            assert!(
                copy.unwrap().bytes().unwrap()
                    == &contents[window.start as usize..window.end as usize]
            );
        }
        assert!(disk.engine.requests() <= 8, "{} requests", disk.engine.requests());
    }
}

#[test]
fn a_file_that_shrinks_fails_the_read_by_name() {
    for (mode, bytes) in MODES.into_iter().flat_map(|mode| [(mode, 4096), (mode, 5000)]) {
        let (file, _) = random_file(1 << 16);
        let disk = Disk::new(DiskStore::read_only(&[file.path()], mode).unwrap());
        file.as_file().set_len(bytes).unwrap();
        let error = disk.read_start().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
        let message = error.to_string();
        assert!(message.contains(file.path().to_str().unwrap()) && message.contains("truncated"));
    }
}

#[test]
fn a_short_write_on_a_full_disk_fails_and_a_retry_works() {
    for mode in MODES {
        let free = Arc::new(AtomicU64::new(ALIGNMENT));
        let left = free.clone();
        let store = DiskStore::spill(FOLDER, 1 << 20, mode).unwrap().intercepting(move |wanted| {
            let granted = wanted.min(left.load(SeqCst));
            left.fetch_sub(granted, SeqCst);
            if granted == 0 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(granted) }
        });
        let disk = Disk::new(store);
        assert_eq!(disk.write(1).unwrap_err().kind(), ErrorKind::NoSpace);
        free.store(u64::MAX, SeqCst);
        disk.write(2).unwrap();
        assert_eq!(disk.read_start().unwrap(), [2; 4 * 4096]);
    }
}

/// Opens a spill store on a thread whose kernel refuses `call`, as a container's would.
fn spill_without(call: i64, errno: i32) -> (DiskStore, DiskEngine) {
    let open = move || {
        let (allow, refuse) = (SeccompAction::Allow, SeccompAction::Errno(errno as u32));
        let architecture = env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new([(call, Vec::new())].into(), allow, refuse, architecture);
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        let store = DiskStore::spill(FOLDER, 4 << 20, IoMode::IoUring).unwrap();
        let engine = DiskEngine::new(&store).unwrap();
        (store, engine)
    };
    thread::spawn(open).join().unwrap()
}

#[test]
fn refusals_fall_back_and_are_reported() {
    for (call, errno, mode, reason) in [
        (libc::SYS_io_uring_setup, libc::EPERM, IoMode::Threads, "io_uring refused"),
        (libc::SYS_io_uring_enter, libc::ENOSYS, IoMode::Threads, "io_uring refused"),
        (libc::SYS_fcntl, libc::EINVAL, IoMode::Buffered, "O_DIRECT refused"),
    ] {
        let (store, engine) = spill_without(call, errno);
        assert_eq!(engine.io_mode(), mode);
        assert!(engine.mode().contains(reason), "{}", engine.mode());
        check_store(store, engine);
    }
}

#[test]
fn tmpfs_is_not_reported_as_direct() {
    let store = DiskStore::spill("/dev/shm", 4 << 20, IoMode::IoUring).unwrap();
    let engine = DiskEngine::new(&store).unwrap();
    assert!(engine.mode().starts_with("buffered") && engine.mode().contains("tmpfs"));
    check_store(store, engine);
}

/// Runs itself as the child, since the limit is the whole process's.
#[test]
fn a_write_past_the_file_size_limit_is_no_space() {
    const IS_CHILD: &str = "OFFRAMP_TEST_FILE_SIZE_LIMIT";
    if env::var_os(IS_CHILD).is_none() {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", "a_write_past_the_file_size_limit_is_no_space"]).env(IS_CHILD, "1");
        let output = child.output().unwrap();
        return assert!(output.status.success(), "{output:?}");
    }
    let maximum = getrlimit(Resource::Fsize).maximum;
    let limit = |bytes| setrlimit(Resource::Fsize, Rlimit { current: Some(bytes), maximum });
    for mode in MODES {
        let disk = Disk::new(DiskStore::spill(FOLDER, 1 << 20, mode).unwrap());
        for bytes in [0, ALIGNMENT, 4 * ALIGNMENT - 1] {
            limit(bytes).unwrap();
            assert_eq!(disk.write(1).unwrap_err().kind(), ErrorKind::NoSpace);
        }
        limit(4 * ALIGNMENT).unwrap();
        disk.write(2).unwrap();
    }
}

/// Runs itself as the child, which spills and then waits to be killed.
#[test]
fn spill_files_are_private_and_vanish_after_sigkill() {
    const CHILD_FOLDER: &str = "OFFRAMP_TEST_SPILL_FOLDER";
    let spill = |folder: &std::path::Path, byte| {
        let disk = Disk::new(DiskStore::spill(folder, 1 << 20, IoMode::default()).unwrap());
        disk.write(byte).unwrap();
        disk
    };
    if let Some(folder) = env::var_os(CHILD_FOLDER) {
        let _disk = spill(folder.as_ref(), 3);
        println!("\nspilled");
        io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let folder = tempfile::tempdir_in(FOLDER).unwrap();
    let (first, second) = (spill(folder.path(), 1), spill(folder.path(), 2));
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["--exact", "spill_files_are_private_and_vanish_after_sigkill", "--nocapture"])
        .env(CHILD_FOLDER, folder.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "spilled"));
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    assert_eq!(first.read_start().unwrap(), [1; 4 * 4096]);
    assert_eq!(second.read_start().unwrap(), [2; 4 * 4096]);
}
