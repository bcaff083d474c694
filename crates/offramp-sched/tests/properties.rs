//! Random traces, budgets and faults: the bytes equal an all-resident run's, and the budget holds.

mod common;

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use common::{PAGE, Rig, Step, seeds};
use fastrand::Rng;
use offramp_plan::Access::{self, Overwrite, Read, Update};
use offramp_sched::{Bytes, Error, ErrorKind};

/// One to three host tiers, down to the size of the largest step or tensor.
fn random_rig(seed: u64, rng: &mut Rng) -> (Rig, Vec<u64>) {
    let pages: Vec<_> =
        (0..rng.usize(1..4)).map(|tier| rng.u64(if tier == 0 { 12..30 } else { 4..30 })).collect();
    let mut rig = Rig::new(&pages, seed);
    let mut sizes = || Vec::from_iter((0..rng.usize(6..14)).map(|_| rng.u64(1..=3 * PAGE)));
    rig.register(&sizes());
    rig.create(&sizes());
    rig.delay([0, 50, 400][seed as usize % 3]);
    (rig, pages)
}

fn random_step(tensors: usize, rng: &mut Rng) -> Step {
    let count = rng.usize(1..4);
    let chosen = rng.choose_multiple(0..tensors, count);
    chosen
        .into_iter()
        .map(|index| (index, [Read, Read, Update, Overwrite][rng.usize(..4)]))
        .collect()
}

fn random_steps(rig: &Rig, rng: &mut Rng) -> Vec<Step> {
    (0..rng.usize(1..30)).map(|_| random_step(rig.tensors.len(), rng)).collect()
}

fn assert_within(rig: &Rig, pages: &[u64]) {
    for (tier, pages) in rig.runtime.stats().tiers.iter().zip(pages) {
        assert!(tier.capacity_bytes == pages * PAGE && tier.peak_bytes <= tier.capacity_bytes);
    }
}

#[test]
fn a_repeating_pass_stays_on_its_plan() {
    for seed in seeds(60) {
        let rng = &mut Rng::with_seed(seed);
        let (mut rig, pages) = random_rig(seed, rng);
        let steps = random_steps(&rig, rng);
        let given = rng.bool();
        if given {
            rig.set_trace(&steps);
        }
        (0..4).for_each(|_| rig.pass(&steps));
        let stats = rig.runtime.stats();
        assert_eq!((stats.departures, &stats.plan_error), (0, &None), "seed {seed}");
        rig.check_everything();
        assert_within(&rig, &pages);
    }
}

#[test]
fn departures_and_hints_change_no_byte() {
    let (mut departures, mut planned) = (0, 0);
    for seed in seeds(40) {
        let rng = &mut Rng::with_seed(seed);
        let (mut rig, pages) = random_rig(seed, rng);
        let (usual, count) = (random_steps(&rig, rng), rig.tensors.len());
        for _ in 0..8 {
            let mut steps = usual.clone();
            match rng.u8(..8) {
                0 => steps.insert(rng.usize(..=usual.len()), random_step(count, rng)),
                1 => steps.truncate(rng.usize(..usual.len())),
                2 => rig.step(&random_step(count, rng)).unwrap(),
                3 => rig
                    .runtime
                    .prefetch(rng.choose_multiple(rig.tensors.iter().map(|id| id.read()), 5))
                    .unwrap(),
                _ => {}
            }
            rig.pass(&steps);
        }
        rig.check_everything();
        assert_within(&rig, &pages);
        let stats = rig.runtime.stats();
        (departures, planned) = (departures + stats.departures, planned + stats.planned_passes);
    }
    assert!(departures > 20 && planned > 40, "{departures} departures, {planned} planned passes");
}

#[test]
fn failed_and_short_transfers_are_reported_and_lose_nothing() {
    let mut errors = 0;
    for seed in seeds(30) {
        let rng = &mut Rng::with_seed(seed);
        let (mut rig, pages) = random_rig(seed, rng);
        let (steps, runtime) = (random_steps(&rig, rng), rig.runtime.clone());
        rig.adjust(|faults| (faults.failed_share, faults.short_share) = (0.03, 0.03));
        for _ in 0..5 {
            let _pass = runtime.pass();
            for step in &steps {
                while let Err(error) = rig.step(step) {
                    assert_eq!(error.kind(), ErrorKind::Io, "seed {seed}: {error}");
                    errors += 1;
                }
            }
        }
        rig.adjust(|faults| (faults.failed_share, faults.short_share) = (0.0, 0.0));
        // One transfer that was already doomed may still fail.
        for index in 0..rig.tensors.len() {
            assert!((0..3).any(|_| rig.step(&[(index, Read)]).is_ok()), "seed {seed}");
        }
        assert_within(&rig, &pages);
    }
    assert!(errors > 50, "only {errors} errors");
}

/// Each writer moves one unit between two tensors, so any lost or torn update changes the total.
#[test]
fn threads_share_a_full_runtime_without_losing_an_update() {
    for seed in seeds(12) {
        let rng = &mut Rng::with_seed(seed);
        let (rig, pages) = random_rig(seed, rng);
        let total = || {
            let first_byte = |tensor: &offramp_sched::TensorId| {
                rig.runtime.acquire([tensor.read()]).unwrap().bytes(0)[0]
            };
            rig.tensors.iter().map(first_byte).fold(0, u8::wrapping_add)
        };
        let before = total();
        let work = |mut rng: Rng| {
            let pairs: Vec<_> =
                (0..15).map(|_| rng.choose_multiple(0..rig.tensors.len(), 3)).collect();
            for _ in 0..4 {
                let _pass = rig.runtime.pass();
                for pair in &pairs {
                    let step: Vec<(usize, Access)> =
                        pair.iter().copied().zip([Update, Update, Read]).collect();
                    let mut lease = rig.runtime.acquire(rig.uses(&step)).unwrap();
                    for ((bytes, change), &index) in lease.iter_mut().zip([1, 255, 0]).zip(pair) {
                        match bytes {
                            Bytes::Shared(bytes) => assert!(bytes[1..] == rig.expected[index][1..]),
                            Bytes::Exclusive(bytes) => bytes[0] = bytes[0].wrapping_add(change),
                        }
                    }
                }
            }
        };
        thread::scope(|scope| {
            for rng in [rng.fork(), rng.fork(), rng.fork(), rng.fork()] {
                scope.spawn(|| work(rng));
            }
        });
        assert_eq!(total(), before, "seed {seed}");
        assert_within(&rig, &pages);
    }
}

/// Each thread has a model of its own or another's, with dense steps, written state and experts.
#[test]
fn routed_passes_of_several_models_read_the_right_bytes_while_sources_come_and_go() {
    let (mut planned, mut hits, mut errors) = (0, 0, 0);
    for seed in seeds(24) {
        let rng = &mut Rng::with_seed(seed);
        let pages = Vec::from_iter(
            (0..rng.usize(1..4)).map(|tier| rng.u64(if tier == 0 { 12..90 } else { 4..60 })),
        );
        let mut rig = Rig::new(&pages, seed);
        let models = [(); 2].map(|()| {
            let (first, each) = (rig.tensors.len(), rng.usize(1..4));
            let sizes = Vec::from_iter((0..8 + 12 * each).map(|_| rng.u64(1..=2 * PAGE)));
            if rng.u8(..3) == 0 {
                rig.create(&sizes)
            } else {
                _ = rig.register(&sizes)
            }
            let layers = [0, 6]
                .map(|before| first + 8 + before * each)
                .map(|start| rig.layer(start..start + 6 * each, each));
            (first, layers, rig.runtime.create("state", PAGE).unwrap())
        });
        models
            .iter()
            .for_each(|(.., state)| drop(rig.runtime.acquire([state.overwrite()]).unwrap()));
        rig.delay([0, 50, 300][seed as usize % 3]);
        let failed_share = if seed % 4 == 3 { 0.02 } else { 0.0 };
        rig.adjust(|faults| faults.failed_share = failed_share);
        let (rig, failures) = (&rig, AtomicU64::new(0));
        let count = |error: Error| {
            assert!(error.kind() == ErrorKind::Io && failed_share > 0.0, "seed {seed}: {error}");
            failures.fetch_add(1, Relaxed);
        };
        let acquire = |used| loop {
            match rig.runtime.acquire([used]) {
                Ok(lease) => return lease,
                Err(error) => count(error),
            }
        };
        let generate = |model: usize, mut rng: Rng| {
            let (first, layers, state) = models[model];
            for _ in 0..6 {
                let _pass = rig.runtime.pass();
                for (number, layer) in layers.into_iter().enumerate() {
                    let wanted =
                        Vec::from_iter((0..[2, 2, 3, 20][rng.usize(..4)]).map(|_| rng.usize(..6)));
                    let mut routing = rig.runtime.route(layer.router, &wanted).unwrap();
                    rig.runtime
                        .guess(layers[1 - number].router, [rng.usize(..6), rng.usize(..6)])
                        .unwrap();
                    for index in (0..4).map(|step| first + 4 * number + step) {
                        assert!(acquire(rig.tensors[index].read()).bytes(0) == rig.expected[index]);
                    }
                    let mut missing = BTreeSet::from_iter(wanted);
                    assert_eq!(routing.len(), missing.len());
                    for arrival in routing.by_ref().take(if rng.u8(..8) == 0 { 1 } else { 6 }) {
                        match arrival {
                            Ok(arrival) => {
                                assert!(missing.remove(&rig.check_expert(layer, arrival)))
                            }
                            Err(error) => count(error),
                        }
                    }
                }
                acquire(state.update()).bytes_mut(0)[0] += 1;
            }
        };
        let threads = rng.usize(1..4);
        thread::scope(|scope| {
            for (number, rng) in (0..threads).map(|number| (number, rng.fork())) {
                scope.spawn(move || generate(number % 2, rng));
            }
            for _ in 0..seed % 2 * 3 {
                let mut visitor = Rig::on(rig.runtime.clone(), seed);
                let source = visitor.register(&[PAGE; 6]);
                visitor.delay(100);
                let layer = visitor.layer(2..6, 2);
                rig.runtime.prefetch(visitor.uses(&[(0, Read), (1, Read)])).unwrap();
                let mut routing = rig.runtime.route(layer.router, [0, 1]).unwrap();
                rig.runtime.detach(source).unwrap();
                assert_eq!(routing.next().unwrap().unwrap_err().kind(), ErrorKind::InvalidRequest);
            }
        });
        let updates = models.map(|(.., state)| acquire(state.read()).bytes(0)[0] as usize);
        assert_eq!(updates[0] + updates[1], 6 * threads, "seed {seed}");
        assert_within(rig, &pages);
        let stats = rig.runtime.stats();
        assert!(
            failed_share > 0.0 || threads > 2 || stats.departures == 0,
            "seed {seed}: {:?}",
            stats.last_departure
        );
        (planned, hits) = (planned + stats.planned_passes, hits + stats.experts.hits);
        errors += failures.into_inner();
    }
    assert!(
        planned > 50 && hits > 50 && errors > 5,
        "{planned} planned, {hits} hits, {errors} errors"
    );
}
