//! The cache of experts against a plain model of it, and the default policy on generated routings.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use offramp_plan::{ErrorKind, Expert, ExpertCache, ExpertPolicy, ExpertTrace};

/// Keeps what was used last or, if it `counts`, most often.
#[derive(Debug, Default)]
struct Classic {
    counts: bool,
    now: f32,
    worths: BTreeMap<Expert, f32>,
}

impl ExpertPolicy for Classic {
    fn reset(&mut self, layer: usize, _experts: usize) {
        self.worths.retain(|expert, _| expert.layer != layer);
    }

    fn route(&mut self, layer: usize, chosen: &[usize]) {
        assert!(chosen.is_sorted() && !chosen.is_empty());
        self.now += 1.0;
        for &index in chosen {
            let worth = self.worths.entry(Expert { layer, index }).or_default();
            *worth = if self.counts { *worth + 1.0 } else { self.now };
        }
    }

    fn worth(&self, expert: Expert) -> f32 {
        self.worths.get(&expert).copied().unwrap_or(0.0)
    }
}

#[derive(Debug)]
struct Wild;

impl ExpertPolicy for Wild {
    fn reset(&mut self, _: usize, _: usize) {}

    fn route(&mut self, _: usize, _: &[usize]) {}

    fn worth(&self, expert: Expert) -> f32 {
        [f32::NAN, f32::INFINITY, -1.0, 2.0, f32::NEG_INFINITY][(expert.layer + expert.index) % 5]
    }
}

/// One tier, run as a scheduler would.
struct Tier {
    cache: ExpertCache,
    held: BTreeSet<Expert>,
    capacity: usize,
    rng: Rng,
}

const EXPERTS: usize = 64;
/// Nine tenths of the choices are among the first so many experts.
const POPULAR: usize = 8;

impl Tier {
    fn new(capacity: usize) -> Self {
        Self { cache: ExpertCache::new(1), held: BTreeSet::new(), capacity, rng: Rng::with_seed(1) }
    }

    fn add_model(&mut self) -> [usize; 6] {
        [EXPERTS; 6].map(|experts| self.cache.add_layer(experts))
    }

    fn step(&mut self, layer: usize, chosen: &[usize]) {
        self.cache.route(layer, chosen);
        // One at a time, since a prompt's choice need not fit.
        for &index in chosen {
            let expert = Expert { layer, index };
            if self.held.insert(expert) && self.held.len() > self.capacity {
                let victim = self.cache.victim(0, |_| true).unwrap();
                assert!(self.held.remove(&victim));
                self.cache.remove(0, victim);
            }
            self.cache.insert(0, expert);
        }
    }

    /// Passes of a batch, in which each token chooses two experts.
    fn decode(&mut self, model: [usize; 6], batch: usize, passes: usize) {
        for layer in model.repeat(passes) {
            let rng = &mut self.rng;
            let pick =
                |_| if rng.f32() < 0.9 { rng.usize(..POPULAR) } else { rng.usize(..EXPERTS) };
            let chosen = Vec::from_iter((0..2 * batch).map(pick));
            self.step(layer, &chosen);
        }
    }

    fn prompt(&mut self, model: [usize; 6], passes: usize) {
        for layer in model.repeat(passes) {
            let chosen = Vec::from_iter((0..EXPERTS).filter(|_| self.rng.f32() < 0.95));
            self.step(layer, &chosen);
        }
    }

    /// How many of the model's 48 popular experts it has.
    fn popular(&self, model: [usize; 6]) -> usize {
        self.held.iter().filter(|it| model.contains(&it.layer) && it.index < POPULAR).count()
    }
}

fn lines(tokens: &[Vec<Vec<u64>>]) -> String {
    tokens.iter().map(|layers| format!("{{\"experts\": {layers:?}}}\n")).collect()
}

fn misses(trace: &ExpertTrace, hits: Vec<usize>) -> f64 {
    (trace.uses_by_token().iter().sum::<usize>() - hits.iter().sum::<usize>()) as f64
}

/// The misses of the better of LRU and LFU, over the default policy's.
fn gain(trace: &ExpertTrace, capacity: usize) -> f64 {
    let [lru, lfu] = [false, true].map(|counts| {
        misses(
            trace,
            trace.replay_with(capacity, Classic { counts, ..Classic::default() }).unwrap(),
        )
    });
    lru.min(lfu) / misses(trace, trace.replay(capacity).unwrap())
}

#[test]
fn the_victim_is_the_least_worth_of_those_that_may_go() {
    for seed in 0..30 {
        let rng = &mut Rng::with_seed(seed);
        let mut cache = match seed % 3 {
            0 => ExpertCache::new(2),
            1 => ExpertCache::with_policy(2, Box::<Classic>::default()),
            _ => ExpertCache::with_policy(2, Box::new(Wild)),
        };
        let (mut sizes, mut held) = (BTreeMap::new(), BTreeSet::<(usize, Expert)>::new());
        for _ in 0..2000 {
            if sizes.is_empty() || sizes.len() < 6 && rng.u8(..20) == 0 {
                let (size, free) = (rng.usize(1..40), (0..).find(|at| !sizes.contains_key(at)));
                let layer = cache.add_layer(size);
                assert_eq!(Some(layer), free);
                assert!(seed % 3 == 2 || cache.worth(Expert { layer, index: 0 }) == 0.0);
                sizes.insert(layer, size);
            }
            let (&layer, &size) = rng.choice(&sizes).unwrap();
            let (tier, expert) = (rng.usize(..2), Expert { layer, index: rng.usize(..size) });
            match rng.u8(..100) {
                0 => {
                    cache.remove_layer(layer);
                    sizes.remove(&layer);
                    held.retain(|(_, expert)| expert.layer != layer);
                    assert_eq!(cache.worth(expert), 0.0);
                }
                1..40 => {
                    let width = if rng.u8(..9) == 0 { rng.usize(..200) } else { 3 };
                    cache.route(layer, &Vec::from_iter((0..width).map(|_| rng.usize(..size))));
                }
                40..80 => {
                    cache.insert(tier, expert);
                    held.insert((tier, expert));
                }
                _ => {
                    cache.remove(tier, expert);
                    held.remove(&(tier, expert));
                }
            }
            let mask = [u64::MAX, rng.u64(..), rng.u64(..) & rng.u64(..), 0][rng.usize(..4)];
            let may_go = |expert: Expert| mask >> (expert.layer + expert.index) & 1 == 1;
            let victim = cache.victim(tier, may_go);
            assert_eq!(cache.victim(tier, may_go), victim);
            assert!(victim.is_none_or(|it| may_go(it) && held.contains(&(tier, it))));
            let free = held.iter().filter(|it| it.0 == tier && may_go(it.1));
            let worths = Vec::from_iter(free.map(|it| cache.worth(it.1)));
            assert!(worths.iter().all(|worth| (0.0..=f32::MAX).contains(worth)));
            assert_eq!(victim.map(|it| cache.worth(it)), worths.into_iter().reduce(f32::min));
        }
    }
}

#[test]
fn routing_and_evicting_allocate_nothing() {
    let (mut cache, mut rng) = (ExpertCache::new(1), Rng::with_seed(0));
    let layers = [200; 4].map(|experts| cache.add_layer(experts));
    cache.route(0, &Vec::from_iter(0..200));
    (0..100).for_each(|index| cache.insert(0, Expert { layer: 0, index }));
    let counted = allocation_counter::measure(|| {
        for (step, layer) in layers.into_iter().cycle().take(2000).enumerate() {
            let chosen = [(); 200].map(|()| rng.usize(..200));
            cache.route(layer, &chosen[..[8, 8, 30, 1, 200][step / 400]]);
            cache.insert(0, Expert { layer, index: chosen[0] });
            if let Some(victim) = cache.victim(0, |expert| expert.layer != layer) {
                cache.remove(0, victim);
            }
        }
    });
    assert_eq!(counted.count_total, 0);
}

#[test]
fn worth_does_not_depend_on_a_layers_size_or_the_order_of_a_choice() {
    let (mut small, mut large) = (ExpertCache::new(0), ExpertCache::new(0));
    let (layer, _, rng) = (small.add_layer(20), large.add_layer(500), &mut Rng::with_seed(0));
    for _ in 0..300 {
        let mut chosen = Vec::from_iter((0..rng.usize(1..30)).map(|_| rng.usize(..20)));
        small.route(layer, &chosen);
        rng.shuffle(&mut chosen);
        large.route(layer, &chosen);
        let expert = Expert { layer, index: rng.usize(..20) };
        assert_eq!(small.worth(expert), large.worth(expert));
    }
}

#[test]
fn the_default_beats_lru_and_lfu_from_tiny_caches_to_large_ones() {
    for (experts, chosen) in [(8, 2), (32, 1), (64, 8), (128, 4)] {
        let trace = ExpertTrace::synthetic(12, experts, chosen, 500, 1).unwrap();
        let below_a_token = 6 * chosen;
        let gains = [below_a_token, 3 * experts, 6 * experts].map(|room| gain(&trace, room));
        assert!(gains.iter().all(|&gain| gain > 1.0), "{experts} {chosen}: {gains:?}");
        assert!(gains.iter().product::<f64>().cbrt() > 1.05, "{experts} {chosen}: {gains:?}");
    }
}

#[test]
fn it_learns_whichever_of_popularity_and_recency_the_routing_has() {
    let rng = &mut Rng::with_seed(0);
    let mut gain_on = |pick: &dyn Fn(&mut Rng, u64) -> u64| {
        let token =
            |token| Vec::from_iter((0..8).map(|_| vec![pick(rng, token), pick(rng, token)]));
        let text = lines(&Vec::from_iter((0..2000).map(token)));
        gain(&ExpertTrace::from_json_lines(&text).unwrap(), 64)
    };
    // LFU is ideal for the first and LRU for the second, and each reads far more on the other.
    let steady = gain_on(&|rng, _| (rng.f64().powi(4) * 64.0) as u64);
    let moving = gain_on(&|rng, token| token / 8 + rng.u64(..6));
    assert!(steady > 0.98 && moving > 0.88, "{steady} {moving}");
}

#[test]
fn it_expects_what_followed_the_same_choice_before() {
    let mut cache = ExpertCache::new(0);
    let layer = cache.add_layer(10);
    for step in 0..500 {
        cache.route(layer, &[step % 5, 5 + step % 5]);
        let worth = |ahead| cache.worth(Expert { layer, index: (step + ahead) % 5 });
        assert!(step < 400 || [0, 2, 3, 4].iter().all(|&ahead| worth(1) > 3.0 * worth(ahead)));
    }
}

#[test]
fn a_cycle_that_does_not_fit_keeps_its_share() {
    let tokens = Vec::from_iter((0..200).map(|token| vec![vec![token % 4]; 30]));
    let hits = ExpertTrace::from_json_lines(&lines(&tokens)).unwrap().replay(60).unwrap();
    assert!(hits[100..].iter().sum::<usize>() > 1400, "{hits:?}");
}

#[test]
fn a_prompt_displaces_nothing_that_decoding_found_popular() {
    let mut tier = Tier::new(60);
    let (model, other) = (tier.add_model(), tier.add_model());
    tier.prompt(model, 2);
    tier.decode(model, 1, 200);
    assert_eq!(tier.popular(model), 48);
    tier.prompt(model, 100);
    assert_eq!(tier.popular(model), 48);

    // Nor does the first prompt of a model that has yet to decode.
    tier.decode(model, 1, 50);
    tier.prompt(other, 1);
    assert_eq!(tier.popular(model), 48);
}

#[test]
fn steady_batches_learn_what_is_popular() {
    for batch in [4, 16] {
        let mut tier = Tier::new(60);
        let model = tier.add_model();
        // Single tokens had other favourites.
        for (step, layer) in model.repeat(100).into_iter().enumerate() {
            tier.step(layer, &[20 + step / 6 % 10, 30]);
        }
        tier.decode(model, batch, 100);
        assert_eq!(tier.popular(model), 48);
    }
}

#[test]
fn a_busier_model_gets_more_room_and_an_idle_one_loses_all() {
    let mut tier = Tier::new(60);
    let (busy, slow) = (tier.add_model(), tier.add_model());
    for _ in 0..100 {
        tier.decode(slow, 1, 1);
        tier.decode(busy, 1, 5);
    }
    let kept = [busy, slow].map(|model| tier.popular(model));
    assert!(kept[0] >= 46 && kept[1] >= 6, "{kept:?}");

    tier.decode(slow, 1, 300);
    assert_eq!([busy, slow].map(|model| tier.popular(model)), [0, 48]);
    // One long pause does not make a layer seem slow.
    for _ in 0..10 {
        tier.decode(busy, 1, 5);
        tier.decode(slow, 1, 1);
    }
    assert!(tier.popular(busy) >= 44);
}

#[test]
fn a_replay_never_looks_ahead_and_holds_a_layers_experts_together() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let (layers, ids) = (rng.usize(1..6), rng.u64(2..40));
        let mut step = |_| {
            let id = |rng: &mut Rng| u64::MAX - rng.u64(..ids).min(rng.u64(..ids));
            Vec::from_iter((0..rng.usize(..7)).map(|_| id(rng)))
        };
        let tokens = Vec::from_iter((0..80).map(|_| Vec::from_iter((0..layers).map(&mut step))));
        let [whole, half] = [&tokens[..], &tokens[..40]]
            .map(|tokens| ExpertTrace::from_json_lines(&lines(tokens)).unwrap());
        let (least, all) = (whole.least_capacity(), whole.experts_by_layer().iter().sum::<usize>());
        let capacity = rng.usize(least..=all);
        let hits = whole.replay(capacity).unwrap();
        assert_eq!(hits[..40], half.replay(capacity).unwrap());
        assert!(
            hits.iter().zip(whole.uses_by_token()).all(|(&hits, uses)| hits <= uses.min(capacity))
        );
        assert_eq!(misses(&whole, whole.replay(usize::MAX).unwrap()), all as f64);
        let error = whole.replay(least - 1).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BudgetTooSmall);
        assert!(error.to_string().ends_with(&format!("the least is {least}")));
    }
    // Expert 1 is the stalest when 0 comes, but is wanted with it.
    let trace =
        ExpertTrace::from_json_lines(&lines(&[[1, 1], [2, 2], [0, 1]].map(|ids| vec![ids.into()])));
    assert_eq!(trace.unwrap().replay_with(2, Wild).unwrap(), [0, 0, 1]);
}

#[test]
fn a_batch_is_stretches_of_the_trace_side_by_side() {
    let parse = |tokens: &[&[u64]]| {
        let tokens = Vec::from_iter(tokens.iter().map(|ids| vec![ids.to_vec(), vec![]]));
        ExpertTrace::from_json_lines(&lines(&tokens)).unwrap()
    };
    let trace = parse(&[&[0], &[1], &[0], &[2], &[3]]);
    assert_eq!(trace.batched(2).unwrap(), parse(&[&[0, 0], &[1, 2]]));
    assert_eq!(trace.batched(2).unwrap().uses_by_token(), [1, 2]);
    assert!(trace.batched(0).is_err() && trace.batched(6).is_err());
}

#[test]
fn a_made_up_routing_has_its_shape_and_follows_its_seed() {
    let make = |seed| ExpertTrace::synthetic(3, 16, 4, 50, seed).unwrap();
    assert!(make(0) == make(0) && make(0) != make(1));
    assert_eq!((make(0).uses_by_token(), make(0).least_capacity()), (vec![12; 50], 4));
    for (layers, experts, chosen) in [(0, 1, 1), (1, 2, 0), (1, 2, 3), (1, 4097, 1), (1025, 1, 1)] {
        assert!(ExpertTrace::synthetic(layers, experts, chosen, 1, 0).is_err());
    }
}

#[test]
fn a_file_is_read_as_people_save_it_or_refused_by_its_line() {
    let clean = ExpertTrace::from_json_lines("{\"experts\":[[7,3],[]]}\n{\"experts\":[[3],[9]]}");
    let saved = "\u{feff} { \"token\": 5, \"experts\" : [[7, 3], []] }\r\n\r\n\u{feff}{\"experts\":[[3],[9]]} \r\n";
    assert_eq!(ExpertTrace::from_json_lines(saved).unwrap(), clean.unwrap());
    let one = "{\"experts\": [[1]]}\n\n";
    for (text, cause) in [
        ("\n".into(), "chooses no experts"),
        (lines(&[vec![vec![]]]), "chooses no experts"),
        (
            format!("{one}{{\"experts\": [[1], [2]]}}"),
            "line 3: it has 2 layers, and the first has 1",
        ),
        (format!("{one}{{\"experts\": [[-1]]}}"), "line 3: invalid value: integer `-1`"),
        (format!("{one}{{\"experts\": [[1"), "line 3: EOF"),
        (format!("$ cat trace\n{one}"), "line 1: expected value"),
        ("{\"experts\": []}".into(), "it has 0 layers"),
        (lines(&[vec![vec![0]; 1025]]), "from 1 to 1024"),
        (lines(&[vec![Vec::from_iter(0..70_000)]]), "limit of 4096"),
        ("x".repeat(17 << 20), "limit of 16 MiB"),
    ] {
        let error = ExpertTrace::from_json_lines(&text).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidData && error.to_string().contains(cause),
            "{error}"
        );
    }
}
