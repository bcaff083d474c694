//! A checkpoint is its own tier.
#![cfg(feature = "candle")]

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use candle_core::{DType, Device, Tensor};
use offramp::Runtime;
use offramp::transfer::StoreKind;
use serde_json::json;

const SIZE: usize = 256;
const LAYERS: usize = 16;
const BUDGET_BYTES: usize = LAYERS * SIZE * SIZE * size_of::<f32>() / 4;

#[test]
fn shards_of_four_times_the_budget_stream_in_place_and_nothing_is_written() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (identity, mut index) =
        (Tensor::eye(SIZE, DType::F32, &Device::Cpu).unwrap(), HashMap::new());
    for layer in 0..LAYERS {
        let (name, shard) = (format!("{layer}.weight"), format!("{layer}.safetensors"));
        let (weights, path) = ((&identity * layer as f64).unwrap(), folder.path().join(&shard));
        weights.save_safetensors(&name, &path).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o444)).unwrap();
        index.insert(name, shard);
    }
    let index = json!({"weight_map": index}).to_string();
    fs::write(folder.path().join("model.safetensors.index.json"), index).unwrap();
    let files = || {
        let entries = fs::read_dir(&folder).unwrap().map(Result::unwrap);
        let modified =
            |entry: fs::DirEntry| (entry.path(), entry.metadata().unwrap().modified().unwrap());
        entries.map(modified).collect::<HashMap<_, _>>()
    };
    let before = files();

    let builder = Runtime::builder().device(offramp::Device::Cpu);
    let runtime = builder.budget(BUDGET_BYTES.to_string().parse().unwrap()).build().unwrap();
    let weights = runtime.open_checkpoint(&folder).unwrap();
    let layers =
        Vec::from_iter((0..LAYERS).map(|layer| weights.linear(&layer.to_string()).unwrap()));
    let ones = Tensor::ones((1, SIZE), DType::F32, &Device::Cpu).unwrap();
    for _ in 0..3 {
        let _pass = runtime.pass();
        for (number, layer) in layers.iter().enumerate() {
            assert_eq!(
                ones.apply(layer).unwrap().to_vec2::<f32>().unwrap(),
                [[number as f32; SIZE]]
            );
        }
    }
    let stats = runtime.stats();
    let mut to_disk =
        stats.links.iter().filter(|link| stats.tiers[link.to].kind == StoreKind::Disk);
    assert!(to_disk.all(|link| link.transfers == 0) && files() == before, "{stats}");
    assert!(stats.tiers[0].peak_bytes <= BUDGET_BYTES as u64, "{stats}");
}
