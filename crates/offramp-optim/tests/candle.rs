//! The implementation of `candle_nn::Optimizer`.

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Tensor, Var};
use candle_nn::{Init, Optimizer as _, ParamsAdamW, VarMap};
use offramp_optim::candle::{Config, Offloaded, named_vars};
use offramp_optim::{AdamW, Optimizer, Sgd, StepOptions};
use offramp_sched::Runtime;
use offramp_transfer::{DiskEngine, DiskStore, HostStore, IoMode};

const FOLDER: &str = env!("CARGO_TARGET_TMPDIR");
const CPU: &Device = &Device::Cpu;

fn runtime() -> Runtime {
    let spill = DiskStore::spill(FOLDER, 1 << 30, IoMode::default()).unwrap();
    let engine = DiskEngine::new(&spill).unwrap();
    Runtime::builder(HostStore::new(64 << 10).unwrap()).tier(spill, engine).build()
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_dtype(DType::F32).unwrap().to_vec1().unwrap()
}

fn gradient_for(var: &Var, gradient: Tensor) -> GradStore {
    let mut grads = GradStore::default();
    grads.insert(var, gradient);
    grads
}

#[test]
fn it_trains_as_candles_own_adamw_does() -> candle_core::Result<()> {
    fn train<O: candle_nn::Optimizer>(config: O::Config) -> candle_core::Result<Vec<f32>> {
        let ramp = Tensor::arange(0f32, 12_000.0, CPU)?.sin()?;
        let (weight, bias) =
            (Var::from_tensor(&ramp.reshape((120, 100))?)?, Var::new(0.5f32, CPU)?);
        let (unused, whole) = (Var::new(1f32, CPU)?, Var::new(1u32, CPU)?);
        let mut optimizer = O::from_slice(&[&weight, &unused, &whole, &bias], config)?;
        for step in 0..10 {
            optimizer.set_learning_rate(0.01 / f64::from(step + 1));
            // The transpose makes a gradient that is not contiguous.
            optimizer.backward_step(&weight.t()?.broadcast_add(&bias)?.sqr()?.sum_all()?)?;
        }
        assert_eq!(optimizer.learning_rate(), 0.001);
        Ok([values(&weight), values(&bias), values(&unused)].concat())
    }
    let ours = train::<Offloaded>(Config::new(&runtime(), ParamsAdamW::default()))?;
    let theirs = train::<candle_nn::AdamW>(ParamsAdamW::default())?;
    assert!(ours.iter().zip(theirs).all(|(ours, theirs)| (ours - theirs).abs() < 1e-5));
    assert!(ours[12_000] < 0.48);
    Ok(())
}

#[test]
fn a_checkpoint_resumes_by_name_and_loads_as_a_model() -> candle_core::Result<()> {
    let model = || {
        let map = VarMap::new();
        for (name, dtype) in [("a", DType::F32), ("b", DType::BF16), ("c", DType::F16)] {
            map.get(3001, name, Init::Const(1.0), dtype, CPU).unwrap();
        }
        let builder = Optimizer::builder(&runtime()).clip_norm(1.0);
        let rule = AdamW { learning_rate: 0.1, ..AdamW::default() };
        (Offloaded::with_groups(builder, [(rule, named_vars(&map))]).unwrap(), map)
    };
    let all = |map: &VarMap| Vec::from_iter(named_vars(map).iter().map(|(_, var)| values(var)));
    let step = |optimizer: &mut Offloaded, map: &VarMap| {
        let mut grads = GradStore::default();
        // Each gradient is its variable's own storage.
        map.all_vars().iter().for_each(|var| _ = grads.insert(var, var.as_tensor().clone()));
        optimizer.accumulate(&grads).unwrap();
        optimizer.step(&grads).unwrap();
    };
    let folder = tempfile::tempdir_in(FOLDER)?;
    let (path, (mut first, first_map)) = (folder.path().join("checkpoint"), model());
    step(&mut first, &first_map);
    assert!(first.last_step().unwrap().gradient_norm > Some(100.0));
    first.save(&path)?;

    let mut loaded = model().1;
    loaded.load(&path)?;
    assert!(
        all(&loaded) == all(&first_map) && all(&loaded).concat().iter().all(|&value| value < 0.95)
    );
    let (mut second, second_map) = model();
    second.restore(&path)?;
    step(&mut first, &first_map);
    step(&mut second, &second_map);
    assert_eq!(all(&first_map), all(&second_map));
    Ok(())
}

#[test]
fn subsets_of_variables_step_as_all_of_them_do() -> candle_core::Result<()> {
    let train = |in_subsets: bool| {
        let ramp = Tensor::arange(0f32, 3001.0, CPU)?.sin()?;
        let vars = [DType::F32, DType::BF16, DType::F16]
            .map(|dtype| Var::from_tensor(&ramp.to_dtype(dtype).unwrap()).unwrap());
        let named = vars.iter().map(|var| (format!("{:?}", var.dtype()), var.clone()));
        let builder = Optimizer::builder(&runtime()).clip_norm(1.0);
        let mut optimizer = Offloaded::with_groups(builder, [(AdamW::default(), named)])?;
        let (stranger, whole) = (Var::new(1f32, CPU)?, Var::new(1u32, CPU)?);
        for _ in 0..3 {
            let mut grads = GradStore::default();
            vars.iter().for_each(|var| _ = grads.insert(var, var.sqr().unwrap()));
            if !in_subsets {
                optimizer.accumulate(&grads)?;
                optimizer.step(&grads)?;
                continue;
            }
            vars.iter().try_for_each(|var| optimizer.accumulate_subset([var], &grads))?;
            let options = StepOptions::default().norm(optimizer.gradient_norm(&grads)?);
            let refusal = optimizer.step_subset([&vars[0], &stranger], &grads, options);
            assert!(refusal.unwrap_err().to_string().contains("not the optimizer's"));
            optimizer.step_subset([&vars[2], &whole, &vars[0], &vars[2]], &grads, options)?;
            optimizer.step_subset([&vars[1]], &grads, options)?;
        }
        assert!(values(&vars[0]) != values(&ramp));
        candle_core::Result::Ok((vars.map(|var| values(&var)), optimizer.last_step()))
    };
    assert!(train(true)? == train(false)?);
    Ok(())
}

#[test]
fn thousands_of_small_variables_and_a_tied_one_are_each_updated_once() -> candle_core::Result<()> {
    let mut vars = Vec::from_iter((0..5000).map(|_| Var::new(1f32, CPU).unwrap()));
    let mut grads = GradStore::default();
    let shared = Tensor::new(2f32, CPU)?;
    vars.iter().for_each(|var| _ = grads.insert(var, shared.clone()));
    vars.push(vars[0].clone());
    let rule = Sgd { learning_rate: 0.25, ..Sgd::default() };
    Offloaded::new(vars.clone(), Config::new(&runtime(), rule))?.step(&grads)?;
    assert!(vars.iter().all(|var| values(var) == [0.5]));
    Ok(())
}

#[test]
fn bad_input_is_named_and_changes_nothing() -> candle_core::Result<()> {
    let says = |error: String, words| assert!(error.contains(words), "{error}");
    let config = Config::new(&runtime(), AdamW::default());
    says(
        Offloaded::new(vec![Var::new(1f64, CPU)?], config.clone()).unwrap_err().to_string(),
        "F64",
    );

    let var = Var::ones((2, 3), DType::F32, CPU)?;
    let mut optimizer = Offloaded::new(vec![var.clone()], config)?;
    let ones = |shape, dtype| gradient_for(&var, Tensor::ones(shape, dtype, CPU).unwrap());
    says(optimizer.step(&ones((3, 2), DType::F32)).unwrap_err().to_string(), "[3, 2]");
    says(optimizer.step(&ones((2, 3), DType::U8)).unwrap_err().to_string(), "U8");
    says(optimizer.save("unwritten").unwrap_err().to_string(), "names");
    optimizer.set_learning_rate(f64::NAN);
    says(optimizer.step(&ones((2, 3), DType::F32)).unwrap_err().to_string(), "learning_rate");
    assert_eq!(values(&var), [1.0; 6]);
    optimizer.set_learning_rate(0.1);
    optimizer.step(&ones((2, 3), DType::F32))
}

#[test]
fn a_variable_that_is_set_between_steps_goes_on_from_there() -> candle_core::Result<()> {
    for dtype in [DType::F32, DType::BF16, DType::F16] {
        let var = Var::ones(20, dtype, CPU)?;
        let rule = Sgd { learning_rate: 0.25, ..Sgd::default() };
        let mut optimizer = Offloaded::new(vec![var.clone()], Config::new(&runtime(), rule))?;
        let grads = gradient_for(&var, var.ones_like()?);
        optimizer.step(&grads)?;
        var.set(&var.clamp(0.0, 0.5)?)?;
        optimizer.step(&grads)?;
        assert_eq!(values(&var), [0.25; 20]);
    }
    Ok(())
}
