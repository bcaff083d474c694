use offramp_optim::{
    AdamW, Builder, DType, Error, ErrorKind, Optimizer, Parameter, Rule, Sgd, StepOptions,
};

use crate::model::{Array, KIB, Model, on_disk, resident};

#[track_caller]
fn refused<T>(outcome: Result<T, Error>, words: &str) {
    let error = outcome.err().expect("it was accepted");
    assert!(
        error.kind() == ErrorKind::InvalidRequest && error.to_string().contains(words),
        "{error}"
    );
}

fn build(builder: Builder, rule: impl Into<Rule>, shape: &[usize]) -> Result<Optimizer, Error> {
    builder.build([(rule, [Parameter::new("w", shape, DType::F32)])])
}

#[test]
fn a_wrong_hyperparameter_is_named() {
    let (runtime, adamw, sgd) = (resident(), AdamW::default(), Sgd::default());
    let builder = || Optimizer::builder(&runtime);
    let rules: [(Rule, _); 8] = [
        (AdamW { learning_rate: -1.0, ..adamw }.into(), "learning_rate"),
        (AdamW { learning_rate: 1e300, ..adamw }.into(), "learning_rate"),
        (AdamW { beta1: 1.0, ..adamw }.into(), "beta1"),
        (AdamW { beta2: f64::NAN, ..adamw }.into(), "beta2"),
        (AdamW { epsilon: 1e-60, ..adamw }.into(), "epsilon"),
        (AdamW { weight_decay: f64::INFINITY, ..adamw }.into(), "weight_decay"),
        (Sgd { momentum: -0.1, ..sgd }.into(), "momentum"),
        (Sgd { nesterov: true, ..sgd }.into(), "nesterov"),
    ];
    let mut optimizer = build(builder(), adamw, &[4]).unwrap();
    for (rule, name) in rules {
        refused(build(builder(), rule, &[4]), name);
        refused(optimizer.set_rule(0, rule), name);
    }
    refused(optimizer.set_rule(0, sgd), "keeps the state");
    refused(optimizer.set_learning_rate(1, 0.1), "no group 1");
    assert_eq!(optimizer.rules(), [adamw.into()]);
    refused(build(builder().clip_norm(0.0), adamw, &[4]), "clip_norm");
    refused(build(builder().threads(0), adamw, &[4]), "threads");
}

#[test]
fn a_wrong_parameter_is_named() {
    let builder = || Optimizer::builder(&resident());
    refused(build(builder(), AdamW::default(), &[usize::MAX, 2]), "2^40");
    for (names, words) in [(["a", "a"], "two parameters"), (["a", "offramp.crc32"], "reserve")] {
        let parameters = names.map(|name| Parameter::new(name, [1], DType::F32));
        refused(builder().build([(AdamW::default(), parameters)]), words);
    }
}

#[test]
fn state_without_room_is_refused_and_leaves_nothing_behind() {
    for runtime in [resident(), on_disk(4 * KIB)] {
        let error = build(Optimizer::builder(&runtime), AdamW::default(), &[2 << 20]).unwrap_err();
        assert!(
            error.kind() == ErrorKind::BudgetTooSmall && error.to_string().contains("smallest"),
            "{error}"
        );
        build(Optimizer::builder(&runtime), AdamW::default(), &[500]).unwrap();
    }
}

#[test]
fn a_subset_is_not_clipped_or_skipped_by_its_own_norm() {
    let builder = || Optimizer::builder(&resident());
    for (builder, option) in
        [(builder().clip_norm(1.0), "clip_norm"), (builder().skip_non_finite(), "skip_non_finite")]
    {
        let (mut optimizer, mut array) = (build(builder, Sgd::default(), &[1]).unwrap(), [1f32]);
        refused(optimizer.step_subset([(0, &mut array, &[2f32])], StepOptions::default()), option);
        assert_eq!((array, optimizer.steps()), ([1.0], 0));
    }
}

#[test]
fn a_wrong_array_is_refused_before_anything_changes() {
    let mut model = Model::new(Optimizer::builder(&resident()), 0);
    model.accumulate(0);
    let (before, gradients) = (model.bits(), model.gradients(1));
    let Model { optimizer, arrays, .. } = &mut model;
    let given = || gradients.iter().map(Option::as_ref);
    let short = Array::F32(vec![1.0; 1023]);
    let wrong = || given().take(16).chain([Some(&short), None]);

    refused(optimizer.step(&mut arrays[1..], given()), "given 17 arrays");
    refused(optimizer.step(&mut *arrays, given().skip(1)), "given 17 gradients");
    refused(optimizer.step(&mut *arrays, wrong()), "its gradient has 1023 values");
    refused(optimizer.accumulate(wrong()), "\"tensor 17\" has the shape [1024]");
    let options = StepOptions::default();
    refused(optimizer.step_with(&mut *arrays, given(), options.scale(f64::NAN)), "scale");
    refused(optimizer.step_with(&mut *arrays, given(), options.norm(-1.0)), "negative");
    let mut step = |indices: [usize; 2], gradient: &Array| {
        let subset = indices.into_iter().zip(&mut arrays[16..]);
        optimizer.step_subset(subset.map(|(index, array)| (index, array, gradient)), options)
    };
    refused(step([16, 18], &short), "no parameter 18");
    refused(step([16, 16], &short), "\"tensor 17\" is given twice");
    refused(step([16, 17], &short), "its gradient has 1023 values");
    refused(step([17, 16], &short), "but its array");
    refused(optimizer.accumulate_subset([(usize::MAX, &short)]), "no parameter");
    refused(optimizer.accumulate_subset([(16, &short)]), "its gradient has 1023 values");
    refused(optimizer.gradient_norm([(16, (&short).into())]), "its gradient has 1023 values");
    refused(optimizer.steps_of(18), "no parameter 18");
    let other_type = match arrays[17] {
        Array::F32(_) => Array::F16(Vec::new()),
        _ => Array::F32(Vec::new()),
    };
    let last = std::mem::replace(&mut arrays[17], other_type);
    refused(optimizer.step(&mut *arrays, given()), "but its array is F");
    refused(optimizer.save("unwritten", &*arrays), "but its array is F");
    arrays[17] = last;
    assert!(model.bits() == before);
}
