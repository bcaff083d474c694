//! The layers in a candle user's own model.

use std::collections::HashMap;

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::VarBuilder;
use offramp_candle::{ErrorKind, Weights};
use offramp_sched::Runtime;
use offramp_transfer::{Checkpoint, HostStore, IoMode};
use rayon::prelude::*;

fn seeded(shape: &[usize], dtype: DType) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(shape[0] as u64);
    let values = (0..shape.iter().product()).map(|_| rng.f32() - 0.5).collect();
    Tensor::from_vec(values, shape, &Device::Cpu).unwrap().to_dtype(dtype).unwrap()
}

/// About 400 KB of weights, in 64 KiB.
fn offloaded() -> (HashMap<String, Tensor>, Weights, Runtime) {
    let tensors = HashMap::from([
        ("words.weight".to_owned(), seeded(&[1000, 100], DType::BF16)),
        ("up.weight".to_owned(), seeded(&[501, 100], DType::F32)),
        ("up.bias".to_owned(), seeded(&[501], DType::F16)),
        ("counts.weight".to_owned(), seeded(&[2, 2], DType::U8)),
    ]);
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    candle_core::safetensors::save(&tensors, &file).unwrap();
    let runtime = Runtime::builder(HostStore::new(64 << 10).unwrap()).build();
    let weights =
        Weights::new(&runtime, Checkpoint::open(&file, IoMode::default()).unwrap()).unwrap();
    (tensors, weights, runtime)
}

#[test]
fn they_equal_candles_layers_and_their_order_is_learned() -> Result<()> {
    let (tensors, weights, runtime) = offloaded();
    let plain = VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu);
    let (plain_words, plain_up) = (
        candle_nn::embedding(1000, 100, plain.pp("words"))?,
        candle_nn::linear(100, 501, plain.pp("up"))?,
    );
    let (words, up) = (weights.embedding("words")?, weights.linear("up")?);
    for first in 0..4u32 {
        let _pass = runtime.pass();
        let ids = Tensor::new(&[[first, 999, 500], [7, 7, 100 * first]], &Device::Cpu)?;
        let (ours, theirs) =
            (ids.apply(&words)?.apply(&up)?, ids.apply(&plain_words)?.apply(&plain_up)?);
        assert_eq!(ours.dims(), [2, 3, 501]);
        assert!((ours - theirs)?.abs()?.max_all()?.to_scalar::<f32>()? < 1e-5);
    }
    assert_eq!(runtime.stats().planned_passes, 3);
    assert_eq!(
        weights.copy("up.bias")?.to_vec1::<f32>()?,
        plain_up.bias().unwrap().to_vec1::<f32>()?
    );
    Ok(())
}

#[test]
fn wrong_names_types_and_inputs_are_errors() -> Result<()> {
    let (_, weights, _) = offloaded();
    assert_eq!(weights.linear("down").unwrap_err().kind(), ErrorKind::InvalidData);
    let error = weights.linear("counts").unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("U8"), "{error}");
    assert!(weights.linear("up")?.forward(&seeded(&[4, 50], DType::F32)).is_err());
    assert_eq!(weights.linear("up")?.forward(&seeded(&[0, 100], DType::F32))?.dims(), [0, 501]);
    assert!(weights.linear("up")?.forward(&seeded(&[4, 100], DType::U8)).is_err());
    assert!(weights.embedding("words")?.forward(&Tensor::new(&[1.7f32], &Device::Cpu)?).is_err());
    for id in [-1i64, 1000, 1 << 32] {
        assert!(weights.embedding("words")?.forward(&Tensor::new(&[id], &Device::Cpu)?).is_err());
    }
    Ok(())
}

#[test]
fn plain_threads_and_pool_threads_can_share_a_full_budget() {
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    seeded(&[4096, 512], DType::BF16).save_safetensors("up.weight", &file).unwrap();
    let runtime = Runtime::builder(HostStore::new(2 << 20).unwrap()).build();
    let weights =
        Weights::new(&runtime, Checkpoint::open(&file, IoMode::default()).unwrap()).unwrap();
    let (up, input) = (weights.linear("up").unwrap(), seeded(&[1, 512], DType::F32));
    let forward = || up.forward(&input).unwrap().to_vec2::<f32>().unwrap();
    let wanted = forward();
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| (0..5).for_each(|_| assert_eq!(forward(), wanted)));
        }
        (0..40).into_par_iter().for_each(|_| assert_eq!(forward(), wanted));
    });
}
