//! The time to the first token, with a long prefix in a folder and with no cache at all.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use offramp::candle::Context;
use offramp::prefix_cache::PrefixCache;
use offramp::{Model, Runtime};

use super::Obstacle;
use crate::model::ModelName;
use crate::samples::Samples;

const PREFIX_TOKENS: usize = 1024;
const NEW_TOKENS: usize = 16;

pub(super) fn run(
    name: &ModelName,
    folder: &Path,
    rounds: usize,
    samples: &mut Samples,
) -> Result<Obstacle> {
    let model = match name.folder() {
        Ok(path) => Model::open(path)?,
        Err(cause) => return Ok(Some(cause.to_string())),
    };
    let runtime = Runtime::builder().for_model(&model).build()?;
    let cache = PrefixCache::load(&runtime, &model, |cache| cache.folder(folder, 1 << 32))?;
    let mut rng = fastrand::Rng::with_seed(0);
    let mut prompt: Vec<_> = (0..PREFIX_TOKENS).map(|_| rng.u32(..100)).collect();
    cache.prefill(&prompt, None)?;
    for _ in 0..rounds {
        prompt.truncate(PREFIX_TOKENS);
        prompt.extend((0..NEW_TOKENS).map(|_| rng.u32(..100)));
        let start = Instant::now();
        let logits = cache.decoder().forward(&prompt, &mut Context::default())?;
        samples.add("first token uncached ms", 1e3 * start.elapsed().as_secs_f64());

        // The cache keeps nothing in memory, so the prefix comes from the disk.
        cache.blocks().flush();
        let start = Instant::now();
        let prefill = cache.prefill(&prompt, None)?;
        samples.add("first token cached ms", 1e3 * start.elapsed().as_secs_f64());
        ensure!(prefill.restored_tokens == PREFIX_TOKENS, "the prefix was not restored");
        ensure!(prefill.logits == logits, "the cache changed the logits");
    }
    Ok(None)
}
