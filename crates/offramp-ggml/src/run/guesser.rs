//! Whether guesses are worth their reads, going by how the latest have fared.

/// The weight that a mean keeps with each new layer.
const FADING: f64 = 0.99;
/// Below this, wrong guesses delay more reads than right ones save.
const MIN_RIGHT_SHARE: f64 = 0.8;
const MIN_MISSED_SHARE: f64 = 0.002;

#[derive(Debug, Default)]
pub(super) struct Guesser {
    /// How often the likeliest expert of a guess was not chosen, then the second likeliest, and so on.
    wrong_by_rank: Vec<f64>,
    /// The share of chosen experts that had not been in memory.
    missed: f64,
}

fn fade(mean: &mut f64, latest: f64) {
    *mean = FADING * *mean + (1.0 - FADING) * latest;
}

impl Guesser {
    pub(super) fn note_choice(&mut self, chosen: usize, hits: usize) {
        fade(&mut self.missed, 1.0 - hits as f64 / chosen.max(1) as f64);
    }

    /// Notes for each expert of one token's guess whether it was chosen.
    pub(super) fn note_guess(&mut self, were_right: impl ExactSizeIterator<Item = bool>) {
        self.wrong_by_rank.resize(self.wrong_by_rank.len().max(were_right.len()), 0.0);
        for (wrong, was_right) in self.wrong_by_rank.iter_mut().zip(were_right) {
            fade(wrong, f64::from(!was_right));
        }
    }

    pub(super) fn wants_a_guess(&self) -> bool {
        self.missed >= MIN_MISSED_SHARE
    }

    /// Whether the expert in this place of a guess should be read.
    pub(super) fn trusts(&self, rank: usize) -> bool {
        self.wrong_by_rank.get(rank).is_none_or(|wrong| 1.0 - wrong >= MIN_RIGHT_SHARE)
    }
}

#[cfg(test)]
mod tests {
    use super::Guesser;

    #[test]
    fn it_reads_only_the_ranks_that_are_mostly_right_and_only_while_experts_are_missed() {
        let (mut guesser, rng) = (Guesser::default(), &mut fastrand::Rng::with_seed(0));
        let mut after = |hits, chances: [f64; 3]| {
            for _ in 0..1000 {
                guesser.note_choice(8, hits);
                guesser.note_guess(chances.map(|chance| rng.f64() < chance).into_iter());
            }
            (guesser.wants_a_guess(), [0, 1, 2].map(|rank| guesser.trusts(rank)))
        };
        assert_eq!(after(4, [1.0, 0.95, 0.5]), (true, [true, true, false]));
        assert_eq!(after(4, [0.5, 0.3, 0.1]), (true, [false; 3]));
        assert_eq!(after(8, [1.0; 3]), (false, [true; 3]));
    }
}
