//! Hardware outlives handles.

use std::sync::Arc;
use std::time::Duration;

use offramp_transfer::testing::FaultyEngine;
use offramp_transfer::{ALIGNMENT, Engine, ErrorKind, HostEngine, HostStore, Job, Space, Ticket};

fn host(pages: u64) -> Space {
    Space::new(HostStore::new(pages * ALIGNMENT).unwrap())
}

fn job_into(space: &Space) -> (Job, Ticket) {
    let mut source = host(16).allocate(1).unwrap();
    source.bytes_mut().unwrap().fill(1);
    Job::new(Arc::new(source), space.allocate(1).unwrap()).unwrap()
}

fn fake() -> FaultyEngine {
    FaultyEngine::new(HostEngine::new().unwrap(), 0).unwrap()
}

#[test]
fn late_bytes_never_land_in_a_reused_buffer() {
    let (space, engine) = (host(16), fake());
    engine.adjust(|faults| faults.stalled = true);
    let (jobs, mut tickets): (Vec<_>, Vec<_>) = (0..3).map(|_| job_into(&space)).unzip();
    engine.submit(jobs);
    let timed_out = tickets.pop().unwrap().wait_for(Duration::from_millis(1)).unwrap_err();
    std::mem::forget(tickets.pop());
    drop(tickets);

    let mut rest: Vec<_> = std::iter::from_fn(|| space.allocate(1).ok()).collect();
    assert_eq!(rest.len(), 13);
    rest.iter_mut().for_each(|extent| extent.bytes_mut().unwrap().fill(9));
    engine.adjust(|faults| faults.stalled = false);
    assert_eq!(pollster::block_on(timed_out).into_result().unwrap().bytes().unwrap(), [1; 4096]);
    assert!(rest.iter().all(|extent| extent.bytes().unwrap() == [9; 4096]));
    drop(rest);
    assert_eq!(space.used_bytes(), ALIGNMENT, "only the forgotten ticket leaks");
}

#[test]
fn a_short_copy_is_a_failure_that_returns_the_buffer() {
    let (space, engine) = (host(16), fake());
    engine.adjust(|faults| faults.short_share = 1.0);
    let (job, ticket) = job_into(&space);
    engine.submit(vec![job]);
    let (status, target) = ticket.wait().into_parts();
    assert_eq!(status.unwrap_err().kind(), ErrorKind::Short);
    assert_eq!(target.unwrap().offset(), 0);
}

#[test]
fn a_job_that_its_engine_loses_quarantines_its_target() {
    let space = host(16);
    let (job, ticket) = job_into(&space);
    drop(job);
    let (status, target) = ticket.wait().into_parts();
    assert_eq!(status.unwrap_err().kind(), ErrorKind::Abandoned);
    assert!(target.is_none());
    assert_eq!(space.claim(0..ALIGNMENT).unwrap_err().kind(), ErrorKind::NoSpace);
}

#[test]
fn live_extents_never_overlap() {
    let (space, mut rng, mut live) = (host(64), fastrand::Rng::with_seed(0), Vec::new());
    for _ in 0..5000 {
        let (start, len) = (rng.u64(..70) * ALIGNMENT, rng.u64(..8) * ALIGNMENT);
        match rng.u8(..3) {
            0 => live.extend(space.claim(start..start + len)),
            1 => live.extend(space.allocate(len + 1)),
            _ if !live.is_empty() => drop(live.swap_remove(rng.usize(..live.len()))),
            _ => {}
        }
        live.sort_by_key(|extent| extent.offset());
        assert!(live.array_windows().all(|[a, b]| a.offset() + a.len_bytes() <= b.offset()));
        assert_eq!(space.used_bytes(), live.iter().map(|extent| extent.len_bytes()).sum::<u64>());
    }
    assert!(space.peak_bytes() <= space.capacity_bytes());
    assert!(space.allocate(u64::MAX).is_err() && space.claim(1..ALIGNMENT).is_err());
}
