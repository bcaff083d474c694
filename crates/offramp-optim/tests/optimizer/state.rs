//! One parameter's state, copied from one optimizer to another.

use fastrand::Rng;
use offramp_optim::{AdamW, DType, ErrorKind, Optimizer, Parameter, bf16};
use offramp_sched::Runtime;

use crate::model::{KIB, on_disk, resident};

fn optimizer(runtime: &Runtime, lengths: &[usize]) -> Optimizer {
    let parameters = lengths.iter().enumerate();
    let parameters =
        parameters.map(|(at, &len)| Parameter::new(at.to_string(), [len], DType::BF16));
    Optimizer::builder(runtime).build([(AdamW::default(), parameters)]).unwrap()
}

#[test]
fn an_optimizer_with_other_chunks_goes_on_from_copied_state() {
    for seed in 0..8 {
        let rng = &mut Rng::with_seed(seed);
        let lengths = [rng.usize(..100_000), rng.usize(..9), rng.usize(..40_000)];
        let mut random =
            || lengths.map(|len| Vec::from_iter((0..len).map(|_| bf16::from_f32(rng.f32() - 0.5))));
        let (mut first, mut values) = (optimizer(&resident(), &lengths), random());
        (0..3).for_each(|_| _ = first.step(&mut values, &random()).unwrap());

        let mut second = optimizer(&on_disk(256 * KIB), &lengths);
        for (index, len) in lengths.into_iter().enumerate() {
            assert_eq!(first.state_names(index).unwrap(), ["exp_avg", "exp_avg_sq", "master"]);
            let mut arrays = [(); 3].map(|()| vec![0.0; len]);
            first.read_state(index, &mut arrays.each_mut().map(Vec::as_mut_slice)).unwrap();
            second.write_state(index, 3, &arrays.each_ref().map(Vec::as_slice)).unwrap();
        }
        let mut copies = values.clone();
        for _ in 0..3 {
            let gradients = random();
            first.step(&mut values, &gradients).unwrap();
            second.step(&mut copies, &gradients).unwrap();
        }
        assert!(values == copies, "seed {seed}");
    }
}

#[test]
fn arrays_of_another_number_or_length_are_refused() {
    let (mut optimizer, zeros) = (optimizer(&resident(), &[4]), &[0.0; 4][..]);
    for (index, arrays) in [(0, &[zeros; 2][..]), (0, &[&zeros[1..]; 3]), (1, &[zeros; 3])] {
        let refusal = optimizer.write_state(index, 1, arrays).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidRequest);
    }
    assert_eq!(optimizer.steps(), 0);
}
