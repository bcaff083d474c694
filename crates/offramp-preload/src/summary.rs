//! The counters, as a table for people and as JSON.

use bytesize::ByteSize;
use offramp::report::plain_name;
use offramp_ggml::{Forecast, Reading, Totals};
use serde_json::{Value, json};

/// Waiting for less than this share of the time is not what limits the speed.
const NOTICEABLE: f64 = 0.1;

pub(crate) struct Summary {
    pub(crate) weight_bytes: u64,
    pub(crate) reading: Reading,
}

impl Summary {
    pub(crate) fn json(&self) -> Value {
        let Reading { budget_bytes, peak_bytes, all, generation, stats, .. } = &self.reading;
        let totals = |totals: &Totals| {
            json!({
                "graphs": totals.graphs, "tokens": totals.tokens, "seconds": totals.seconds,
                "stall_seconds": totals.stall_seconds, "read_bytes": totals.read_bytes,
                "expert_hits": totals.expert_hits, "expert_misses": totals.expert_misses,
            })
        };
        let mut document = totals(all);
        for (key, value) in [
            ("weight_bytes", json!(self.weight_bytes)),
            ("budget_bytes", json!(budget_bytes)),
            ("peak_bytes", json!(peak_bytes)),
            ("peak_resident_bytes", json!(offramp::topo::host::peak_resident_bytes())),
            ("generation", totals(generation)),
            ("stats", json!(stats)),
            ("runtime", json!(self.reading.streaming)),
        ] {
            document[key] = value;
        }
        document
    }

    pub(crate) fn table(&self, forecasts: &[Forecast]) -> Vec<String> {
        let mut rows = self.rows();
        rows.extend(forecasts.iter().map(|forecast| {
            let all = if forecast.holds_everything { ", which holds it all," } else { "" };
            let speed = forecast.tokens_per_second;
            (
                "more memory",
                format!(
                    "a budget of {}{all} would give about {speed:.1} tokens/s",
                    ByteSize(forecast.budget_bytes)
                ),
            )
        }));
        rows.into_iter().map(|(name, value)| format!("{name:<13}{value}")).collect()
    }

    pub(crate) fn rows(&self) -> Vec<(&'static str, String)> {
        let Reading { budget_bytes, peak_bytes, all, generation, streaming, .. } = &self.reading;
        let [budget, weights, peak] = [*budget_bytes, self.weight_bytes, *peak_bytes].map(ByteSize);
        let budget = match budget >= weights {
            true => format!("enough for all {weights} of weights; {peak} used"),
            false => format!("{budget} for {weights} of weights; {peak} of it used"),
        };
        let mut rows = vec![("budget", budget)];
        let resident = offramp::topo::host::peak_resident_bytes();
        rows.extend(
            resident
                .map(|bytes| ("memory", format!("peak {} for the whole process", ByteSize(bytes)))),
        );
        // A prompt reads far more for each graph and far less for each token, so it would blur these.
        let (name, totals) =
            if generation.tokens > 0 { ("generated", generation) } else { ("prompts", all) };
        if totals.tokens > 0 {
            let speed = totals.tokens as f64 / totals.seconds;
            rows.push((name, format!("{} tokens at {speed:.1} tokens/s", totals.tokens)));
            let each = ByteSize(totals.read_bytes / totals.tokens);
            rows.push(("read", format!("{each} a token, and {} in all", ByteSize(all.read_bytes))));
        }
        if let chosen @ 1.. = totals.expert_hits + totals.expert_misses {
            let rate = 100.0 * totals.expert_hits as f64 / chosen as f64;
            rows.push((
                "hit rate",
                format!("{rate:.1}% of the {chosen} experts chosen were in memory"),
            ));
        }
        if totals.tokens > 0 {
            rows.push(("limited by", self.limit(totals)));
        }
        let lost =
            streaming.iter().flat_map(|stats| &stats.tiers).filter_map(|tier| tier.lost.as_ref());
        rows.extend(
            lost.map(|cause| ("warning", format!("{cause}; the model's file was read instead"))),
        );
        rows
    }

    fn limit(&self, totals: &Totals) -> String {
        let waited = totals.stall_seconds / totals.seconds;
        let link = self.reading.streaming.as_ref().and_then(|stats| {
            let link = stats
                .links
                .iter()
                .filter(|link| link.to == 0 && link.bytes > 0)
                .max_by_key(|link| link.bytes)?;
            let rate = ByteSize((link.bytes as f64 / link.busy_seconds) as u64).display().si();
            Some(format!(
                "reading the {} at {rate}/s ({})",
                plain_name(&stats.tiers[link.from].name),
                link.mode
            ))
        });
        let limit = link.filter(|_| waited > NOTICEABLE).unwrap_or_else(|| "compute".into());
        format!("{limit}; it waited for weights {:.0}% of the time", 100.0 * waited)
    }
}
