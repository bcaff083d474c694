//! What a binding to another language needs: handles that it can keep, timeouts, and sources that go.

mod common;

use std::thread;
use std::time::Duration;

use common::{PAGE, Rig, reads};
use offramp_sched::{ErrorKind, OwnedLease, OwnedPass, Routing, Runtime};
use offramp_transfer::{HostEngine, HostStore};

const BRIEFLY: Duration = Duration::from_millis(2);

#[test]
fn a_pass_and_its_leases_move_between_threads_and_stay_on_the_plan() {
    fn can_be_kept<T: Send + 'static>() {}
    can_be_kept::<(OwnedLease, OwnedPass, Routing)>();
    let mut rig = Rig::new(&[10], 0);
    rig.register(&[PAGE; 20]);
    for _ in 0..3 {
        let mut pass = rig.runtime.owned_pass();
        rig.read(&rig.runtime, 19);
        for (tensor, expected) in rig.tensors.iter().copied().zip(&rig.expected) {
            let call = thread::spawn(move || {
                (pass.acquire([tensor.read()]).map(|lease| lease.into_owned()), pass)
            });
            let lease;
            (lease, pass) = call.join().unwrap();
            assert!(lease.unwrap().bytes(0) == expected);
        }
        thread::spawn(|| drop(pass)).join().unwrap();
    }
    assert_eq!((rig.runtime.stats().planned_passes, rig.runtime.stats().departures), (2, 0));
}

#[test]
fn an_owned_lease_outlives_its_runtime_and_is_waited_for() {
    let mut rig = Rig::new(&[1], 0);
    rig.register(&[PAGE; 2]);
    let [first, second] = [0, 1].map(|index| [rig.tensors[index].read()]);
    let held = rig.runtime.acquire(first).unwrap().into_owned();
    assert_eq!(
        rig.runtime.acquire_aside_within(second, BRIEFLY).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    thread::spawn(|| {
        thread::sleep(BRIEFLY);
        drop(held);
    });
    let (lease, expected) =
        (rig.runtime.acquire(second).unwrap().into_owned(), rig.expected[1].clone());
    drop(rig);
    assert!(lease.bytes(0) == expected);
}

#[test]
fn a_step_that_timed_out_is_asked_for_again_on_the_plan() {
    let mut rig = Rig::new(&[6], 0);
    rig.register(&[PAGE; 20]);
    rig.set_trace(&reads(0..20));
    let mut timeouts = 0;
    for _ in 0..2 {
        let pass = rig.runtime.pass();
        for (index, tensor) in rig.tensors.iter().enumerate() {
            rig.adjust(|faults| faults.stalled = true);
            match pass.acquire_within([tensor.read()], BRIEFLY) {
                Ok(lease) => assert!(lease.bytes(0) == rig.expected[index]),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::TimedOut);
                    timeouts += 1;
                    rig.adjust(|faults| faults.stalled = false);
                    let lease = pass.acquire_within([tensor.read()], Duration::MAX).unwrap();
                    assert!(lease.bytes(0) == rig.expected[index]);
                }
            }
        }
    }
    assert!(timeouts > 1 && rig.runtime.stats().planned_passes == 2);
}

#[test]
fn one_tensor_is_read_while_another_is_written() {
    let mut rig = Rig::new(&[4], 0);
    rig.register(&[100; 2]);
    let mut lease = rig
        .runtime
        .acquire([rig.tensors[0].overwrite()].into_iter().chain([rig.tensors[1].read()]))
        .unwrap();
    let (from, to) = lease.read_write(1, 0);
    assert_eq!(to, [0; 100]);
    to.copy_from_slice(from);
    drop(lease);
    assert!(rig.runtime.acquire([rig.tensors[0].read()]).unwrap().bytes(0) == rig.expected[1]);
}

#[test]
fn detaching_takes_a_sources_tensors_except_those_written_and_is_refused_under_a_lease() {
    let mut rig = Rig::new(&[4], 0);
    let (source, _) = (rig.register(&[PAGE; 3]), rig.register(&[PAGE]));
    rig.step(&[(2, offramp_plan::Access::Update)]).unwrap();
    let held = rig.runtime.acquire([rig.tensors[0].read()]).unwrap();
    assert_eq!(rig.runtime.detach(source).unwrap_err().kind(), ErrorKind::InvalidRequest);
    drop(held);
    rig.runtime.detach(source).unwrap();
    assert_eq!(
        rig.runtime.acquire([rig.tensors[0].read()]).unwrap_err().kind(),
        ErrorKind::InvalidRequest
    );
    (2..4).for_each(|index| rig.read(&rig.runtime, index));
    let stats = rig.runtime.stats();
    assert_eq!((stats.tiers[2].capacity_bytes, stats.links[2].transfers), (0, 2));
    assert!(
        rig.runtime.register("late", source, 0..1).is_err() && rig.runtime.detach(source).is_err()
    );
}

#[test]
fn models_are_loaded_and_detached_any_number_of_times() {
    let runtime = Rig::new(&[4], 0).runtime;
    for _ in 0..270 {
        let mut rig = Rig::on(runtime.clone(), 0);
        let source = rig.register(&[PAGE; 6]);
        rig.set_trace(&reads(0..6));
        rig.pass(&reads(0..6));
        runtime.detach(source).unwrap();
    }
    let stats = runtime.stats();
    assert_eq!((stats.planned_passes, stats.tiers.len(), stats.tiers[0].used_bytes), (270, 4, 0));
    assert!(stats.links.iter().map(|link| link.transfers).sum::<u64>() >= 270 * 6);
}

#[test]
fn an_empty_lease_holds_nothing() {
    let store = || HostStore::new(PAGE).unwrap();
    let runtime = Runtime::builder(store()).tier(store(), HostEngine::new().unwrap()).build();
    let tensor = runtime.create("only", 1).unwrap();
    let empty = runtime.acquire(&[tensor.read()][..0]).unwrap().into_owned();
    let held = runtime.acquire([tensor.overwrite()]).unwrap();
    assert_eq!(runtime.acquire([tensor.read()]).unwrap_err().kind(), ErrorKind::Deadlock);
    drop((held, empty));
}

#[test]
fn an_owned_lease_that_is_in_nobodys_way_changes_neither_the_queue_nor_a_deadlock() {
    let mut rig = Rig::new(&[4], 0);
    rig.register(&[PAGE; 2]);
    let (runtime, tensor) = (&rig.runtime, rig.tensors[0]);
    let _unrelated = runtime.acquire([rig.tensors[1].read()]).unwrap().into_owned();
    let _reader = runtime.acquire([tensor.read()]).unwrap();
    assert_eq!(runtime.acquire([tensor.update()]).unwrap_err().kind(), ErrorKind::Deadlock);
    let _writer = runtime.acquire_async([tensor.update()]);
    let passes = || runtime.try_acquire([tensor.read()]).unwrap().is_some();
    assert!(!thread::scope(|scope| scope.spawn(passes).join().unwrap()));
}

#[test]
fn after_a_timeout_the_load_goes_on_through_every_tier() {
    let mut rig = Rig::new(&[4, 8], 0);
    rig.register(&[PAGE]);
    let uses = [rig.tensors[0].read()];
    rig.adjust(|faults| faults.stalled = true);
    assert_eq!(
        rig.runtime.acquire_within(uses, Duration::ZERO).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    rig.adjust(|faults| faults.stalled = false);
    common::eventually(|| rig.runtime.try_acquire(uses).unwrap().is_some());
}
