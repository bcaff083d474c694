use std::path::Path;

use candle_core::Tensor;
use candle_nn::RmsNorm;
use offramp::candle::{Embedding, Linear};

use crate::{BLOCKS, Result};

pub struct Model {
    pub runtime: offramp::Runtime,
    words: Embedding,
    blocks: Vec<(RmsNorm, Linear, Linear)>,
}

impl Model {
    pub fn load(path: &Path) -> Result<Self> {
        let runtime = offramp::Runtime::builder().budget("2MiB".parse()?).build()?;
        let weights = runtime.open_checkpoint(path)?;
        let words = weights.embedding("words")?;
        let mut blocks = Vec::new();
        for index in 0..BLOCKS {
            let norm = RmsNorm::new(weights.copy(&format!("{index}.norm.weight"))?, 1e-5);
            let up = weights.linear(&format!("{index}.up"))?;
            let down = weights.linear(&format!("{index}.down"))?;
            blocks.push((norm, up, down));
        }
        Ok(Self { runtime, words, blocks })
    }

    pub fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let _pass = self.runtime.pass();
        let mut hidden = ids.apply(&self.words)?;
        for (norm, up, down) in &self.blocks {
            hidden = (hidden.apply(norm)?.apply(up)?.silu()?.apply(down)? + hidden)?;
        }
        Ok(hidden)
    }
}
