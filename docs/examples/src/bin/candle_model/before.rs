use std::path::Path;

use candle_core::{DType, Device, Tensor};
use candle_nn::{Embedding, Linear, RmsNorm, VarBuilder};

use crate::{BLOCKS, Result, WIDTH, WORDS};

pub struct Model {
    words: Embedding,
    blocks: Vec<(RmsNorm, Linear, Linear)>,
}

impl Model {
    pub fn load(path: &Path) -> Result<Self> {
        let tensors = candle_core::safetensors::load(path, &Device::Cpu)?;
        let weights = VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu);
        let words = candle_nn::embedding(WORDS, WIDTH, weights.pp("words"))?;
        let mut blocks = Vec::new();
        for index in 0..BLOCKS {
            let norm = candle_nn::rms_norm(WIDTH, 1e-5, weights.pp(format!("{index}.norm")))?;
            let up = candle_nn::linear(WIDTH, 4 * WIDTH, weights.pp(format!("{index}.up")))?;
            let down = candle_nn::linear(4 * WIDTH, WIDTH, weights.pp(format!("{index}.down")))?;
            blocks.push((norm, up, down));
        }
        Ok(Self { words, blocks })
    }

    pub fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let mut hidden = ids.apply(&self.words)?;
        for (norm, up, down) in &self.blocks {
            hidden = (hidden.apply(norm)?.apply(up)?.silu()?.apply(down)? + hidden)?;
        }
        Ok(hidden)
    }
}
