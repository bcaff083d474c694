//! Causal attention over pages, of which only a few need be in memory at once.
//!
//! A sweep takes as many queries as there is room to keep scores for. It goes through their keys,
//! and then through their values. Every sum is in the order that it has without pages.

use std::iter::zip;
use std::ops::Range;

use offramp_compute::kernel::Rows;
use offramp_compute::{DType, Helpers, kernel};
use offramp_model::Hyperparameters;

use super::attention::TASK_WORK;
use super::pages::{Pages, runs};
use crate::Error;

/// What one lease of a sweep is for.
struct Batch {
    heads: Range<usize>,
    /// Counted from the first new one.
    tokens: Range<usize>,
    of_values: bool,
    pages: Range<usize>,
}

/// Adds the keys and values of the tokens after `past` to `layer`'s pages, and attends with their
/// queries. `output` starts as zeros.
///
/// `scores` grows up to `max_scores`, or to those of one token's use of one head.
pub(super) fn attend(
    config: &Hyperparameters,
    cache: &mut Pages,
    (layer, past): (usize, usize),
    (scores, max_scores): (&mut Vec<f32>, usize),
    [queries, keys, values]: [&[f32]; 3],
    output: &mut [f32],
) -> Result<(), Error> {
    let Hyperparameters { layers, kv_heads, head_size: size, .. } = *config;
    let (group, count) = (config.heads / kv_heads, keys.len() / (kv_heads * size));
    let lists_of = |layer: usize| 2 * kv_heads * layer..2 * kv_heads * (layer + 1);
    cache.append(lists_of(layer), past..past + count, |list, token| {
        let start = (token * kv_heads + list % kv_heads) * size;
        bytemuck::cast_slice(&[keys, values][list / kv_heads][start..][..size])
    })?;

    let (each, window) = (cache.room.page_tokens, cache.room.window);
    // Each query's scores, and then room for one page's as the kernel leaves them.
    let stride = group * (past + count + each);
    let fit = (max_scores / stride).max(1);
    let (most_heads, most_tokens) = ((fit / count).clamp(1, window.min(kv_heads)), fit.min(count));
    let sweeps = runs(kv_heads, most_heads)
        .flat_map(|heads| runs(count, most_tokens).map(move |tokens| (heads.clone(), tokens)));
    let batches = sweeps.flat_map(|(heads, tokens)| {
        let seen = (past + tokens.end).div_ceil(each);
        let leases = [false, true].into_iter().flat_map(move |of_values| {
            runs(seen, window / most_heads).map(move |pages| (of_values, pages))
        });
        leases.map(move |(of_values, pages)| Batch {
            heads: heads.clone(),
            tokens: tokens.clone(),
            of_values,
            pages,
        })
    });
    let lists = |Batch { heads, of_values, .. }: &Batch| {
        let first = lists_of(layer).start + usize::from(*of_values) * kv_heads;
        first + heads.start..first + heads.end
    };

    let mut batches = batches.peekable();
    let needed = scores.len().max(most_heads * most_tokens * stride);
    scores.reserve_exact(needed - scores.len());
    scores.resize(needed, 0.0);
    while let Some(batch) = batches.next() {
        let lease = cache.read(lists(&batch), batch.pages.clone())?;
        match batches.peek() {
            Some(next) => cache.prefetch(lists(next), next.pages.clone())?,
            None => cache.prefetch_layer(lists_of((layer + 1) % layers))?,
        }
        let Batch { heads, tokens, of_values, pages } = batch;
        let groups = zip(queries.chunks(group * size), output.chunks_mut(group * size)).enumerate();
        let groups = groups.take(tokens.end * kv_heads).skip(tokens.start * kv_heads);
        let groups = groups.filter(|(index, _)| heads.contains(&(index % kv_heads)));
        let mut tasks = Vec::from_iter(zip(groups, scores.chunks_mut(stride)));
        let work = group * size * (past + count).min(pages.len() * each);
        Helpers::shared().share_out(tasks.chunks_mut(TASK_WORK.div_ceil(work)), |tasks| {
            for ((index, (queries, outputs)), scores) in tasks {
                let visible = past + *index / kv_heads + 1;
                let (scores, of_page) = scores.split_at_mut(group * visible);
                if of_values && pages.start == 0 {
                    let scale = (size as f32).sqrt().recip();
                    scores.chunks_mut(visible).for_each(|scores| kernel::softmax(scores, scale));
                }
                let first = (*index % kv_heads - heads.start) * pages.len();
                for (position, page) in
                    zip(first.., pages.start..pages.end.min(visible.div_ceil(each)))
                {
                    let seen = page * each..visible.min((page + 1) * each);
                    let rows = &bytemuck::cast_slice(lease.bytes(position))[..seen.len() * size];
                    let scores = scores.chunks_mut(visible).map(|all| &mut all[seen.clone()]);
                    if of_values {
                        zip(scores, outputs.chunks_mut(size))
                            .for_each(|(scores, sums)| kernel::add_weighted(scores, rows, sums));
                    } else {
                        let bytes = bytemuck::cast_slice(queries);
                        let queries = Rows { element: DType::F32, bytes, columns: size };
                        kernel::product(queries, rows, &mut of_page[..group * seen.len()]);
                        zip(scores, of_page.chunks(seen.len()))
                            .for_each(|(scores, found)| scores.copy_from_slice(found));
                    }
                }
            }
        });
    }
    Ok(())
}
