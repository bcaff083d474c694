//! Counters that outlast models and budgets.

use std::collections::VecDeque;
use std::fmt::Write;
use std::sync::Arc;

use offramp_sched::{CPUOffloadStats, Recording, Runtime, Stats};
use parking_lot::Mutex;

use crate::Totals;
use crate::outlook::{Forecast, Sizes};
use crate::residence::Residence;

/// A graph of up to this many tokens generates, for several requests or a draft. A larger one reads a prompt.
pub(crate) const MAX_GENERATED_TOKENS: u64 = 8;
/// How many tokens' routing a forecast replays.
const RECENT_TOKENS: usize = 256;

/// Counts what [`Weights`](crate::Weights) do. Clones share the counts, and any thread may read them.
#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<Mutex<Ledger>>);

/// The counts so far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reading {
    /// The largest budget that there has been. Where it was unlimited, the memory that was mapped.
    pub budget_bytes: u64,
    /// The most of it that weights have occupied.
    pub peak_bytes: u64,
    /// Everything, with the weights that were read once to stay.
    pub all: Totals,
    /// The graphs that generated tokens, less the first under each budget, which finds memory empty.
    pub generation: Totals,
    /// The transfers so far, and the memory that was last in use.
    pub stats: CPUOffloadStats,
    /// The streaming runtime's own counts, under the latest budget.
    pub streaming: Option<Stats>,
}

/// What one graph did.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) totals: Totals,
    /// For each layer and each token, the experts chosen. Only while generating.
    pub(crate) routing: Vec<Vec<Vec<i32>>>,
}

#[derive(Debug, Default)]
struct Ledger {
    /// Its transfers are those of the runtimes that have gone.
    past: Reading,
    /// The streaming one first.
    runtimes: Vec<Runtime>,
    sizes: Sizes,
    recorded_graphs: usize,
    recording: Option<Recording>,
    /// The number of layers in the first routing. A model with another number is left out.
    layers: Option<usize>,
    recent_lines: VecDeque<String>,
    unsaved_lines: Option<String>,
}

impl Meter {
    /// Has the first `graphs` under each budget [recorded](Self::recording).
    pub fn record(&self, graphs: usize) {
        self.0.lock().recorded_graphs = graphs;
    }

    /// Has the routers' choices kept until they are [taken](Self::take_routing). Experts are then
    /// routed even if they all fit.
    pub fn save_routing(&self) {
        self.0.lock().unsaved_lines.get_or_insert_default();
    }

    /// The experts of each token that was generated since the last call, as lines of an
    /// [`ExpertTrace`](offramp_plan::ExpertTrace).
    pub fn take_routing(&self) -> String {
        self.0.lock().unsaved_lines.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// The counts so far.
    pub fn reading(&self) -> Reading {
        self.0.lock().reading()
    }

    /// The latest timeline of the weights that stream, if [one was asked for](Self::record).
    pub fn recording(&self) -> Option<Recording> {
        let ledger = self.0.lock();
        ledger.runtimes.first().and_then(Runtime::recording).or_else(|| ledger.recording.clone())
    }

    /// What larger budgets would give, the smallest first. It replays the latest routing, which
    /// takes up to a few tenths of a second.
    pub fn forecasts(&self) -> Vec<Forecast> {
        let ledger = self.0.lock();
        let (sizes, generation) = (ledger.sizes, ledger.past.generation);
        let routing = String::from_iter(ledger.recent_lines.iter().map(String::as_str));
        drop(ledger);
        sizes.forecasts(&generation, &routing)
    }

    pub(crate) fn saves_routing(&self) -> bool {
        self.0.lock().unsaved_lines.is_some()
    }

    pub(crate) fn enter(&self, residence: &Residence) {
        let mut ledger = self.0.lock();
        let budget_bytes = match residence.budget_bytes {
            u64::MAX => residence.held_bytes() + residence.room_bytes,
            limited => limited,
        };
        ledger.past.budget_bytes = ledger.past.budget_bytes.max(budget_bytes);
        (ledger.runtimes, ledger.sizes) = (residence.runtimes(), Sizes::of(residence));
        residence.runtime.record(ledger.recorded_graphs);
    }

    pub(crate) fn leave(&self) {
        let mut ledger = self.0.lock();
        ledger.past = ledger.reading();
        let runtimes = std::mem::take(&mut ledger.runtimes);
        ledger.recording =
            runtimes.first().and_then(Runtime::recording).or(ledger.recording.take());
    }

    pub(crate) fn abandon(&self) {
        std::mem::forget(std::mem::take(&mut self.0.lock().runtimes));
    }

    pub(crate) fn count(&self, Tally { mut totals, routing }: Tally, is_typical: bool) {
        let mut ledger = self.0.lock();
        totals.graphs = 1;
        // The runtimes count every read, also those between graphs.
        ledger.past.all += Totals { read_bytes: 0, ..totals };
        if is_typical && (1..=MAX_GENERATED_TOKENS).contains(&totals.tokens) {
            ledger.past.generation += totals;
            ledger.note_routing(&routing, totals.tokens as usize);
        }
    }
}

impl Ledger {
    fn reading(&self) -> Reading {
        let mut reading = self.past.clone();
        let live = Vec::from_iter(self.runtimes.iter().map(Runtime::stats));
        if !live.is_empty() {
            reading.stats.total_cpu_memory_bytes = 0;
        }
        for (runtime, stats) in self.runtimes.iter().zip(&live) {
            let counts = CPUOffloadStats::from(stats);
            reading.stats.total_cpu_memory_bytes += counts.total_cpu_memory_bytes;
            reading.stats.transfers_to_cpu += counts.transfers_to_cpu;
            reading.stats.transfer_time_ms += counts.transfer_time_ms;
            reading.all.read_bytes += runtime.loaded_bytes();
        }
        reading.peak_bytes =
            reading.peak_bytes.max(live.iter().map(|it| it.tiers[0].peak_bytes).sum());
        reading.streaming = live.into_iter().next().or(reading.streaming);
        reading
    }

    fn note_routing(&mut self, layers: &[Vec<Vec<i32>>], tokens: usize) {
        // The last layer of a short prompt computes only the last token.
        let is_whole = !layers.is_empty() && layers.iter().all(|layer| layer.len() == tokens);
        if !is_whole || *self.layers.get_or_insert(layers.len()) != layers.len() {
            return;
        }
        for token in 0..tokens {
            let mut line = String::new();
            _ = writeln!(
                line,
                "{{\"experts\": {:?}}}",
                Vec::from_iter(layers.iter().map(|layer| &layer[token]))
            );
            self.unsaved_lines.iter_mut().for_each(|lines| *lines += &line);
            if self.recent_lines.len() == RECENT_TOKENS {
                self.recent_lines.pop_front();
            }
            self.recent_lines.push_back(line);
        }
    }
}

#[cfg(test)]
mod tests {
    use offramp_plan::ExpertTrace;

    use super::*;

    #[test]
    fn only_whole_generated_tokens_of_one_model_are_saved() {
        let meter = Meter::default();
        meter.save_routing();
        let count = |tokens, routing: &[&[[i32; 2]]], is_typical| {
            let routing =
                routing.iter().map(|layer| layer.iter().map(Vec::from).collect()).collect();
            meter.count(
                Tally { totals: Totals { tokens, ..Totals::default() }, routing },
                is_typical,
            );
        };
        count(1, &[&[[9, 9]], &[[9, 9]]], false);
        count(2, &[&[[0, 1], [2, 3]], &[[4, 5], [6, 7]]], true);
        count(2, &[&[[9, 9], [9, 9]], &[[9, 9]]], true);
        count(1, &[&[[9, 9]]], true);
        let saved = meter.take_routing();
        assert_eq!(saved, "{\"experts\": [[0, 1], [4, 5]]}\n{\"experts\": [[2, 3], [6, 7]]}\n");
        assert_eq!(ExpertTrace::from_json_lines(&saved).unwrap().tokens(), 2);
        assert_eq!((meter.reading().all.tokens, meter.reading().generation.tokens), (6, 5));
        assert_eq!(meter.take_routing(), "");
    }
}
