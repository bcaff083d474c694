use std::thread;
use std::time::Duration;

use fastrand::Rng;
use offramp_optim::{
    AdamW, DType, ErrorKind, Optimizer, Parameter, StepOptions, Values, ValuesMut, bf16, f16,
};

use crate::model::{Array, FOLDER, KIB, Model, faulty, on_disk, resident};

#[test]
fn no_bit_depends_on_the_budget_the_tier_the_chunks_or_the_threads() {
    let train = |builder: offramp_optim::Builder, seed| {
        let mut model = Model::new(builder.clip_norm(50.0), seed);
        let steps = (0..6).map(|step| {
            (3..step).for_each(|extra| model.accumulate(100 * step + extra));
            model.step(step)
        });
        (Vec::from_iter(steps), model.bits())
    };
    for seed in 0..4 {
        let expected = train(Optimizer::builder(&resident()).threads(1), seed);
        assert!(expected.0.iter().all(|step| step.gradient_norm.unwrap() > 50.0));
        let rng = &mut Rng::with_seed(seed);
        let (delayed, engine) = faulty(rng.u64(64..512) * KIB, seed);
        engine.adjust(|faults| faults.max_delay = Duration::from_micros(50));
        for runtime in [resident(), on_disk(rng.u64(256..512) * KIB), delayed] {
            let chunk_bytes = rng.u64(..runtime.budget_bytes() / 3);
            let builder = Optimizer::builder(&runtime).threads(rng.usize(1..5));
            assert!(train(builder.chunk_bytes(chunk_bytes), seed) == expected, "seed {seed}");
        }
    }
}

#[test]
fn narrow_parameters_are_their_master_copy_rounded() {
    // Updates far below either type's spacing, which would be lost without a master copy.
    let rule = AdamW { learning_rate: 1e-4, ..AdamW::default() };
    let types = [DType::F32, DType::BF16, DType::F16];
    let parameters = types.map(|dtype| Parameter::new(format!("{dtype:?}"), [3], dtype));
    let mut optimizer = Optimizer::builder(&resident()).build([(rule, parameters)]).unwrap();
    let (start, gradient) = ([1.0, -2.0, 0.75], [0.5f32, 0.25, -1.0]);
    let (mut wide, mut brain, mut half) =
        (start, start.map(bf16::from_f32), start.map(f16::from_f32));
    for _ in 0..200 {
        let parameters: [offramp_optim::ValuesMut; 3] =
            [(&mut wide).into(), (&mut brain).into(), (&mut half).into()];
        optimizer.step(parameters, [&gradient; 3]).unwrap();
    }
    assert!(wide[0] < 0.99);
    assert_eq!((brain, half), (wide.map(bf16::from_f32), wide.map(f16::from_f32)));
    assert_eq!(optimizer.state_bytes(), 3 * (8 + 12 + 12));
}

#[test]
fn a_step_with_a_non_finite_gradient_is_skipped_whole() {
    let mut model = Model::new(Optimizer::builder(&faulty(128 * KIB, 0).0).skip_non_finite(), 1);
    assert!(!model.step(0).skipped);
    let before = model.bits();
    for (poison, is_accumulated) in
        [(f32::NAN, false), (f32::INFINITY, false), (1e21, false), (f32::NAN, true)]
    {
        let mut gradients = model.gradients(1);
        // The 1024 values of the last group, long after the first chunk.
        gradients[16] = Some(Array::F32([vec![1.0; 1023], vec![poison]].concat()));
        if is_accumulated {
            model.optimizer.accumulate(gradients.iter().map(Option::as_ref)).unwrap();
            gradients = model.gradients(2);
        }
        let step = model.optimizer.step(&mut model.arrays, gradients.iter().map(Option::as_ref));
        assert!(step.unwrap().skipped && model.bits() == before);
    }
    let mut huge = model.gradients(1);
    huge[16] = Some(Array::F32(vec![1e17; 1024]));
    let step = model.optimizer.step(&mut model.arrays, huge.iter().map(Option::as_ref));
    assert!(!step.unwrap().skipped && model.optimizer.steps() == 2);

    let mut clipping = Model::new(Optimizer::builder(&resident()).clip_norm(1.0), 1);
    huge[16] = Some(Array::F32(vec![1e30; 1024]));
    let step = clipping.optimizer.step(&mut clipping.arrays, huge.iter().map(Option::as_ref));
    assert!(!step.unwrap().skipped);
}

#[test]
fn a_supplied_norm_takes_the_place_of_the_measured_one() {
    let new = || Model::new(Optimizer::builder(&resident()).clip_norm(1.0), 2);
    let mut measuring = new();
    let norm = measuring.step(0).gradient_norm.unwrap();
    for (supplied, is_same) in [(norm, true), (2.0 * norm, false), (f64::NAN, false)] {
        let mut model = new();
        let (gradients, options) = (model.gradients(0), StepOptions::default().norm(supplied));
        let gradients = gradients.iter().map(Option::as_ref);
        let step = model.optimizer.step_with(&mut model.arrays, gradients, options).unwrap();
        assert_eq!((step.skipped, model.bits() == measuring.bits()), (supplied.is_nan(), is_same));
    }
}

#[test]
fn steps_run_on_a_plan_and_report_what_moved() {
    let runtime = on_disk(256 * KIB);
    let parameters = (0..4000).map(|index| Parameter::new(index.to_string(), [50], DType::F32));
    let mut optimizer =
        Optimizer::builder(&runtime).build([(AdamW::default(), parameters)]).unwrap();
    let (mut arrays, gradients) = (vec![[1f32; 50]; 4000], vec![[1f32; 50]; 4000]);
    for _ in 0..5 {
        optimizer.step(&mut arrays, &gradients).unwrap();
    }
    let (stats, summary) = (runtime.stats(), optimizer.stats());
    assert_eq!((stats.planned_passes, stats.departures), (4, 0));
    let loaded = stats.links.iter().find(|link| link.to == 0).unwrap().bytes as f64;
    // A page for each tensor would be ten times the state.
    assert!((0.8..1.1).contains(&(loaded / 5.0 / optimizer.state_bytes() as f64)), "{stats}");
    assert!(summary.transfers_to_cpu > 0 && summary.transfers_to_gpu == 0);
    assert!((1..=256 << 10).contains(&summary.total_cpu_memory_bytes));
}

#[test]
fn it_shares_a_budget_and_a_pass_with_other_tenants() {
    let runtime = faulty(256 * KIB, 0).0;
    let tenants = Vec::from_iter((0..24).map(|index| {
        let tensor = runtime.create("tenant", 16 * KIB).unwrap();
        runtime.acquire([tensor.overwrite()]).unwrap().bytes_mut(0).fill(index);
        (tensor, index)
    }));
    let read_all = || {
        for &(tensor, index) in &tenants {
            assert!(runtime.acquire([tensor.read()]).unwrap().bytes(0) == [index; 16 << 10]);
        }
    };
    let mut model = Model::new(Optimizer::builder(&runtime), 3);
    let mut alone = Model::new(Optimizer::builder(&resident()), 3);
    for _ in 0..4 {
        let _pass = runtime.pass();
        read_all();
        model.accumulate(0);
        model.step(1);
    }
    assert_eq!(runtime.stats().planned_passes, 3);
    thread::scope(|scope| {
        scope.spawn(|| (0..20).for_each(|_| read_all()));
        (0..4).for_each(|step| _ = model.step(step));
    });
    for _ in 0..4 {
        alone.accumulate(0);
        alone.step(1);
    }
    (0..4).for_each(|step| _ = alone.step(step));
    assert!(model.bits() == alone.bits());
}

#[test]
fn in_room_that_is_set_aside_it_leaves_another_tenants_plan_alone() {
    let runtime = faulty(512 * KIB, 0).0;
    let mut model = Model::new(Optimizer::builder(&runtime).set_aside_bytes(128 * KIB), 3);
    let weights = Vec::from_iter((0..64).map(|_| runtime.create("weight", 16 * KIB).unwrap()));
    weights.iter().for_each(|weight| _ = runtime.acquire([weight.overwrite()]).unwrap());
    for step in 0..5 {
        let pass = runtime.pass();
        weights.iter().for_each(|weight| _ = pass.acquire([weight.read()]).unwrap());
        drop(pass);
        model.accumulate(step);
        model.step(step);
    }
    assert_eq!((runtime.stats().planned_passes, runtime.stats().departures), (4, 0));
}

#[test]
fn dropping_it_frees_its_state() {
    let runtime = resident();
    let mut model = Model::new(Optimizer::builder(&runtime), 4);
    model.accumulate(0);
    assert!(runtime.stats().tiers[0].used_bytes > model.optimizer.state_bytes());
    drop(model);
    assert_eq!(runtime.stats().tiers[0].used_bytes, 0);
}

#[test]
fn after_a_failure_in_mid_step_only_a_restore_is_accepted() {
    let folder = tempfile::tempdir_in(FOLDER).unwrap();
    let (path, mut refusals) = (folder.path().join("checkpoint"), 0);
    for seed in 0..6 {
        let (runtime, engine) = faulty(64 * KIB, seed);
        let mut model = Model::new(Optimizer::builder(&runtime), seed);
        let mut sound = Model::new(Optimizer::builder(&resident()), seed);
        model.optimizer.save(&path, &model.arrays).unwrap();
        engine.adjust(|faults| (faults.failed_share, faults.short_share) = (0.2, 0.2));
        let outcome = model.try_step(0);
        engine.adjust(|faults| (faults.failed_share, faults.short_share) = (0.0, 0.0));
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NeedsRestore) {
            refusals += 1;
            let gradients = model.gradients(0);
            let errors = [
                model.try_step(0).unwrap_err(),
                model.optimizer.accumulate(gradients.iter().map(Option::as_ref)).unwrap_err(),
                model.optimizer.save(&path, &model.arrays).unwrap_err(),
            ];
            assert!(errors.iter().all(|error| error.kind() == ErrorKind::NeedsRestore));
            model.optimizer.restore(folder.path().join("missing"), &mut model.arrays).unwrap_err();
            model.try_step(0).unwrap_err();
            model.optimizer.restore(&path, &mut model.arrays).unwrap();
        }
        if outcome.is_err() {
            model.step(0);
        }
        sound.step(0);
        assert!(model.bits() == sound.bits(), "seed {seed}");
    }
    assert!(refusals > 0);
}

#[test]
fn a_write_to_a_16_bit_parameter_is_kept_and_the_other_values_keep_their_masters() {
    let sgd = offramp_optim::Sgd { learning_rate: 1.0, ..Default::default() };
    let parameters =
        [Parameter::new("b", [37], DType::BF16), Parameter::new("h", [37], DType::F16)];
    let mut optimizer = Optimizer::builder(&resident()).build([(sgd, parameters)]).unwrap();
    let (mut brain, mut half) = ([bf16::ONE; 37], [f16::ONE; 37]);
    // Too small a step to show in either type.
    let (tiny, gradient) = (1.0 / 8192.0, [1.0f32 / 8192.0; 37]);
    optimizer.step([ValuesMut::from(&mut brain), (&mut half).into()], [&gradient; 2]).unwrap();
    for at in [3, 36] {
        (brain[at], half[at]) = (bf16::from_f32(0.5), f16::from_f32(0.5));
    }
    let masters = |optimizer: &Optimizer, arrays: [Values; 2], steps: f32| {
        let folder = tempfile::tempdir_in(FOLDER).unwrap();
        optimizer.save(folder.path().join("saved"), arrays).unwrap();
        let saved = std::fs::read(folder.path().join("saved")).unwrap();
        let saved = safetensors::SafeTensors::deserialize(&saved).unwrap();
        let mut wanted = [1.0 - (steps + 1.0) * tiny; 37];
        (wanted[3], wanted[36]) = (0.5 - steps * tiny, 0.5 - steps * tiny);
        for name in ["offramp.master.b", "offramp.master.h"] {
            assert_eq!(saved.tensor(name).unwrap().data(), wanted.map(f32::to_le_bytes).concat());
        }
    };
    masters(&optimizer, [(&brain).into(), (&half).into()], 0.0);
    optimizer.step([ValuesMut::from(&mut brain), (&mut half).into()], [&gradient; 2]).unwrap();
    assert_eq!((brain[3].to_f32(), half[36].to_f32()), (0.5, 0.5));
    masters(&optimizer, [(&brain).into(), (&half).into()], 1.0);
}
