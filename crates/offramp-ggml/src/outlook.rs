//! What more memory would give.

use offramp_plan::ExpertTrace;

use crate::Totals;
use crate::operand::Operand;
use crate::residence::Residence;

/// With fewer tokens, a replay says more about an empty cache than about its size.
const MIN_REPLAYED_TOKENS: usize = 32;

/// The speed of generation at a larger budget.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Forecast {
    /// The budget.
    pub budget_bytes: u64,
    /// Whether nothing would be streamed with it.
    pub holds_everything: bool,
    /// The speed to expect.
    pub tokens_per_second: f64,
}

/// Where a budget went.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sizes {
    held_bytes: u64,
    room_bytes: u64,
    /// Of the weights that are not held.
    dense_bytes: u64,
    expert_bytes: u64,
    /// The most experts in one matrix, which is taken to be each layer's number.
    experts_per_layer: u64,
}

impl Sizes {
    pub(crate) fn of(residence: &Residence) -> Self {
        let mut sizes = Self {
            held_bytes: residence.held_bytes(),
            room_bytes: residence.room_bytes,
            ..Self::default()
        };
        for operand in residence.streamed() {
            let bytes = operand.extent().end - operand.extent().start;
            match *operand {
                Operand::Whole { .. } | Operand::Matrix(_) => sizes.dense_bytes += bytes,
                Operand::Experts { count, .. } => {
                    sizes.expert_bytes += bytes;
                    sizes.experts_per_layer = sizes.experts_per_layer.max(count);
                }
                Operand::Table(_) => {}
            }
        }
        sizes
    }

    /// For twice the budget and for all the weights, from how `generation` went and its latest `routing`.
    pub(crate) fn forecasts(&self, generation: &Totals, routing: &str) -> Vec<Forecast> {
        let (budget, streamed) =
            (self.held_bytes + self.room_bytes, self.dense_bytes + self.expert_bytes);
        if streamed <= self.room_bytes || generation.tokens == 0 || generation.read_bytes == 0 {
            return Vec::new();
        }
        let compute = generation.seconds - generation.stall_seconds;
        let forecast = |room_bytes: u64, seconds: f64| Forecast {
            budget_bytes: self.held_bytes + room_bytes,
            holds_everything: room_bytes >= streamed,
            tokens_per_second: generation.tokens as f64 / seconds,
        };
        let larger = Some(self.room_bytes + budget).filter(|&room_bytes| room_bytes < streamed);
        let doubled = larger.and_then(|room_bytes| {
            let share = self.share_still_read(room_bytes, generation, routing)?;
            let seconds = match self.expert_bytes {
                // Dense weights are read ahead, so the slower of the link and compute sets the pace.
                0 => compute.max(generation.seconds * share),
                _ => compute + generation.stall_seconds * share,
            };
            Some(forecast(room_bytes, seconds))
        });
        doubled.into_iter().chain([forecast(streamed, compute)]).collect()
    }

    /// How much of what was read would still be with `room_bytes`. Dense weights get room first.
    fn share_still_read(&self, room_bytes: u64, generation: &Totals, routing: &str) -> Option<f64> {
        let read = generation.read_bytes as f64 / generation.graphs as f64;
        let dense = |room: u64| self.dense_bytes.saturating_sub(room) as f64;
        if self.expert_bytes == 0 {
            return Some(dense(room_bytes) / dense(self.room_bytes));
        }
        let trace = ExpertTrace::from_json_lines(routing).ok();
        let trace = trace.filter(|trace| trace.tokens() >= MIN_REPLAYED_TOKENS)?;
        let misses = |room: u64| {
            let share = room.saturating_sub(self.dense_bytes) as f64 / self.expert_bytes as f64;
            let experts = self.experts_per_layer as f64 * trace.experts_by_layer().len() as f64;
            let hits =
                trace.replay(((share * experts) as usize).max(trace.least_capacity())).ok()?;
            let later = trace.uses_by_token().into_iter().zip(hits).skip(trace.tokens() / 2);
            Some(later.map(|(uses, hits)| uses - hits).sum::<usize>() as f64)
        };
        let missed = (misses(room_bytes)? / misses(self.room_bytes)?.max(1.0)).min(1.0);
        Some(
            ((dense(room_bytes) + (read - dense(self.room_bytes)).max(0.0) * missed) / read)
                .min(1.0),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GENERATION: Totals = Totals {
        graphs: 40,
        tokens: 40,
        seconds: 8.0,
        stall_seconds: 7.0,
        read_bytes: 40 * 800,
        expert_hits: 0,
        expert_misses: 0,
    };

    fn speeds(sizes: Sizes, routing: &str) -> Vec<(u64, f64)> {
        let forecasts = sizes.forecasts(&GENERATION, routing).into_iter();
        forecasts
            .map(|it| (it.budget_bytes, (it.tokens_per_second * 100.0).round() / 100.0))
            .collect()
    }

    #[test]
    fn a_dense_model_speeds_up_with_what_is_no_longer_read() {
        let sizes = Sizes { held_bytes: 10, room_bytes: 190, dense_bytes: 990, ..Sizes::default() };
        assert_eq!(speeds(sizes, ""), [(400, 6.67), (1000, 40.0)]);
        assert_eq!(speeds(Sizes { room_bytes: 990, ..sizes }, ""), []);
    }

    #[test]
    fn a_mixture_stops_waiting_once_the_experts_that_it_uses_fit() {
        let sizes = Sizes {
            room_bytes: 200,
            expert_bytes: 1000,
            experts_per_layer: 10,
            ..Sizes::default()
        };
        let routing =
            String::from_iter((0..40).map(|token| format!("{{\"experts\": [[{}]]}}\n", token % 4)));
        assert_eq!(speeds(sizes, &routing), [(400, 40.0), (1000, 40.0)]);
        assert_eq!(speeds(sizes, ""), [(1000, 40.0)]);
    }
}
