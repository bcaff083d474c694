//! Your own candle model, offloaded. `diff before.rs after.rs` shows the whole change.

mod after;
mod before;

use std::collections::HashMap;
use std::path::Path;

use candle_core::{Device, Tensor};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const WORDS: usize = 1000;
const WIDTH: usize = 256;
const BLOCKS: usize = 4;

/// 9 MiB of made-up weights.
fn write_checkpoint(path: &Path) -> Result<()> {
    let mut shapes = vec![("words.weight".to_owned(), vec![WORDS, WIDTH])];
    for index in 0..BLOCKS {
        shapes.push((format!("{index}.norm.weight"), vec![WIDTH]));
        for (layer, rows, columns) in [("up", 4 * WIDTH, WIDTH), ("down", WIDTH, 4 * WIDTH)] {
            shapes.push((format!("{index}.{layer}.weight"), vec![rows, columns]));
            shapes.push((format!("{index}.{layer}.bias"), vec![rows]));
        }
    }
    let mut values = (0..).map(|index: u64| (index * index % 8191) as f32 / 40955.0 - 0.1);
    let mut tensors = HashMap::new();
    for (name, shape) in shapes {
        let values = values.by_ref().take(shape.iter().product()).collect();
        tensors.insert(name, Tensor::from_vec::<_, f32>(values, shape, &Device::Cpu)?);
    }
    Ok(candle_core::safetensors::save(&tensors, path)?)
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.safetensors");
    write_checkpoint(&path)?;
    let (plain, offloaded) = (before::Model::load(&path)?, after::Model::load(&path)?);

    for ids in [[5_u32, 9, 2], [999, 0, 7], [1, 1, 1]] {
        let ids = Tensor::new(&ids, &Device::Cpu)?;
        let wanted = plain.forward(&ids)?.flatten_all()?.to_vec1::<f32>()?;
        let got = offloaded.forward(&ids)?.flatten_all()?.to_vec1::<f32>()?;
        // The two sum in different orders, so they are equal up to float32's rounding.
        assert_eq!(wanted.len(), got.len());
        assert!(wanted.iter().zip(&got).all(|(wanted, got)| (wanted - got).abs() < 1e-5));
    }

    let stats = offloaded.runtime.stats();
    assert!(stats.planned_passes > 0 && stats.tiers[0].peak_bytes <= 2 << 20);
    println!("the same outputs from 9 MiB of weights in {} KiB", stats.tiers[0].peak_bytes >> 10);
    Ok(())
}
