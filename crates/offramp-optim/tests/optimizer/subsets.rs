//! Calls on some of the parameters: what they compute, and what they move.

use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use offramp_optim::{AdamW, DType, Error, ErrorKind, Optimizer, Parameter, Step, StepOptions};
use offramp_sched::Runtime;

use crate::model::{Array, FOLDER, KIB, Model, faulty, on_disk, resident};

/// All of `count` indices, shuffled and cut into subsets.
fn subsets(count: usize, rng: &mut Rng) -> Vec<Vec<usize>> {
    let mut indices = Vec::from_iter(0..count);
    rng.shuffle(&mut indices);
    indices.chunk_by(|_, _| rng.bool()).map(Vec::from).collect()
}

fn step(
    model: &mut Model,
    subset: &[usize],
    gradients: &[Option<Array>],
    options: StepOptions,
) -> Result<Step, Error> {
    let mut arrays = Vec::from_iter(model.arrays.iter_mut().map(Some));
    let given = |&index: &usize| (index, arrays[index].take().unwrap(), gradients[index].as_ref());
    model.optimizer.step_subset(subset.iter().map(given), options)
}

fn accumulate(model: &mut Model, subset: &[usize], gradients: &[Option<Array>]) {
    let given = subset.iter().map(|&index| (index, gradients[index].as_ref()));
    model.optimizer.accumulate_subset(given).unwrap();
}

#[test]
fn any_division_into_subsets_gives_the_bits_of_whole_steps() {
    let folder = tempfile::tempdir_in(FOLDER).unwrap();
    let path = folder.path().join("checkpoint");
    for seed in 0..16 {
        let rng = &mut Rng::with_seed(seed);
        let runtime = match seed % 4 {
            0 => resident(),
            1 => on_disk(rng.u64(256..512) * KIB),
            _ => faulty(rng.u64(64..512) * KIB, seed).0,
        };
        let (clips, chunk_bytes) =
            (rng.bool(), rng.u64(..runtime.budget_bytes() / 3) >> rng.u8(..3));
        let builders = [&resident(), &runtime].map(Optimizer::builder);
        let [plain, builder] = builders.map(|it| if clips { it.clip_norm(20.0) } else { it });
        let mut whole = Model::new(plain, seed);
        let mut model = Model::new(builder.chunk_bytes(chunk_bytes), seed);
        let (count, is_in_a_pass) = (model.arrays.len(), rng.bool());
        let mut order = subsets(count, rng);
        for _ in 0..6 {
            let _pass = is_in_a_pass.then(|| runtime.pass());
            if rng.u8(..3) == 0 {
                order = subsets(count, rng);
            }
            for _ in 0..rng.u8(..3) {
                let gradients = model.gradients(rng.u64(..));
                whole.optimizer.accumulate(gradients.iter().map(Option::as_ref)).unwrap();
                order.iter().for_each(|subset| accumulate(&mut model, subset, &gradients));
            }
            let (mut gradients, scale) = (model.gradients(rng.u64(..)), 0.5 + rng.f64());
            if clips && rng.u8(..5) == 0 {
                gradients[16] = Some(Array::F32(vec![f32::NAN; 1024]));
            }
            let given = || gradients.iter().map(Option::as_ref);
            let mut options = StepOptions::default().scale(scale);
            let expected = whole.optimizer.step_with(&mut whole.arrays, given(), options).unwrap();
            if clips {
                let norm = model.optimizer.gradient_norm(given().map(Into::into).enumerate());
                options = options.norm(norm.unwrap() * scale);
            }
            for subset in &order {
                let found = step(&mut model, subset, &gradients, options).unwrap();
                assert!(found == expected || found.skipped && expected.skipped, "seed {seed}");
                if rng.u8(..20) == 0 {
                    model.optimizer.save(&path, &model.arrays).unwrap();
                    step(&mut model, &order[0], &gradients, options).unwrap();
                    model.optimizer.restore(&path, &mut model.arrays).unwrap();
                }
            }
            assert!(model.bits() == whole.bits(), "seed {seed}");
        }
    }
}

#[test]
fn the_other_parameters_keep_their_counts_and_their_accumulated_gradients() {
    let new = || Model::new(Optimizer::builder(&faulty(128 * KIB, 0).0), 1);
    let (mut model, mut whole) = (new(), new());
    // Neighbours in one chunk.
    let (stepped, skipped, waiting) = (2, 3, 4);
    let gradients = (0..).map(|seed| model.gradients(seed));
    let gradients = { gradients }.find(|all| all[2..5].iter().all(Option::is_some)).unwrap();
    let (none, options) = (vec![None; gradients.len()], StepOptions::default());
    accumulate(&mut model, &[waiting, skipped, stepped], &gradients);
    step(&mut model, &[stepped], &none, options).unwrap();
    assert!(step(&mut model, &[skipped], &none, options.norm(f64::NAN)).unwrap().skipped);
    step(&mut model, &[], &none, options).unwrap();
    let counts = [stepped, skipped, waiting].map(|index| model.optimizer.steps_of(index).unwrap());
    assert_eq!(counts, [1, 0, 0]);

    let only = |wanted| {
        let all = gradients.iter().enumerate();
        all.map(move |(index, gradient)| gradient.as_ref().filter(|_| index == wanted))
    };
    whole.optimizer.step(&mut whole.arrays, only(stepped)).unwrap();
    whole.optimizer.accumulate(only(waiting)).unwrap();
    assert!(model.bits() == whole.bits());
}

#[test]
fn a_failed_subset_has_changed_nothing_or_needs_a_restore() {
    let folder = tempfile::tempdir_in(FOLDER).unwrap();
    let (path, mut retries, mut restores) = (folder.path().join("checkpoint"), 0, 0);
    for seed in 0..8 {
        let (runtime, engine) = faulty(256 * KIB, seed);
        let mut model = Model::new(Optimizer::builder(&runtime), seed);
        let mut sound = Model::new(Optimizer::builder(&resident()), seed);
        let order = subsets(model.arrays.len(), &mut Rng::with_seed(seed));
        for round in 0..2 {
            let (gradients, options) = (model.gradients(round), StepOptions::default());
            for subset in &order {
                model.optimizer.save(&path, &model.arrays).unwrap();
                engine.adjust(|faults| faults.failed_share = 0.5);
                let outcome = step(&mut model, subset, &gradients, options);
                engine.adjust(|faults| faults.failed_share = 0.0);
                let Err(error) = outcome else { continue };
                if error.kind() == ErrorKind::NeedsRestore {
                    let refusal = step(&mut model, &[], &gradients, options).unwrap_err();
                    assert_eq!(refusal.kind(), ErrorKind::NeedsRestore);
                    model.optimizer.restore(&path, &mut model.arrays).unwrap();
                    restores += 1;
                } else {
                    retries += 1;
                }
                step(&mut model, subset, &gradients, options).unwrap();
            }
            sound.step(round);
        }
        assert!(model.bits() == sound.bits(), "seed {seed}");
    }
    assert!(retries > 0 && restores > 0);
}

/// Layers of a weight and a bias, with the biases in a group of their own, as is usual.
struct Layers {
    runtime: Runtime,
    optimizer: Optimizer,
    arrays: Vec<Vec<f32>>,
    gradient: Vec<f32>,
}

impl Layers {
    /// A chunk has 2048 values.
    fn new(count: usize, weight_len: usize) -> Self {
        let runtime = faulty(256 * KIB, 0).0;
        let groups = [weight_len, 24].map(|len| {
            let new = move |layer| Parameter::new(format!("{len} {layer}"), [len], DType::F32);
            (AdamW::default(), (0..count).map(new))
        });
        let optimizer = Optimizer::builder(&runtime).threads(1).build(groups).unwrap();
        let arrays = [vec![vec![1.0; weight_len]; count], vec![vec![1.0; 24]; count]].concat();
        Self { runtime, optimizer, arrays, gradient: vec![1.0; weight_len] }
    }

    fn step_whole(&mut self) {
        let gradients = Vec::from_iter(self.arrays.iter().map(|it| &self.gradient[..it.len()]));
        self.optimizer.step(&mut self.arrays, gradients).unwrap();
    }

    fn step_layer(&mut self, layer: usize) {
        let bias = self.arrays.len() / 2 + layer;
        let [weights, biases] = self.arrays.get_disjoint_mut([layer, bias]).unwrap();
        let subset = [(bias, biases, &self.gradient[..24]), (layer, weights, &self.gradient[..])];
        self.optimizer.step_subset(subset, StepOptions::default()).unwrap();
    }

    fn backward(&mut self) {
        (0..self.arrays.len() / 2).rev().for_each(|layer| self.step_layer(layer));
    }

    fn moved_bytes(&self) -> u64 {
        self.runtime.stats().links.iter().map(|link| link.bytes).sum()
    }

    /// What four iterations move, as a share of reading and writing all the state in each.
    fn traffic(&mut self, iterate: impl Fn(&mut Self)) -> f64 {
        let before = self.moved_bytes();
        (0..4).for_each(|_| iterate(self));
        (self.moved_bytes() - before) as f64 / (8 * self.optimizer.state_bytes()) as f64
    }
}

#[test]
fn layer_by_layer_moves_what_whole_steps_do_and_in_a_pass_runs_on_a_plan() {
    // From many layers in a chunk to a layer that is larger than the budget.
    for (count, len) in [(1500, 100), (120, 1500), (40, 5000), (20, 11_000), (6, 40_000)] {
        let new = || Layers::new(count, len);
        let (mut whole, mut alone, mut enclosed) = (new(), new(), new());
        let expected = whole.traffic(Layers::step_whole);
        let unplanned = alone.traffic(Layers::backward);
        let in_a_pass = |layers: &mut Layers| {
            let runtime = layers.runtime.clone();
            let _pass = runtime.pass();
            layers.backward();
        };
        let planned = enclosed.traffic(in_a_pass);
        println!(
            "{count} x {len}: {expected:.2} whole, {unplanned:.2} alone, {planned:.2} in a pass"
        );
        assert!(unplanned.max(planned) < 1.15 * expected);
        assert!(alone.arrays == whole.arrays && enclosed.arrays == whole.arrays);
        // The longest order is planned on a thread, while its passes go on.
        let start = std::time::Instant::now();
        while count > 1000 && enclosed.runtime.stats().planned_passes < 3 {
            assert!(start.elapsed().as_secs() < 60);
            in_a_pass(&mut enclosed);
        }
        let stats = [alone, enclosed].map(|layers| layers.runtime.stats());
        assert_eq!(
            stats.each_ref().map(|stats| (stats.planned_passes, stats.departures)),
            [(0, 0), (3, 0)]
        );
        assert_eq!(stats[0].passes, 0);
    }
}

#[test]
fn one_plan_covers_weights_accumulation_and_steps_whatever_room_it_leaves() {
    for aside_bytes in [0, 128 * KIB] {
        let mut layers = Layers::new(20, 5000);
        let runtime = layers.runtime.clone();
        let _room = runtime.set_aside(aside_bytes).unwrap();
        let weights = Vec::from_iter((0..20).map(|_| runtime.create("weight", 16 * KIB).unwrap()));
        weights.iter().for_each(|weight| _ = runtime.acquire([weight.overwrite()]).unwrap());
        for _ in 0..4 {
            let _pass = runtime.pass();
            for is_last in [false, false, true] {
                for layer in (0..20).rev() {
                    drop(runtime.acquire([weights[layer].read()]).unwrap());
                    let gradient = [(layer, &layers.gradient)];
                    match is_last {
                        true => layers.step_layer(layer),
                        false => layers.optimizer.accumulate_subset(gradient).unwrap(),
                    }
                }
            }
        }
        let stats = runtime.stats();
        assert_eq!((stats.planned_passes, stats.departures), (3, 0), "{aside_bytes} set aside");
    }
}

#[test]
fn one_layer_moves_only_its_own_chunks() {
    let mut layers = Layers::new(100, 4096);
    let before = layers.moved_bytes();
    (0..10).for_each(|_| layers.step_layer(3));
    // Two chunks and at most two of biases come in, and as many make room.
    assert!((1..=8 * 16 * KIB).contains(&(layers.moved_bytes() - before)));
}

#[test]
fn without_a_pass_the_layer_that_followed_last_time_is_read_ahead() {
    let mut layers = Layers::new(100, 8192);
    let loaded = |layers: &Layers| {
        let links = layers.runtime.stats().links;
        links.iter().filter(|link| link.to == 0).map(|link| link.bytes).sum::<u64>()
    };
    let load_after = |layers: &mut Layers, order: [usize; 3], wanted_layers: u64| {
        let before = loaded(layers);
        order.into_iter().for_each(|layer| layers.step_layer(layer));
        let deadline = Instant::now() + Duration::from_secs(60);
        while loaded(layers) - before < wanted_layers * 64 * KIB {
            assert!(Instant::now() < deadline, "nothing was read ahead");
            thread::sleep(Duration::from_millis(1));
        }
        (loaded(layers) - before) / (64 * KIB)
    };
    layers.backward();
    // Takes the whole budget, so that no state stays in it.
    let filler = layers.runtime.create("filler", 256 * KIB).unwrap();
    drop(layers.runtime.acquire([filler.overwrite().then_discard()]).unwrap());
    assert_eq!(load_after(&mut layers, [99, 98, 97], 4), 4);
}
