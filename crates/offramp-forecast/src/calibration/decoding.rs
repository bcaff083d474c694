//! Times the real decoder on synthetic models, resident and streaming.

use std::fs::File;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use offramp_candle::{Config, Context, Decoder, Weights, write_synthetic};
use offramp_sched::Runtime;
use offramp_topo::host::FreeMemory;
use offramp_transfer::{Checkpoint, HostStore, IoMode};
use offramp_util::median;

use super::profile::MAX_SPREAD;
use super::{Compute, Duplex, Streaming};
use crate::{Error, ErrorKind};

/// Two widths tell the cost of a byte from that of a layer or a transfer.
const WIDTHS: [u64; 2] = [1024, 384];
const HEAD_SIZE: u64 = 64;
const QUERIES_PER_KEY: u64 = 2;
const VOCABULARY: u32 = 256;
/// Each model is larger than most CPUs' caches, unless that would take too long to make.
const MAX_MODEL_BYTES: f64 = (256 << 20) as f64;
const GENERATED_BYTES_PER_SECOND: f64 = 150e6;
/// Making a model may take one part in this many of the time.
const MAKING_SHARE: f64 = 6.0;
const STREAMING_BUDGET_SHARE: u64 = 4;
const PROMPT_TOKENS: u32 = 32;
const LONG_CONTEXT: u32 = 1024;
/// These are timed after one more, which finds its prefetches done.
const TOKENS_PER_TURN: u32 = 3;

struct Model {
    config: Config,
    file: File,
    layers: u64,
}

struct Runner {
    runtime: Runtime,
    decoder: Decoder,
    bytes: f64,
    layers: f64,
    turns: Vec<Turn>,
}

/// Means over one turn's tokens.
struct Turn {
    seconds: f64,
    stall_seconds: f64,
    link_seconds: f64,
    streamed_bytes: f64,
    moves: f64,
}

/// The time that some bytes took, in a number of pieces.
struct Timing {
    seconds: f64,
    bytes: f64,
    pieces: f64,
}

pub(super) fn measure(
    folder: &Path,
    drive: Duplex,
    time: Duration,
) -> Result<(Compute, Streaming), Error> {
    let began = Instant::now();
    let attention_products_per_second = time_attention(folder)?;
    let [wide, narrow] = make_models(folder, drive, time)?;
    let mut resident = [wide.load(1)?, narrow.load(1)?];
    let mut streaming = [wide.load(STREAMING_BUDGET_SHARE)?, narrow.load(STREAMING_BUDGET_SHARE)?];
    let products_per_second = time_products(&resident[0])?;
    // Turns alternate, so that a busy moment costs each of them alike.
    loop {
        resident.iter_mut().chain(&mut streaming).try_for_each(Runner::take_turn)?;
        if began.elapsed() > time {
            break;
        }
    }

    let decoding = resident.each_ref().map(|runner| Timing {
        seconds: runner.typical(|turn| turn.seconds),
        bytes: runner.bytes,
        pieces: runner.layers,
    });
    let moving = streaming.each_ref().map(|runner| Timing {
        seconds: runner.typical(|turn| turn.link_seconds),
        bytes: runner.typical(|turn| turn.streamed_bytes),
        pieces: runner.typical(|turn| turn.moves),
    });
    let busy =
        streaming.iter().map(|runner| runner.typical(|turn| turn.seconds - turn.stall_seconds));
    let added_seconds = busy.sum::<f64>() - decoding[0].seconds - decoding[1].seconds;
    let compute_seconds_per_byte = added_seconds.max(0.0) / (moving[0].bytes + moving[1].bytes);
    let (bytes_per_second, seconds_per_layer) = separate(decoding);
    let compute = Compute {
        bytes_per_second,
        seconds_per_layer,
        products_per_second,
        attention_products_per_second,
        spread: resident
            .iter()
            .chain(&streaming)
            .map(Runner::spread)
            .fold(0.0, f64::max)
            .min(MAX_SPREAD),
    };
    let (bytes_per_second, seconds_per_move) = separate(moving);
    Ok((compute, Streaming { bytes_per_second, seconds_per_move, compute_seconds_per_byte }))
}

/// The rate and the cost of a piece that explain both timings. Where noise would make that cost
/// negative, or most of the time, it is limited and the two timings' sum is explained instead.
fn separate([few, many]: [Timing; 2]) -> (f64, f64) {
    let scale = many.bytes / few.bytes;
    let per_piece = (many.seconds - few.seconds * scale) / (many.pieces - few.pieces * scale);
    let (seconds, pieces) = (few.seconds + many.seconds, few.pieces + many.pieces);
    let per_piece = per_piece.max(0.0).min(seconds / pieces / 2.0);
    ((few.bytes + many.bytes) / (seconds - pieces * per_piece), per_piece)
}

fn make_models(folder: &Path, drive: Duplex, time: Duration) -> Result<[Model; 2], Error> {
    // Both are written at once, and each turn reads most of one several times.
    let rate = GENERATED_BYTES_PER_SECOND
        .min(drive.outward.bytes_per_second / 2.0)
        .min(drive.inward.bytes_per_second / f64::from(2 * TOKENS_PER_TURN));
    let memory_bytes = FreeMemory::here().map_or(f64::MAX, |free| free.usable_bytes() as f64 / 4.0);
    let bytes = (rate * time.as_secs_f64() / MAKING_SHARE).min(MAX_MODEL_BYTES).min(memory_bytes);
    let make = |width: u64| {
        // Attention has three squares of weights, and the MLP eight.
        let layers = (bytes as u64 / (2 * 11 * width * width)).max(1);
        Model::write(folder, width, width / HEAD_SIZE, layers)
    };
    thread::scope(|scope| {
        let narrow = thread::Builder::new().spawn_scoped(scope, || make(WIDTHS[1]));
        let refusal = |cause| Error::new(ErrorKind::Io, format!("cannot start a thread: {cause}"));
        let (narrow, wide) = (narrow.map_err(refusal)?, make(WIDTHS[0]));
        Ok([wide?, narrow.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?])
    })
}

/// Weights times tokens a second, for a short prompt.
fn time_products(runner: &Runner) -> Result<f64, Error> {
    let seconds = time_forward(&runner.decoder, PROMPT_TOKENS, &mut Context::default())?;
    Ok(runner.bytes / 2.0 * f64::from(PROMPT_TOKENS) / seconds)
}

/// Attention's products a second, on a model that is little else.
fn time_attention(folder: &Path) -> Result<f64, Error> {
    let heads = 16;
    let runner = Model::write(folder, HEAD_SIZE, heads, 1)?.load(1)?;
    let mut context = Context::default();
    time_forward(&runner.decoder, LONG_CONTEXT, &mut context)?;
    let seconds = (0..16).map(|_| time_forward(&runner.decoder, 1, &mut context));
    let products = 2 * heads * HEAD_SIZE * u64::from(LONG_CONTEXT);
    Ok(products as f64 / median(seconds.collect::<Result<_, _>>()?))
}

fn time_forward(decoder: &Decoder, tokens: u32, context: &mut Context) -> Result<f64, Error> {
    let (tokens, start) = (Vec::from_iter((0..tokens).map(|id| id % VOCABULARY)), Instant::now());
    decoder.forward(&tokens, context)?;
    Ok(start.elapsed().as_secs_f64())
}

impl Model {
    fn write(folder: &Path, width: u64, heads: u64, layers: u64) -> Result<Self, Error> {
        let config = serde_json::json!({
            "model_type": "llama", "vocab_size": VOCABULARY, "tie_word_embeddings": true,
            "hidden_size": width, "intermediate_size": width / 24 * 64, "num_hidden_layers": layers,
            "num_attention_heads": heads, "num_key_value_heads": heads / QUERIES_PER_KEY,
            "head_dim": HEAD_SIZE,
        });
        let config = Config::from_json(&config.to_string())?;
        let write = || {
            let file = tempfile::tempfile_in(folder)?;
            write_synthetic(&config, "BF16", 0, &file)?;
            file.sync_data().map(|()| file)
        };
        let file = write().map_err(|cause| {
            Error::new(ErrorKind::Io, format!("cannot write in {}: {cause}", folder.display()))
        })?;
        Ok(Self { config, file, layers })
    }

    /// A decoder with one part in `share` of the model resident.
    fn load(&self, share: u64) -> Result<Runner, Error> {
        let checkpoint = Checkpoint::open(offramp_util::path_of(&self.file), IoMode::default())?;
        let footprint = self.config.footprint(&checkpoint);
        let host = HostStore::new(footprint.resident_budget_bytes / share)?;
        let runtime = Runtime::builder(host).build();
        let decoder = Decoder::new(&self.config, &Weights::new(&runtime, checkpoint)?)?;
        runtime.preload();
        let (bytes, layers) = (footprint.weight_bytes as f64, self.layers as f64);
        Ok(Runner { runtime, decoder, bytes, layers, turns: Vec::new() })
    }
}

impl Runner {
    fn take_turn(&mut self) -> Result<(), Error> {
        let mut context = Context::default();
        time_forward(&self.decoder, 1, &mut context)?;
        let (before, tokens) = (self.totals(), f64::from(TOKENS_PER_TURN));
        let times = (0..TOKENS_PER_TURN).map(|_| time_forward(&self.decoder, 1, &mut context));
        let (seconds, after) = (times.sum::<Result<f64, _>>()? / tokens, self.totals());
        let [stall_seconds, link_seconds, streamed_bytes, moves] =
            std::array::from_fn(|index| (after[index] - before[index]) / tokens);
        self.turns.push(Turn { seconds, stall_seconds, link_seconds, streamed_bytes, moves });
        Ok(())
    }

    fn totals(&self) -> [f64; 4] {
        let stats = self.runtime.stats();
        stats.links.iter().fold(
            [stats.stall_seconds, 0.0, 0.0, 0.0],
            |[stall, busy, bytes, moves], link| {
                [
                    stall,
                    busy + link.busy_seconds,
                    bytes + link.bytes as f64,
                    moves + link.transfers as f64,
                ]
            },
        )
    }

    /// The mean distance of a turn from the median one.
    fn spread(&self) -> f64 {
        let typical = self.typical(|turn| turn.seconds);
        let distances = self.turns.iter().map(|turn| (turn.seconds / typical - 1.0).abs());
        distances.sum::<f64>() / self.turns.len() as f64
    }

    fn typical(&self, figure: impl Fn(&Turn) -> f64) -> f64 {
        median(self.turns.iter().map(figure).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_timings_give_a_rate_and_a_cost_even_if_noise_swaps_them() {
        let timing = |seconds, pieces| Timing { seconds, bytes: 100.0, pieces };
        assert_eq!(separate([timing(12.0, 4.0), timing(18.0, 16.0)]), (10.0, 0.5));
        assert_eq!(separate([timing(12.0, 4.0), timing(8.0, 16.0)]), (10.0, 0.0));
        assert_eq!(separate([timing(10.0, 4.0), timing(10.0, 4.0)]), (10.0, 0.0));
    }
}
