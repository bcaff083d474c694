use std::collections::BTreeMap;

use offramp_util::median;
use serde_json::{Value, json};

/// A figure's name, and the names of the two rates whose medians it divides.
pub(crate) type Figure = (&'static str, &'static str, &'static str);

/// Each rate's value in each round.
#[derive(Default)]
pub(crate) struct Samples(BTreeMap<String, Vec<f64>>);

impl Samples {
    pub(crate) fn add(&mut self, name: impl Into<String>, rate: f64) {
        self.0.entry(name.into()).or_default().push(rate);
    }

    pub(crate) fn medians(self) -> BTreeMap<String, f64> {
        self.0.into_iter().map(|(name, rates)| (name, median(rates))).collect()
    }

    /// The medians, and those of `figures` whose two sides ran.
    pub(crate) fn results(self, figures: &[Figure]) -> Value {
        let medians = self.medians();
        let figures = figures.iter().filter_map(|&(name, ours, theirs)| {
            Some((name, medians.get(ours)? / medians.get(theirs)?))
        });
        json!({"figures": BTreeMap::from_iter(figures), "medians": medians})
    }
}
