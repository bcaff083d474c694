//! When blocks come back: a survival model, fitted to the waits that have ended and those that go on.
//!
//! The rate of return at an age is a base rate times one factor for each trait, so a rare
//! combination of traits borrows its evidence from the common ones.

use std::array::from_fn;
use std::collections::HashMap;
use std::iter::zip;
use std::sync::LazyLock;

/// Ages fall into bands that grow by half and by a third in turn: 0, 1, 2, 3, 4, 6, 8, 12, 16...
const BANDS: usize = 48;
const TRAITS: usize = 4;
const TRAIT_VALUES: usize = 16;
/// Old evidence fades once there is more than this, so that the model follows a changing load.
const MAX_EVIDENCE: f32 = 65_536.0;

/// Where little is known, the first band has this rate, and each later one this share of the one before.
const FIRST_RATE: f32 = 0.1;
const RATE_DECLINE: f32 = 0.8;
/// How many waits that guess counts for.
const BASE_DOUBT: f32 = 10.0;
/// How many returns it takes to believe that a trait matters, and that it matters at one age more
/// than at another. Roles differ far more than the values of other traits do.
const ROLE_DOUBT: [f32; 2] = [1.0, 4.0];
const TRAIT_DOUBT: [f32; 2] = [32.0, 64.0];
/// What a band's evidence counts for in the next band.
const BASE_BLUR: f32 = 0.3;
const FACTOR_BLUR: f32 = 0.6;
/// Estimates are multiplied by this power of the age. So where the model sees little difference,
/// and may only be seeing noise, the older block goes.
const RECENCY_POWER: f32 = 0.125;

/// The role first. Each is below [`TRAIT_VALUES`].
pub(super) type Traits = [u8; TRAITS];
type ByAge = [f32; BANDS];

static RECENCY: LazyLock<ByAge> = LazyLock::new(|| {
    let mut end_of_band = 0.0;
    from_fn(|band| {
        end_of_band += width_of(band);
        end_of_band.powf(RECENCY_POWER)
    })
});

#[derive(Debug)]
pub(super) struct Returns {
    classes: Vec<Class>,
    by_traits: HashMap<Traits, u32>,
    /// The returns that one block can expect while it waits through each band.
    base: ByAge,
    factors: Box<[[ByAge; TRAIT_VALUES]; TRAITS]>,
    /// The bands that any wait has reached.
    bands: usize,
    evidence: f32,
}

/// The blocks with one combination of traits.
#[derive(Debug)]
struct Class {
    traits: Traits,
    returns: ByAge,
    ended: Waits,
    /// The least time in the cache for each hit that a block can promise at the start of each band.
    wait_per_hit: ByAge,
}

#[derive(Clone, Debug)]
struct Waits {
    /// How many got as far as each band.
    reached: ByAge,
    /// The shares of that band that they covered, summed.
    covered: ByAge,
}

impl Waits {
    fn add(&mut self, age: u64, weight: f32) {
        let (band, share) = band_of(age);
        self.reached[band] += weight;
        self.covered[band] += weight * share;
    }

    /// How many times each band was waited through.
    fn exposure(&self) -> ByAge {
        let (mut exposure, mut older) = (self.covered, 0.0);
        for band in (0..BANDS).rev() {
            exposure[band] += older;
            older += self.reached[band];
        }
        exposure
    }
}

impl Default for Returns {
    fn default() -> Self {
        Self {
            classes: Vec::new(),
            by_traits: HashMap::new(),
            base: from_fn(|band| FIRST_RATE * RATE_DECLINE.powi(band as i32)),
            factors: Box::new([[[1.0; BANDS]; TRAIT_VALUES]; TRAITS]),
            bands: 1,
            evidence: 0.0,
        }
    }
}

impl Returns {
    pub(super) fn class(&mut self, traits: Traits) -> u32 {
        if let Some(&class) = self.by_traits.get(&traits) {
            return class;
        }
        let ended = Waits { reached: [0.0; BANDS], covered: [0.0; BANDS] };
        let wait_per_hit = self.rank(traits);
        self.classes.push(Class { traits, returns: [0.0; BANDS], ended, wait_per_hit });
        *self.by_traits.entry(traits).or_insert(self.classes.len() as u32 - 1)
    }

    /// Records a wait that ended at `age`, because the block `came_back` or was lost from sight.
    pub(super) fn record(&mut self, class: u32, age: u64, weight: f32, came_back: bool) {
        let class = &mut self.classes[class as usize];
        class.ended.add(age, weight);
        if came_back {
            class.returns[band_of(age.saturating_sub(1)).0] += weight;
        }
        self.evidence += weight;
    }

    pub(super) fn wait_per_hit(&self, class: u32, age: u64) -> u64 {
        let (waits, (band, share)) = (&self.classes[class as usize].wait_per_hit, band_of(age));
        let (start, end) = (waits[band], waits[(band + 1).min(BANDS - 1)]);
        (start * (1.0 - share) + end * share) as u64
    }

    /// Moves the model a step toward the record and the `waiting` blocks' classes, ages and weights.
    pub(super) fn fit(&mut self, waiting: impl Iterator<Item = (u32, u64, f32)>) {
        let mut waits: Vec<_> = self.classes.iter().map(|class| class.ended.clone()).collect();
        for (class, age, weight) in waiting {
            waits[class as usize].add(age, weight);
            self.bands = self.bands.max(band_of(age).0 + 1);
        }
        let exposures: Vec<_> = waits.iter().map(Waits::exposure).collect();
        self.fit_base(&exposures);
        (0..TRAITS).for_each(|index| self.fit_factors(index, &exposures));
        for index in 0..self.classes.len() {
            self.classes[index].wait_per_hit = self.rank(self.classes[index].traits);
        }
        if self.evidence > MAX_EVIDENCE {
            self.evidence /= 2.0;
            for Class { returns, ended, .. } in &mut self.classes {
                let counts = [returns, &mut ended.reached, &mut ended.covered];
                counts.into_iter().flatten().for_each(|count| *count /= 2.0);
            }
        }
    }

    /// The base rate is that of all blocks together.
    fn fit_base(&mut self, exposures: &[ByAge]) {
        let (mut returns, mut exposed) = ([0.0; BANDS], [0.0; BANDS]);
        for (class, exposure) in zip(&self.classes, exposures) {
            add(&mut returns, &class.returns);
            add(&mut exposed, exposure);
        }
        let (returns, exposed) = (blur(&returns, BASE_BLUR), blur(&exposed, BASE_BLUR));
        let mut guess = FIRST_RATE;
        for band in 0..BANDS {
            self.base[band] = (returns[band] + BASE_DOUBT * guess) / (exposed[band] + BASE_DOUBT);
            guess = (self.base[band] * RATE_DECLINE).max(1e-4);
        }
    }

    /// Sets one trait's factors to the returns seen over those that the rest of the model expects.
    fn fit_factors(&mut self, index: usize, exposures: &[ByAge]) {
        self.factors[index] = [[1.0; BANDS]; TRAIT_VALUES];
        let mut tallies = [([0.0; BANDS], [0.0; BANDS]); TRAIT_VALUES];
        for (class, exposure) in zip(&self.classes, exposures) {
            let (seen, expected) = &mut tallies[usize::from(class.traits[index])];
            let rates = self.rates(class.traits);
            add(seen, &class.returns);
            add(expected, &from_fn(|band| rates[band] * exposure[band]));
        }
        let [doubt, doubt_by_age] = if index == 0 { ROLE_DOUBT } else { TRAIT_DOUBT };
        for (factors, (seen, expected)) in zip(&mut self.factors[index], tallies) {
            let overall =
                (seen.iter().sum::<f32>() + doubt) / (expected.iter().sum::<f32>() + doubt);
            let (seen, expected) = (blur(&seen, FACTOR_BLUR), blur(&expected, FACTOR_BLUR));
            *factors = from_fn(|band| {
                (seen[band] + doubt_by_age * overall) / (expected[band] + doubt_by_age)
            });
        }
    }

    fn rates(&self, traits: Traits) -> ByAge {
        zip(self.factors.iter(), traits).fold(self.base, |rates, (factors, value)| {
            from_fn(|band| rates[band] * factors[usize::from(value)][band])
        })
    }

    /// For a block of each age, the time in the cache for each hit if it is kept for just as long
    /// as makes that least.
    fn rank(&self, traits: Traits) -> ByAge {
        let rates = self.rates(traits).map(|rate| rate.clamp(1e-6, 8.0));
        let mut waits: ByAge = from_fn(|band| width_of(band) / rates[band]);
        // Stretches of bands that are worth keeping a block through as a whole, the nearest last:
        // the chance of a hit in each, and the time spent in it.
        let mut stretches: Vec<(f32, f32)> = Vec::with_capacity(BANDS);
        for band in (0..BANDS.min(self.bands + 2)).rev() {
            let mut chance = -(-rates[band]).exp_m1();
            let mut time = chance * waits[band];
            while let Some((later_chance, later_time)) = stretches
                .pop_if(|(later_chance, later_time)| *later_chance * time > chance * *later_time)
            {
                time += (1.0 - chance) * later_time;
                chance += (1.0 - chance) * later_chance;
            }
            stretches.push((chance, time));
            waits[band] = time / chance;
        }
        from_fn(|band| waits[band] * RECENCY[band])
    }
}

/// The band that `age` is in, and how far through it.
fn band_of(age: u64) -> (usize, f32) {
    if age < 4 {
        return (age as usize, 0.0);
    }
    let shift = age.ilog2() - 1;
    let band = 2 * shift as usize + (age >> shift) as usize;
    match band < BANDS {
        true => (band, (age & ((1 << shift) - 1)) as f32 / width_of(band)),
        false => (BANDS - 1, 1.0),
    }
}

fn width_of(band: usize) -> f32 {
    (1 << (band / 2).saturating_sub(1)) as f32
}

fn add(sums: &mut ByAge, values: &ByAge) {
    zip(sums, values).for_each(|(sum, value)| *sum += value);
}

/// Adds to each band its neighbours, which count for less by `fade` with each step.
fn blur(values: &ByAge, fade: f32) -> ByAge {
    let (mut blurred, mut from_below, mut from_above) = (*values, 0.0, 0.0);
    for band in 1..BANDS {
        from_below = fade * (from_below + values[band - 1]);
        blurred[band] += from_below;
        from_above = fade * (from_above + values[BANDS - band]);
        blurred[BANDS - 1 - band] += from_above;
    }
    blurred
}
