//! Causal attention over a cache that grows in place.

use std::iter::zip;

use offramp_compute::kernel::Rows;
use offramp_compute::{DType, kernel};
use offramp_model::Hyperparameters;
use rayon::prelude::*;

/// Fewer multiplications than this are not worth handing to another thread.
pub(super) const TASK_WORK: usize = 1 << 16;

/// One key-value head's past, position by position.
#[derive(Clone, Debug, Default)]
pub(super) struct HeadCache {
    pub(super) keys: Vec<f32>,
    pub(super) values: Vec<f32>,
}

impl HeadCache {
    pub(super) fn truncate(&mut self, elements: usize) {
        self.keys.truncate(elements);
        self.values.truncate(elements);
    }
}

/// Adds the new tokens' keys and values to one layer's `cache`, and attends with their queries. `output` starts as zeros.
pub(super) fn attend(
    config: &Hyperparameters,
    cache: &mut [HeadCache],
    [queries, keys, values]: [&[f32]; 3],
    output: &mut [f32],
) {
    let (size, group) = (config.head_size, config.heads / config.kv_heads);
    let past = cache[0].keys.len() / size;
    for (index, (key, value)) in zip(keys.chunks(size), values.chunks(size)).enumerate() {
        cache[index % config.kv_heads].keys.extend(key);
        cache[index % config.kv_heads].values.extend(value);
    }
    let groups =
        queries.par_chunks(group * size).zip(output.par_chunks_mut(group * size)).enumerate();
    let groups = groups.with_min_len(TASK_WORK / (group * cache[0].keys.len()));
    groups.for_each_init(Vec::new, |scores, (index, (queries, outputs))| {
        let (head, visible) = (&cache[index % config.kv_heads], past + index / config.kv_heads + 1);
        scores.resize(group * visible, 0.0);
        let queries =
            Rows { element: DType::F32, bytes: bytemuck::cast_slice(queries), columns: size };
        kernel::product(queries, &head.keys[..visible * size], scores);
        for (scores, output) in zip(scores.chunks_mut(visible), outputs.chunks_mut(size)) {
            kernel::softmax(scores, (size as f32).sqrt().recip());
            kernel::add_weighted(scores, &head.values, output);
        }
    });
}
