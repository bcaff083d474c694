//! One pass with candle's kernels. Only the logits are waited for.

use std::iter::zip;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::ops::{rms_norm, softmax_last_dim};
use candle_nn::rotary_emb::rope_thd;
use offramp_model::Hyperparameters;

use super::model::{Layer, Model};
use super::{Decoder, LayerDone, rope};
use crate::Linear;
use crate::matrix::Matrix;

/// What every layer needs to know of the new tokens' positions.
struct Positions {
    cos: Tensor,
    sin: Tensor,
    /// Minus infinity where a token would see a later one. One token needs none.
    mask: Option<Tensor>,
}

impl Decoder {
    /// `rows` are the tokens' embeddings. `cache` has each layer's keys and then its values, each as `(heads, past, head size)`.
    pub(super) fn pass_on_device(
        &self,
        device: &Device,
        rows: Vec<f32>,
        past: usize,
        cache: &mut Vec<Tensor>,
        layer_done: LayerDone,
    ) -> Result<Vec<f32>> {
        let Model { embedding, layers, norm, head } = &self.model;
        let tokens = rows.len() / self.config.hidden;
        let mut hidden = Tensor::from_vec(rows, (tokens, self.config.hidden), device)?
            .to_dtype(embedding.working_type())?;
        let positions = Positions::new(&self.config, past, &hidden)?;
        for (index, layer) in layers.iter().enumerate() {
            hidden =
                (self.attention_on_device(layer, &hidden, &positions, cache, index)? + hidden)?;
            let input = self.norm_on_device(&layer.mlp_norm, &hidden)?;
            let gated = (layer.gate.on_device(&input)?.silu()? * layer.up.on_device(&input)?)?;
            hidden = (layer.down.on_device(&gated)? + hidden)?;
            layer_done();
        }
        let last = self.norm_on_device(norm, &hidden.narrow(0, tokens - 1, 1)?)?;
        let logits = head.weight.multiply(&last)?;
        logits.to_dtype(DType::F32)?.flatten_all()?.to_vec1()
    }

    fn attention_on_device(
        &self,
        layer: &Layer,
        hidden: &Tensor,
        Positions { cos, sin, mask }: &Positions,
        cache: &mut Vec<Tensor>,
        index: usize,
    ) -> Result<Tensor> {
        let (Hyperparameters { heads, kv_heads, head_size, .. }, tokens) =
            (&self.config, hidden.dim(0)?);
        let input = self.norm_on_device(&layer.attention_norm, hidden)?;
        let project = |projection: &Linear| {
            projection.on_device(&input)?.reshape((1, tokens, (), *head_size))
        };
        let (mut queries, mut keys) = (project(&layer.query)?, project(&layer.key)?);
        let values = project(&layer.value)?;
        if let Some((query_norm, key_norm)) = &layer.head_norms {
            queries = self.norm_on_device(query_norm, &queries)?;
            keys = self.norm_on_device(key_norm, &keys)?;
        }
        let by_head = |by_token: &Tensor| by_token.squeeze(0)?.transpose(0, 1)?.contiguous();
        let keys = extend(cache, 2 * index, by_head(&rope_thd(&keys, cos, sin)?)?)?;
        let values = extend(cache, 2 * index + 1, by_head(&values)?)?;

        // Scaled first, since the raw products can overflow float16.
        let queries = (by_head(&rope_thd(&queries, cos, sin)?)? / (*head_size as f64).sqrt())?;
        let scores = queries.reshape((*kv_heads, (), *head_size))?.matmul(&keys.t()?)?;
        let mut scores = scores.to_dtype(DType::F32)?.reshape((*heads, tokens, ()))?;
        if let Some(mask) = mask {
            scores = scores.broadcast_add(mask)?;
        }
        let shares = softmax_last_dim(&scores)?.to_dtype(values.dtype())?;
        let attended = shares.reshape((*kv_heads, (), values.dim(1)?))?.matmul(&values)?;
        let by_token = attended.reshape((*heads, tokens, *head_size))?.transpose(0, 1)?;
        layer.output.on_device(&by_token.reshape((tokens, ()))?)
    }

    fn norm_on_device(&self, weight: &Matrix, input: &Tensor) -> Result<Tensor> {
        rms_norm(&input.contiguous()?, &weight.vector(input)?, self.config.norm_epsilon)
    }
}

impl Positions {
    fn new(config: &Hyperparameters, past: usize, hidden: &Tensor) -> Result<Self> {
        let (tokens, device) = (hidden.dim(0)?, hidden.device());
        let (sin, cos): (Vec<_>, Vec<_>) =
            rope::turns(config, past..past + tokens).into_iter().unzip();
        let table =
            |values| Tensor::from_vec(values, (tokens, ()), device)?.to_dtype(hidden.dtype());
        let mask = (tokens > 1).then(|| {
            let mut mask = vec![0f32; tokens * (past + tokens)];
            for (position, row) in zip(past.., mask.chunks_mut(past + tokens)) {
                row[position + 1..].fill(f32::NEG_INFINITY);
            }
            Tensor::from_vec(mask, (tokens, ()), device)
        });
        Ok(Self { cos: table(cos)?, sin: table(sin)?, mask: mask.transpose()? })
    }
}

/// Appends `new` to the cache's tensor at `index`. Nothing is changed in place, so clones stay apart.
pub(super) fn extend(cache: &mut Vec<Tensor>, index: usize, new: Tensor) -> Result<Tensor> {
    match cache.get_mut(index) {
        Some(past) => *past = Tensor::cat(&[&past.contiguous()?, &new], 1)?,
        None => cache.push(new),
    }
    Ok(cache[index].clone())
}
