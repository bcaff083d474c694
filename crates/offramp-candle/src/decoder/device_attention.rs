//! Causal attention with candle's kernels, over keys and values that grow in place.

use std::sync::Arc;

use candle_core::{DType, Result, Tensor};
use candle_nn::ops::softmax_last_dim;

/// The most scores that are worked on at once.
pub(super) const MAX_SCORES: usize = 1 << 24;
/// Room grows by an eighth, and in whole steps of this many tokens.
const GROWTH_TOKENS: usize = 256;

/// Each layer's keys and then its values, as `(heads, room for tokens, head size)`.
///
/// Clones share them, and a shared one is copied before it is written.
#[derive(Clone, Debug, Default)]
pub(super) struct DeviceCache(Vec<Arc<Tensor>>);

/// The most room that a cache of `tokens` has.
pub(super) fn room_for(tokens: usize) -> usize {
    (tokens + tokens / 8).next_multiple_of(GROWTH_TOKENS)
}

impl DeviceCache {
    /// Puts `new`, which is `(heads, tokens, head size)`, after the first `past` tokens of a list.
    /// It returns them all. Lists are begun in order.
    pub(super) fn append(&mut self, list: usize, past: usize, new: &Tensor) -> Result<Tensor> {
        let (heads, tokens, size) = new.dims3()?;
        let has_room = self
            .0
            .get_mut(list)
            .and_then(Arc::get_mut)
            .is_some_and(|all| all.dims()[1] >= past + tokens);
        if !has_room {
            let shape = (heads, room_for(past + tokens), size);
            let grown = Tensor::zeros(shape, new.dtype(), new.device())?;
            match self.0.get_mut(list) {
                Some(old) => {
                    grown.slice_set(&old.narrow(1, 0, past)?.contiguous()?, 1, 0)?;
                    *old = grown.into();
                }
                None => self.0.push(grown.into()),
            }
        }
        self.0[list].slice_set(&new.contiguous()?, 1, past)?;
        self.0[list].narrow(1, 0, past + tokens)
    }

    pub(super) fn lists(&self) -> impl Iterator<Item = &Tensor> {
        self.0.iter().map(|all| &**all)
    }
}

/// Attends with `queries`, which are `(tokens, heads, head size)` and belong to the last of the
/// tokens that `keys` and `values` have. The result has a row for each.
pub(super) fn attend(
    queries: &Tensor,
    [keys, values]: &[Tensor; 2],
    max_scores: usize,
) -> Result<Tensor> {
    let ((tokens, heads, size), all) = (queries.dims3()?, keys.dim(1)?);
    // Scaled first, since the raw products can overflow float16.
    let queries = (queries / (size as f64).sqrt())?;
    let each = (max_scores / (heads * all)).max(1);
    if tokens <= each {
        return attend_at_once(&queries, keys, values);
    }
    let attended = Tensor::zeros((tokens, heads * size), queries.dtype(), queries.device())?;
    for first in (0..tokens).step_by(each) {
        let count = each.min(tokens - first);
        let seen = |list: &Tensor| list.narrow(1, 0, all - tokens + first + count);
        let part = attend_at_once(&queries.narrow(0, first, count)?, &seen(keys)?, &seen(values)?)?;
        attended.slice_set(&part, 0, first)?;
    }
    Ok(attended)
}

fn attend_at_once(queries: &Tensor, keys: &Tensor, values: &Tensor) -> Result<Tensor> {
    let ((tokens, heads, size), (kv_heads, all, _)) = (queries.dims3()?, keys.dims3()?);
    let by_group = queries.transpose(0, 1)?.contiguous()?.reshape((kv_heads, (), size))?;
    let scores = by_group.matmul(&keys.t()?)?.to_dtype(DType::F32)?;
    let mut scores = scores.reshape((heads, tokens, all))?;
    if tokens > 1 {
        let hide = |at: usize| if at % tokens > at / tokens { f32::NEG_INFINITY } else { 0.0 };
        let later = Vec::from_iter((0..tokens * tokens).map(hide));
        let later = Tensor::from_vec(later, (tokens, tokens), queries.device())?;
        scores = scores.broadcast_add(&later.pad_with_zeros(1, all - tokens, 0)?)?;
    }
    let shares = softmax_last_dim(&scores)?.to_dtype(values.dtype())?;
    let attended = shares.reshape((kv_heads, (), all))?.matmul(values)?;
    attended.reshape((heads, tokens, size))?.transpose(0, 1)?.contiguous()?.reshape((tokens, ()))
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;

    fn seeded(rng: &mut fastrand::Rng, shape: [usize; 3]) -> Tensor {
        let values = Vec::from_iter((0..shape.iter().product()).map(|_| 4.0 * rng.f32() - 2.0));
        Tensor::from_vec(values, &shape, &Device::Cpu).unwrap()
    }

    fn distance(a: &Tensor, b: &Tensor) -> f32 {
        (a - b).unwrap().abs().unwrap().max_all().unwrap().to_scalar().unwrap()
    }

    #[test]
    fn any_limit_on_the_scores_gives_the_same_result() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for _ in 0..40 {
            let (tokens, past, group) = (rng.usize(1..12), rng.usize(..9), rng.usize(1..4));
            let queries = seeded(rng, [tokens, 2 * group, 4]);
            let lists = [(); 2].map(|()| seeded(rng, [2, past + tokens, 4]));
            let [whole, parts] =
                [MAX_SCORES, rng.usize(..300)].map(|most| attend(&queries, &lists, most).unwrap());
            assert!(distance(&whole, &parts) < 1e-5);
        }
    }

    #[test]
    fn a_list_grows_in_place_and_its_clones_stay_apart() {
        let (rng, mut cache) = (&mut fastrand::Rng::with_seed(0), DeviceCache::default());
        let (all, mut rooms) = (seeded(rng, [2, 600, 3]), Vec::new());
        for past in 0..600 {
            let found = cache.append(0, past, &all.narrow(1, past, 1).unwrap()).unwrap();
            assert_eq!(distance(&found, &all.narrow(1, 0, past + 1).unwrap()), 0.0);
            rooms.push(cache.0[0].id());
        }
        rooms.dedup();
        assert_eq!(rooms.len(), 3);
        let kept = cache.clone();
        cache.append(0, 10, &seeded(rng, [2, 5, 3])).unwrap();
        assert_eq!(distance(&kept.0[0].narrow(1, 0, 600).unwrap(), &all), 0.0);
    }
}
