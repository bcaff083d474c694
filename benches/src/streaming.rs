//! The `streaming` benchmark: how far decoding is from the machine's limit, at two sizes of model.

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use clap::Args;
use offramp::candle::{Config, write_synthetic};
use offramp::transfer::{Checkpoint, HostStore, Space};
use rustix::fs::OFlags;
use serde_json::{Value, json};

use crate::samples::Samples;
use crate::weights::contestant::Timing;

/// A name, then the hidden and intermediate sizes, layers, heads and key-value heads. The first is
/// SmolLM2-135M's shape.
const MODELS: [(&str, [u32; 5]); 2] =
    [("270MB", [576, 1536, 30, 9, 3]), ("2.7GB", [2048, 5632, 28, 32, 4])];
const BUDGET_SHARE: f64 = 0.25;
/// About this much is read for each timing, whatever the model's size.
const TIMED_BYTES: u64 = 16 << 30;
const READERS: u64 = 2;
const REQUEST_BYTES: u64 = 2 << 20;
const RING_REQUESTS: u64 = 4;

#[derive(Args)]
pub(crate) struct Options {
    /// A folder with 3 GB free, on the disk to measure [default: the build's]
    #[arg(long)]
    folder: Option<PathBuf>,
    #[arg(long, default_value = "9")]
    rounds: NonZeroUsize,
}

pub(crate) fn run(options: &Options) -> Result<Value> {
    let program = env::current_exe()?;
    let parent = options.folder.as_deref().or(program.parent()).unwrap_or(Path::new("."));
    let models = MODELS.map(|(name, shape)| Ok((name, write_model(parent, shape)?)));
    let models = models.into_iter().collect::<Result<Vec<_>>>()?;
    let (mut samples, mut ratios) = (Samples::default(), Samples::default());
    for round in 1..=options.rounds.get() {
        for (name, folder) in &models {
            let weights = folder.path().join(Checkpoint::SINGLE_FILE);
            let stored_bytes = weights.metadata()?.len();
            let tokens = TIMED_BYTES / stored_bytes;
            let resident = decode(folder.path(), 1.0, tokens)?;
            let rate = read_rate(&weights, tokens)?;
            let streamed = decode(folder.path(), BUDGET_SHARE, tokens)?;
            ensure!(streamed.tokens == resident.tokens, "the budget changed the tokens");

            let costs = streamed.costs.context("the contestant gave no costs")?;
            let limit = (costs.read_bytes_per_token / rate).max(resident.tokens_per_second.recip());
            let time_vs_limit = streamed.tokens_per_second.recip() / limit;
            eprintln!("round {round}: {name}: {time_vs_limit:.2} times the limit");
            ratios.add(format!("time_vs_limit_{name}"), time_vs_limit);
            let must_read = (1.0 - BUDGET_SHARE) * stored_bytes as f64;
            ratios.add(format!("bytes_vs_minimum_{name}"), costs.read_bytes_per_token / must_read);
            samples.add(format!("MiB beyond the budget, {name}"), costs.extra_mib);
            samples.add(format!("tokens/s, {name}"), streamed.tokens_per_second);
            samples.add(format!("read loop GB/s, {name}"), rate / 1e9);
        }
    }
    Ok(json!({"figures": ratios.medians(), "medians": samples.medians()}))
}

fn write_model(parent: &Path, shape: [u32; 5]) -> Result<tempfile::TempDir> {
    let [hidden, intermediate, layers, heads, kv_heads] = shape;
    let config = json!({
        "model_type": "llama", "vocab_size": 49152, "tie_word_embeddings": true,
        "hidden_size": hidden, "intermediate_size": intermediate, "num_hidden_layers": layers,
        "num_attention_heads": heads, "num_key_value_heads": kv_heads,
    });
    let folder = tempfile::tempdir_in(parent)?;
    fs::write(folder.path().join("config.json"), config.to_string())?;
    let file = File::create(folder.path().join(Checkpoint::SINGLE_FILE))?;
    write_synthetic(&Config::from_json(&config.to_string())?, "BF16", 0, &file)?;
    file.sync_all()?;
    Ok(folder)
}

/// In a fresh process, so that its peak memory is this run's.
fn decode(folder: &Path, share: f64, tokens: u64) -> Result<Timing> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["weights-contestant", &format!("{}%", 100.0 * share)]).arg(folder);
    let output = command.arg(format!("--tokens={tokens}")).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "decoding failed: {}", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Bytes a second of a plain loop of direct reads into huge pages.
pub(crate) fn read_rate(path: &Path, passes: u64) -> Result<f64> {
    let file = File::options().read(true).custom_flags(OFlags::DIRECT.bits() as i32).open(path);
    let file = file.context("the folder refuses direct I/O")?;
    let requests = file.metadata()?.len() / REQUEST_BYTES;
    let read = |reader: u64| -> Result<()> {
        let ring_bytes = RING_REQUESTS * REQUEST_BYTES;
        let mut ring = Space::new(HostStore::new(ring_bytes)?).allocate(ring_bytes)?;
        let ring = ring.bytes_mut().context("the ring is in host memory")?;
        for turn in (reader..passes * requests).step_by(READERS as usize) {
            let slot = (turn / READERS % RING_REQUESTS * REQUEST_BYTES) as usize;
            let buffer = &mut ring[slot..][..REQUEST_BYTES as usize];
            file.read_exact_at(buffer, turn % requests * REQUEST_BYTES)?;
        }
        Ok(())
    };
    let start = Instant::now();
    thread::scope(|scope| {
        let readers = Vec::from_iter((0..READERS).map(|reader| scope.spawn(move || read(reader))));
        readers.into_iter().try_for_each(|reader| reader.join().expect("it does not panic"))
    })?;
    Ok((passes * requests * REQUEST_BYTES) as f64 / start.elapsed().as_secs_f64())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_model_that_it_writes_opens() {
        let folder = super::write_model(&std::env::temp_dir(), [8, 16, 1, 2, 1]).unwrap();
        let model = offramp::Model::open(&folder).unwrap();
        assert_eq!(model.config().description().decoder().unwrap().layers, 1);
    }
}
