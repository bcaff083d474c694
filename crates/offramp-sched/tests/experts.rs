//! Routed tensors: what is read, when, and what stays.

mod common;

use std::time::Duration;

use common::{Layer, PAGE, Rig, eventually, host, reads};
use fastrand::Rng;
use offramp_sched::{ErrorKind, Runtime};
use offramp_transfer::HostEngine;
use offramp_transfer::testing::FaultyEngine;

const FROM_SOURCE: usize = 2;

/// `layers` of 32 experts, each of two pages in two tensors.
fn experts(rig: &mut Rig, layers: usize) -> Vec<Layer> {
    let first = rig.tensors.len();
    rig.register(&vec![PAGE; 64 * layers]);
    (0..layers).map(|layer| rig.layer(first + 64 * layer..first + 64 * (layer + 1), 2)).collect()
}

fn loads(rig: &Rig) -> u64 {
    rig.runtime.stats().links[FROM_SOURCE..].iter().map(|link| link.transfers).sum()
}

fn stall(rig: &Rig, engine: usize, stalled: bool) {
    rig.engines[engine].adjust(|faults| faults.stalled = stalled);
}

#[test]
fn hits_are_lent_while_all_the_misses_are_being_read() {
    let mut rig = Rig::new(&[40], 0);
    let layer = experts(&mut rig, 1)[0];
    rig.route(layer, &[7, 20]);
    stall(&rig, 1, true);
    let mut routing = rig.runtime.route(layer.router, [3, 20, 5, 3, 7]).unwrap();
    assert_eq!((routing.len(), rig.runtime.stats().tiers[0].used_bytes), (4, 8 * PAGE));
    let mut at_hand = || routing.next_within(Duration::ZERO).unwrap();
    assert_eq!([(); 2].map(|()| rig.check_expert(layer, at_hand().unwrap())), [7, 20]);
    assert_eq!(at_hand().unwrap_err().kind(), ErrorKind::TimedOut);
    stall(&rig, 1, false);
    // Nobody is waiting for them.
    eventually(|| loads(&rig) == 8);
    assert_eq!(routing.map(|arrival| rig.check_expert(layer, arrival.unwrap())).sum::<usize>(), 8);
    let stats = rig.runtime.stats().experts;
    assert_eq!((stats.hits, stats.misses, stats.cached_bytes), (2, 4, 8 * PAGE));
}

#[test]
fn an_expert_that_arrives_first_is_lent_first_and_a_failed_one_fails_alone() {
    let mut rig = Rig::new(&[40], 0);
    (0..8).for_each(|_| _ = rig.register(&[PAGE]));
    let layer = rig.layer(0..8, 1);
    stall(&rig, 1, true);
    let mut routing = rig.runtime.route(layer.router, [0, 1]).unwrap();
    assert_eq!(rig.check_expert(layer, routing.next().unwrap().unwrap()), 1);
    stall(&rig, 1, false);
    assert_eq!(rig.check_expert(layer, routing.next().unwrap().unwrap()), 0);

    rig.engines[3].adjust(|faults| faults.failed_share = 1.0);
    let (needs_it, other) =
        (rig.runtime.route(layer.router, [2, 3]), rig.runtime.route(layer.router, [4]));
    let kinds = needs_it
        .unwrap()
        .map(|arrival| arrival.map(|(index, _)| index).map_err(|error| error.kind()));
    let kinds = Vec::from_iter(kinds);
    assert!(kinds.len() == 2 && kinds.contains(&Ok(3)) && kinds.contains(&Err(ErrorKind::Io)));
    assert!(other.unwrap().all(|arrival| arrival.is_ok()));
    rig.engines[3].adjust(|faults| faults.failed_share = 0.0);
    assert_eq!(rig.route(layer, &[2]), [2]);
}

#[test]
fn dense_weights_stay_on_their_plan_and_experts_get_the_rest() {
    // Room for all the dense weights, and then for a part of them.
    for (pages, is_given) in [(100, true), (100, false), (32, true), (32, false)] {
        let (mut rig, mut rng) = (Rig::new(&[pages], 0), Rng::with_seed(0));
        rig.register(&[PAGE; 40]);
        let layers = experts(&mut rig, 4);
        if is_given {
            rig.set_trace(&reads(0..40));
        }
        for _ in 0..20 {
            let pass = rig.runtime.pass();
            for (number, &layer) in layers.iter().enumerate() {
                (10 * number..10 * (number + 1)).for_each(|index| rig.read(&pass, index));
                rig.route(layer, &[rng.usize(..32), rng.usize(..32)]);
            }
        }
        let stats = rig.runtime.stats();
        let (dense_loads, cached) =
            (stats.links[FROM_SOURCE].transfers, stats.experts.cached_bytes);
        assert_eq!(stats.departures, 0);
        match pages {
            100 => assert!(dense_loads == 40 && cached == 60 * PAGE, "{stats}"),
            _ => assert!(stats.planned_passes >= 19 && dense_loads < 20 * 26, "{stats}"),
        }
    }
}

#[test]
fn a_prompt_streams_every_expert_once_and_keeps_the_popular_ones_in_each_tier() {
    for pages in [&[48][..], &[12, 48]] {
        let mut rig = Rig::new(pages, 0);
        let layers = experts(&mut rig, 4);
        let loads = || rig.runtime.stats().links.last().unwrap().transfers;
        let decode = || layers.iter().for_each(|&layer| _ = rig.route(layer, &[3, 9, 11, 30]));
        (0..3).for_each(|_| decode());
        let (before, everything) = (loads(), Vec::from_iter(0..32));
        layers.iter().for_each(|&layer| assert_eq!(rig.route(layer, &everything).len(), 32));
        decode();
        assert_eq!(loads() - before, 4 * 2 * 28);
    }
}

#[test]
fn guesses_start_together_up_to_a_sixteenth_of_the_cache() {
    let mut rig = Rig::new(&[100], 0);
    let layers = experts(&mut rig, 4);
    stall(&rig, 1, true);
    rig.runtime.guess(layers[0].router, [1, 2, 3, 4, 5]).unwrap();
    assert_eq!(rig.runtime.stats().experts.guesses, 3);
    stall(&rig, 1, false);
    eventually(|| loads(&rig) == 10);
}

#[test]
fn guesses_wait_for_an_idle_link_and_a_failed_one_harms_nobody() {
    let mut rig = Rig::new(&[40], 0);
    let layers = experts(&mut rig, 2);
    stall(&rig, 1, true);
    let routing = rig.runtime.route(layers[0].router, [0]).unwrap();
    rig.runtime.guess(layers[1].router, [5, 6]).unwrap();
    assert_eq!(rig.runtime.stats().experts.guesses, 0);
    stall(&rig, 1, false);
    eventually(|| loads(&rig) == 6);
    drop(routing);
    rig.route(layers[1], &[5, 7]);
    let stats = rig.runtime.stats().experts;
    assert_eq!((stats.guesses, stats.good_guesses, stats.hits), (2, 1, 1));

    stall(&rig, 1, true);
    rig.runtime.guess(layers[1].router, [10, 11, 12]).unwrap();
    assert_eq!(rig.runtime.stats().experts.guesses, 3, "one at a time");
    rig.engines[1].adjust(|faults| (faults.stalled, faults.failed_share) = (false, 1.0));
    eventually(|| rig.runtime.stats().links[FROM_SOURCE].failures == 6);
    rig.engines[1].adjust(|faults| faults.failed_share = 0.0);
    assert_eq!(rig.route(layers[1], &[10]), [10]);
}

#[test]
fn one_experts_room_is_enough_and_less_is_refused() {
    let mut rig = Rig::new(&[2], 0);
    let layer = experts(&mut rig, 1)[0];
    let mut routing = rig.runtime.route(layer.router, [1, 2, 3]).unwrap();
    let held = routing.next().unwrap().unwrap();
    assert_eq!(routing.next().unwrap().unwrap_err().kind(), ErrorKind::Deadlock);
    drop(held);
    rig.check_expert(layer, routing.next().unwrap().unwrap());
    assert_eq!(rig.route(layer, &Vec::from_iter(0..32)).len(), 32);

    rig.register(&[PAGE; 3]);
    let error = rig.runtime.add_router([rig.tensors[64..].iter().map(|id| id.read())]).unwrap_err();
    assert!(
        error.kind() == ErrorKind::BudgetTooSmall && error.to_string().ends_with("12288"),
        "{error}"
    );
    let [routed, free] = [0, 64].map(|index| rig.tensors[index]);
    for experts in [
        vec![],
        vec![vec![]],
        vec![vec![routed.read()]],
        vec![vec![free.update()]],
        vec![vec![free.read()]; 2],
    ] {
        assert_eq!(rig.runtime.add_router(experts).unwrap_err().kind(), ErrorKind::InvalidRequest);
    }
    assert_eq!(
        rig.runtime.route(layer.router, [32]).unwrap_err().kind(),
        ErrorKind::InvalidRequest
    );
    rig.runtime.remove(routed).unwrap();
    assert_eq!(rig.runtime.route(layer.router, [1]).unwrap_err().kind(), ErrorKind::InvalidRequest);
    rig.read(&rig.runtime, 1);
}

#[test]
fn experts_take_over_the_room_of_tensors_that_nothing_uses() {
    let (mut rig, mut rng) = (Rig::new(&[40], 0), Rng::with_seed(0));
    rig.create(&[PAGE; 40]);
    let layer = experts(&mut rig, 1)[0];
    (0..100).for_each(|_| _ = rig.route(layer, &[rng.usize(..32), rng.usize(..32)]));
    assert!(rig.runtime.stats().experts.cached_bytes >= 36 * PAGE, "{}", rig.runtime.stats());
    rig.check_everything();
}

#[test]
fn experts_of_unequal_sizes_fill_the_budget() {
    let (mut rig, mut rng) = (Rig::new(&[2000], 0), Rng::with_seed(0));
    // As in a file whose layers are quantised differently, and whose tensors are not aligned.
    let layers = [[9, 9, 9], [9, 9, 14], [7, 7, 9], [9, 9, 14]].map(|pages| {
        let first = rig.tensors.len();
        rig.register(&pages.map(|pages| pages * PAGE + 1500).repeat(48));
        rig.layer(first..first + 3 * 48, 3)
    });
    let mut cached = 0;
    for token in 0..100 {
        layers.iter().for_each(|&layer| _ = rig.route(layer, &rng.choose_multiple(0..48, 3)));
        cached += if token < 50 { 0 } else { rig.runtime.stats().experts.cached_bytes / 50 };
    }
    assert!(cached > 1800 * PAGE, "{} pages", cached / PAGE);
}

#[test]
fn a_mirror_serves_experts_from_their_second_miss_until_it_is_lost() {
    let engine = FaultyEngine::new(HostEngine::new().unwrap(), 0).unwrap();
    let mut rig =
        Rig::on(Runtime::builder(host(8)).mirror_tier(host(64), engine.clone()).build(), 0);
    let layer = experts(&mut rig, 1)[0];
    let each = |rig: &Rig| (0..32).for_each(|expert| _ = rig.route(layer, &[expert]));
    (0..3).for_each(|_| each(&rig));
    assert_eq!(loads(&rig), 64);
    engine.adjust(|faults| faults.lost = true);
    each(&rig);
    assert!(loads(&rig) > 100);
}

#[test]
fn a_failed_copy_to_a_mirror_reaches_nobody() {
    let engine = FaultyEngine::new(HostEngine::new().unwrap(), 0).unwrap();
    let mut rig =
        Rig::on(Runtime::builder(host(2)).mirror_tier(host(64), engine.clone()).build(), 0);
    let layer = experts(&mut rig, 1)[0];
    engine
        .adjust(|faults| (faults.failed_share, faults.max_delay) = (1.0, Duration::from_millis(2)));
    (0..16).for_each(|expert| assert_eq!(rig.route(layer, &[expert]), [expert]));
    assert!(rig.runtime.stats().links[1].failures > 0);
}

#[test]
fn a_plan_that_is_settling_does_not_keep_evicting_a_routings_experts() {
    for (pages, chosen) in [(2, 1), (4, 2), (16, 8), (16, 12)] {
        let builder =
            Runtime::builder(host(pages)).mirror_tier(host(200), HostEngine::new().unwrap());
        let mut rig = Rig::on(builder.build(), 0);
        rig.register(&[2 * PAGE; 20]);
        let layer = experts(&mut rig, 1)[0];
        rig.set_trace(&reads(0..20));
        stall(&rig, 1, true);
        let pass = rig.runtime.pass();
        let routing = pass.route(layer.router, 0..chosen).unwrap();
        _ = pass.acquire_within([rig.tensors[0].read()], Duration::from_millis(5));
        stall(&rig, 1, false);
        pass.acquire_within([rig.tensors[0].read()], Duration::from_secs(60)).unwrap();
        let experts = routing.map(|arrival| rig.check_expert(layer, arrival.unwrap()));
        assert_eq!(Vec::from_iter(experts).len(), chosen);
    }
}

#[test]
fn chosen_experts_get_the_room_of_guesses() {
    let mut rig = Rig::new(&[8], 0);
    let layers = experts(&mut rig, 2);
    rig.runtime.guess(layers[1].router, 0..4).unwrap();
    eventually(|| loads(&rig) == 8);
    let _routing = rig.runtime.route(layers[0].router, [0, 1]).unwrap();
    eventually(|| loads(&rig) == 12);
}

#[test]
fn experts_get_their_working_room_beside_another_models_plan_and_all_of_it_when_that_stops() {
    let (mut rig, mut rng) = (Rig::new(&[160], 0), Rng::with_seed(0));
    rig.register(&[PAGE; 260]);
    let layers = experts(&mut rig, 4);
    let mut token = |rig: &Rig, dense| {
        let pass = rig.runtime.pass();
        (250..dense).for_each(|index| rig.read(&pass, index));
        layers.iter().for_each(|&layer| _ = rig.route(layer, &rng.choose_multiple(0..32, 2)));
    };
    for _ in 0..10 {
        rig.pass(&reads(0..250));
        (0..3).for_each(|_| token(&rig, 260));
    }
    assert!(rig.runtime.stats().experts.cached_bytes >= 28 * PAGE, "{}", rig.runtime.stats());
    // Passes with no steps count too.
    (0..200).for_each(|_| token(&rig, 0));
    assert!(rig.runtime.stats().experts.cached_bytes >= 150 * PAGE, "{}", rig.runtime.stats());
}
