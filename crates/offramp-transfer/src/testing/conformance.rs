use std::iter::zip;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::{
    ALIGNMENT, Engine, ErrorKind, Extent, HostStore, Job, Space, Store, StoreKind, Ticket,
};

const HOST_BYTES: u64 = 8 << 20;
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Panics unless `engine` copies between host memory and `space` as every back end must.
///
/// The space must be empty and hold at least 4 MiB.
pub fn check_store(space: impl Into<Space>, engine: impl Engine) {
    let space = &space.into();
    let bench = Bench::new(space, &engine);
    for bytes in [1, 4095, 4096, 4097, (1 << 20) + 1] {
        bench.round_trip(&[bytes], bytes);
    }
    bench.round_trip(&[ALIGNMENT; 600], 1);
    thread::scope(|scope| {
        for seed in 0..4 {
            let bench = &bench;
            let mut rng = Rng::with_seed(seed);
            let sizes: Vec<_> = (0..12).map(|_| rng.u64(1..40_000)).collect();
            scope.spawn(move || bench.round_trip(&sizes, seed));
        }
    });
    bench.overwriting_spares_the_neighbours();
    if engine.copies_parts() {
        [[2, 0], [0, 255], [4097, 30]].into_iter().for_each(|skipped| bench.copy_parts(skipped));
    }
    let (stored, wanted) = bench.store(&[64 << 10], 2).remove(0);
    check_reads(bench.host, stored, &wanted, engine);
    wait_until_empty(space);
}

/// Panics unless `engine` reads `space` as every back end must.
///
/// The store must be read-only and start with `contents`, at least 64 KiB of them.
pub fn check_read_only_store(space: impl Into<Space>, engine: impl Engine, contents: &[u8]) {
    let space = &space.into();
    let bench = Bench::new(space, &engine);
    let (pages, mut rng) = (contents.len() as u64 / ALIGNMENT, Rng::with_seed(0));
    let windows: Vec<_> = (0..200)
        .map(|_| {
            let first = rng.u64(..pages);
            let range = first * ALIGNMENT..pages.min(first + rng.u64(1..5)) * ALIGNMENT;
            let wanted = contents[range.start as usize..range.end as usize].to_vec();
            (Arc::new(space.claim(range).expect("a read-only range")), wanted)
        })
        .collect();
    bench.expect(&windows);

    let page = |space: &Space| space.claim(0..ALIGNMENT).expect("the first page");
    let refusal =
        Job::new(Arc::new(page(&bench.host)), page(space)).expect_err("a read-only target");
    assert_eq!(refusal.kind(), ErrorKind::InvalidRequest);
    let start = Arc::new(space.claim(0..64 << 10).expect("the first 64 KiB"));
    check_reads(bench.host, start, &contents[..64 << 10], engine);
}

/// The rules that need only one stored extent.
fn check_reads(host: Space, stored: Arc<Extent>, wanted: &[u8], engine: impl Engine) {
    assert!(!engine.mode().is_empty(), "an engine reports its mode");
    let read = |into: &Space| {
        Job::new(stored.clone(), allocate(into, stored.len_bytes())).expect("a read")
    };

    let (job, ticket) = read(&Space::new(Foreign));
    engine.submit(vec![job]);
    let (status, target) = ticket.wait_for(PATIENCE).expect("a refused job ends").into_parts();
    assert_eq!(
        status.map_err(|error| error.kind()),
        Err(ErrorKind::InvalidRequest),
        "a foreign store"
    );
    assert!(target.is_some(), "a refused job returns its target");

    engine.submit((0..16).map(|_| read(&host).0).collect());
    wait_until_empty(&host);

    let (jobs, tickets): (Vec<_>, Vec<_>) = (0..16).map(|_| read(&host)).unzip();
    engine.submit(jobs);
    drop(engine);
    for ticket in tickets {
        assert!(filled(ticket).bytes() == Some(wanted), "a dropped engine finishes its jobs");
    }
}

type Stored = (Arc<Extent>, Vec<u8>);

struct Bench<'a> {
    host: Space,
    space: &'a Space,
    engine: &'a dyn Engine,
}

impl<'a> Bench<'a> {
    fn new(space: &'a Space, engine: &'a dyn Engine) -> Self {
        let host = HostStore::new(HOST_BYTES).expect("host memory").poisoning_with(0xA5);
        Self { host: Space::new(host), space, engine }
    }

    fn round_trip(&self, sizes: &[u64], seed: u64) {
        self.expect(&self.store(sizes, seed));
    }

    fn overwriting_spares_the_neighbours(&self) {
        let mut stored = self.store(&[ALIGNMENT; 3], 3);
        let middle = Arc::into_inner(stored.remove(1).0).expect("an ended job holds no source");
        stored.extend(self.write(vec![middle], 4));
        self.expect(&stored);
    }

    /// Into the store and out of it, with the bytes around the part left as they were.
    fn copy_parts(&self, [from, to]: [usize; 2]) {
        let bytes = 300 << 10;
        let (len, mut rng) = (bytes - from.max(to), Rng::with_seed(5));
        let mut in_host = || {
            let mut extent = allocate(&self.host, bytes as u64);
            rng.fill(extent.bytes_mut().expect("host bytes"));
            let contents = extent.bytes().expect("host bytes").to_vec();
            (extent, contents)
        };
        let copy = |(source, read): Stored, (target, mut wanted): (Extent, Vec<u8>)| {
            wanted[to..][..len].copy_from_slice(&read[from..][..len]);
            let (job, ticket) = Job::new(source, target).expect("a job");
            self.engine.submit(vec![job.skipping(from as u64, to as u64)]);
            (filled(ticket), wanted)
        };
        let ((target, old), (source, new)) = (self.store(&[bytes as u64], 6).remove(0), in_host());
        let target = Arc::into_inner(target).expect("an ended job holds no source");
        let (stored, wanted) = copy((source.into(), new), (target, old));
        let stored = [(Arc::new(stored), wanted)];
        self.expect(&stored);
        let (back, wanted) = copy(stored[0].clone(), in_host());
        assert!(back.bytes() == Some(&wanted), "wrong bytes from a part of the store");
    }

    fn store(&self, sizes: &[u64], seed: u64) -> Vec<Stored> {
        self.write(sizes.iter().map(|&bytes| allocate(self.space, bytes)).collect(), seed)
    }

    fn write(&self, targets: Vec<Extent>, seed: u64) -> Vec<Stored> {
        let mut rng = Rng::with_seed(seed);
        let (mut pairs, mut contents) = (Vec::new(), Vec::new());
        for target in targets {
            let mut source = allocate(&self.host, target.len_bytes());
            let bytes = source.bytes_mut().expect("host bytes");
            rng.fill(bytes);
            contents.push(bytes.to_vec());
            pairs.push((Arc::new(source), target));
        }
        zip(self.copy(pairs).into_iter().map(Arc::new), contents).collect()
    }

    /// Reads last to first, so that neighbours in the store are not neighbours in memory.
    fn expect(&self, stored: &[Stored]) {
        let into_host =
            |(source, _): &Stored| (source.clone(), allocate(&self.host, source.len_bytes()));
        let copies = self.copy(stored.iter().rev().map(into_host).collect());
        for (copy, (source, wanted)) in zip(copies, stored.iter().rev()) {
            assert!(copy.bytes() == Some(wanted), "wrong bytes from offset {}", source.offset());
        }
    }

    fn copy(&self, pairs: Vec<(Arc<Extent>, Extent)>) -> Vec<Extent> {
        let jobs =
            pairs.into_iter().map(|(source, target)| Job::new(source, target).expect("a job"));
        let (jobs, tickets): (Vec<_>, Vec<_>) = jobs.unzip();
        self.engine.submit(jobs);
        tickets.into_iter().map(filled).collect()
    }
}

fn allocate(space: &Space, bytes: u64) -> Extent {
    space.allocate(bytes).expect("room for the test")
}

fn filled(ticket: Ticket) -> Extent {
    ticket.wait_for(PATIENCE).expect("every job ends").into_result().expect("a successful copy")
}

fn wait_until_empty(space: &Space) {
    let start = Instant::now();
    while space.used_bytes() > 0 {
        assert!(start.elapsed() < PATIENCE, "extents return once their jobs end");
        thread::sleep(Duration::from_millis(1));
    }
}

/// A store that no engine knows.
#[derive(Debug)]
struct Foreign;

impl Store for Foreign {
    fn name(&self) -> &str {
        "foreign"
    }

    fn kind(&self) -> StoreKind {
        StoreKind::Remote
    }

    fn capacity_bytes(&self) -> u64 {
        HOST_BYTES
    }
}
