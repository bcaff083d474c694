//! A pass's operations with candle's kernels. Only the logits are waited for.

use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use candle_nn::ops::rms_norm;
use candle_nn::rotary_emb::rope_thd;
use offramp_model::Hyperparameters;

use super::device_attention::{self, DeviceCache, MAX_SCORES};
use super::forward::Operations;
use super::{Context, Decoder, LayerDone, rope};
use crate::matrix::Matrix;
use crate::{Error, Linear};

struct OnDevice<'a> {
    config: &'a Hyperparameters,
    cache: &'a mut DeviceCache,
    past: usize,
    cos: Tensor,
    sin: Tensor,
}

impl Decoder {
    /// `rows` are the tokens' embeddings.
    pub(super) fn pass_on_device(
        &self,
        device: &Device,
        rows: Vec<f32>,
        context: &mut Context,
        layer_done: LayerDone,
    ) -> Result<Vec<f32>, Error> {
        let (config, past) = (&self.config, context.tokens);
        let (tokens, element) = (rows.len() / config.hidden, self.model.embedding.working_type());
        let by_token = |values| Tensor::from_vec(values, (tokens, ()), device)?.to_dtype(element);
        let (sin, cos) = rope::turns(config, past..past + tokens).into_iter().unzip();
        let (cos, sin, cache) = (by_token(cos)?, by_token(sin)?, &mut context.on_device);
        let on = &mut OnDevice { config, cache, past, cos, sin };
        let logits = self.model.forward(on, by_token(rows)?, layer_done)?;
        Ok(logits.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?)
    }
}

impl OnDevice<'_> {
    /// `(tokens, heads, head size)`.
    fn heads(&self, values: &Tensor) -> candle_core::Result<Tensor> {
        values.reshape((values.dim(0)?, (), self.config.head_size))
    }
}

impl Operations for OnDevice<'_> {
    type Values = Tensor;

    fn copy(&mut self, values: &Tensor) -> Tensor {
        // No operation writes its input.
        values.clone()
    }

    fn last_token(&mut self, values: Tensor) -> Result<Tensor, Error> {
        Ok(values.narrow(0, values.dim(0)? - 1, 1)?)
    }

    fn add(&mut self, sums: Tensor, terms: Tensor) -> Result<Tensor, Error> {
        Ok((sums + terms)?)
    }

    fn normalize(&mut self, weight: &Arc<Matrix>, values: Tensor) -> Result<Tensor, Error> {
        let runs = values.reshape(((), weight.columns()))?;
        let weight = weight.vector()?.to_dtype(values.dtype())?;
        Ok(rms_norm(&runs, &weight, self.config.norm_epsilon)?.reshape(values.shape())?)
    }

    fn project(&mut self, linear: &Linear, values: &Tensor) -> Result<Tensor, Error> {
        linear.on_device(values)
    }

    fn rotate(&mut self, heads: Tensor) -> Result<Tensor, Error> {
        let turned = rope_thd(&self.heads(&heads)?.unsqueeze(0)?, &self.cos, &self.sin)?;
        Ok(turned.reshape(heads.shape())?)
    }

    fn attend(
        &mut self,
        layer: usize,
        [queries, keys, values]: [Tensor; 3],
    ) -> Result<Tensor, Error> {
        let mut append = |list, new: Tensor| {
            let by_head = self.heads(&new)?.transpose(0, 1)?;
            self.cache.append(list, self.past, &by_head)
        };
        let all = [append(2 * layer, keys)?, append(2 * layer + 1, values)?];
        Ok(device_attention::attend(&self.heads(&queries)?, &all, MAX_SCORES)?)
    }

    fn gate(&mut self, gates: Tensor, values: Tensor) -> Result<Tensor, Error> {
        Ok((gates.silu()? * values)?)
    }
}
