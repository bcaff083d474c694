//! The time to the first token, for a prompt that fills the context.

use offramp_model::{Hyperparameters, Role};

use super::Question;
use super::experts::share_of_experts;
use super::workload::Workload;

impl Question<'_> {
    /// Each pass streams the weights again, while it computes. Arithmetic of unknown speed counts as free.
    pub(super) fn prompt_seconds(&self, work: &Workload) -> f64 {
        let (length, batch) = (self.context_tokens as f64, self.batch as f64);
        let passes = (length * batch / Hyperparameters::MAX_TOKENS_PER_PASS as f64).ceil();
        let [products, attention_products] =
            self.setup.speed.products.unwrap_or([f64::INFINITY; 2]);
        let (mut arithmetic, mut read_bytes, mut experts_used) = (0.0, 0.0, 1.0);
        for (part, bytes) in self.shape.sized_parts() {
            let one_token = part.parameters() as f64 / products;
            let (seconds, share_read) = match part.role {
                Role::Lookup => continue,
                Role::Dense => (one_token * length, 1.0),
                Role::Head => (one_token * length.min(1.0), 1.0),
                Role::Experts { count, active } => {
                    experts_used =
                        share_of_experts(count, active, length * batch / passes.max(1.0));
                    (one_token * length * active as f64 / count as f64, experts_used)
                }
                Role::Attention { kv_values, queries_per_key, window } => {
                    let reach = window.map_or(length, |window| length.min(window as f64));
                    let pairs = reach * (length - reach / 2.0);
                    (pairs * kv_values as f64 * queries_per_key as f64 / attention_products, 0.0)
                }
            };
            arithmetic += seconds * batch;
            read_bytes += bytes as f64 * share_read;
        }
        // Link `i` carries all that is kept beyond tier `i`.
        let links = work.machine.links().iter().map(|link| {
            let beyond = work.shares[link.from..].iter();
            let bytes = beyond.map(|kept| kept.dense as f64 + kept.experts as f64 * experts_used);
            bytes.sum::<f64>() / link.bytes_per_second
        });
        arithmetic
            .max(passes * links.fold(read_bytes / self.setup.speed.bytes_per_second, f64::max))
    }
}
