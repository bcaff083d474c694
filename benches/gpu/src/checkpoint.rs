//! A Llama with random weights, so that the benchmark needs no network.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use offramp_compute::DType;
use serde_json::{Map, json};

const VOCABULARY: usize = 32_000;
const LAYERS: usize = 16;
const HEAD_SIZE: usize = 64;
const HEADS_FOR_EACH_KV_HEAD: usize = 4;
const ONE: u16 = 0x3F80;
/// With any sign and fraction, a weight's size is from 1/64 to 1/32.
const WEIGHT_EXPONENT: u16 = 0x3C80;
const SIGN_AND_FRACTION: u16 = 0x807F;

/// Writes a model of this width into `folder`, and returns the bytes of its weights.
pub(crate) fn write(folder: &Path, hidden: usize, dtype: DType) -> Result<u64> {
    let (heads, keys, wide) = (hidden / HEAD_SIZE, hidden / HEADS_FOR_EACH_KV_HEAD, 4 * hidden);
    let config = json!({
        "model_type": "llama", "architectures": ["LlamaForCausalLM"], "dtype": "bfloat16",
        "vocab_size": VOCABULARY, "hidden_size": hidden, "intermediate_size": wide,
        "num_hidden_layers": LAYERS, "num_attention_heads": heads,
        "num_key_value_heads": heads / HEADS_FOR_EACH_KV_HEAD, "tie_word_embeddings": false,
    });
    fs::write(folder.join("config.json"), config.to_string())?;

    let layer = [
        ("input_layernorm", vec![hidden]),
        ("self_attn.q_proj", vec![hidden, hidden]),
        ("self_attn.k_proj", vec![keys, hidden]),
        ("self_attn.v_proj", vec![keys, hidden]),
        ("self_attn.o_proj", vec![hidden, hidden]),
        ("post_attention_layernorm", vec![hidden]),
        ("mlp.gate_proj", vec![wide, hidden]),
        ("mlp.up_proj", vec![wide, hidden]),
        ("mlp.down_proj", vec![hidden, wide]),
    ];
    let mut tensors = vec![
        ("model.embed_tokens".to_owned(), vec![VOCABULARY, hidden]),
        ("model.norm".to_owned(), vec![hidden]),
        ("lm_head".to_owned(), vec![VOCABULARY, hidden]),
    ];
    for index in 0..LAYERS {
        let named = |(name, shape)| (format!("model.layers.{index}.{name}"), shape);
        tensors.extend(layer.clone().map(named));
    }

    let (mut header, mut end) = (Map::new(), 0);
    header.insert("__metadata__".into(), json!({"format": "pt"}));
    for (name, shape) in &tensors {
        let offsets = [end, end + dtype.bytes() * shape.iter().product::<usize>()];
        let entry = json!({"dtype": dtype.name(), "shape": shape, "data_offsets": offsets});
        header.insert(format!("{name}.weight"), entry);
        end = offsets[1];
    }
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    let (mut file, mut rng) =
        (File::create(folder.join("model.safetensors"))?, fastrand::Rng::with_seed(0));
    file.write_all(&[&(header.len() as u64).to_le_bytes()[..], &header].concat())?;
    for (_, shape) in &tensors {
        let mut bytes = vec![0; 2 * shape.iter().product::<usize>()];
        rng.fill(&mut bytes);
        for value in bytes.as_chunks_mut().0 {
            let weight = u16::from_le_bytes(*value) & SIGN_AND_FRACTION | WEIGHT_EXPONENT;
            *value = if shape.len() == 1 { ONE } else { weight }.to_le_bytes();
        }
        if dtype != DType::BF16 {
            let drawn = std::mem::take(&mut bytes);
            DType::BF16.widen(&drawn).for_each(|value| dtype.narrow(value, &mut bytes));
        }
        file.write_all(&bytes)?;
    }
    Ok(end as u64)
}
