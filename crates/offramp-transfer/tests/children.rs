//! Starting other programs beside an engine.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use offramp_transfer::{DiskEngine, DiskStore, Engine, Extent, HostStore, IoMode, Job, Space};

const BYTES: u64 = 256 << 10;

/// Copies each of `sources` into `space`, and forks while that is going on.
fn copy_and_fork(engine: &DiskEngine, sources: Vec<Extent>, space: &Space) -> Vec<Extent> {
    let job = |source| Job::new(Arc::new(source), space.allocate(BYTES).unwrap()).unwrap();
    let (jobs, tickets): (Vec<_>, Vec<_>) = sources.into_iter().map(job).unzip();
    engine.submit(jobs);
    let mut child = Command::new("echo");
    // SAFETY: the hook does nothing. Having one makes this a real `fork`.
    unsafe { child.arg("alive").pre_exec(|| Ok(())) };
    assert_eq!(child.output().unwrap().stdout, b"alive\n");
    tickets.into_iter().map(|ticket| ticket.wait().into_result().unwrap()).collect()
}

#[test]
fn forking_during_transfers_harms_neither_side() {
    for mode in [IoMode::IoUring, IoMode::Threads, IoMode::Buffered] {
        let spill = DiskStore::spill(env!("CARGO_TARGET_TMPDIR"), 64 * BYTES, mode).unwrap();
        let engine = DiskEngine::new(&spill).unwrap();
        let host = Space::new(HostStore::new(64 * BYTES).unwrap().poisoning_with(0xA5));
        let filled = (0..64).map(|byte| {
            let mut extent = host.allocate(BYTES).unwrap();
            extent.bytes_mut().unwrap().fill(byte);
            extent
        });
        let stored = copy_and_fork(&engine, filled.collect(), &Space::new(spill));
        for (byte, copy) in (0..).zip(copy_and_fork(&engine, stored, &host)) {
            assert!(copy.bytes().unwrap() == vec![byte; BYTES as usize], "{mode:?}");
        }
    }
}
