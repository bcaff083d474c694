use crate::Error;
use crate::error::require;

/// Every op carries a clock for each link, so a machine is kept to a plausible size.
const MAX_TIERS: usize = 256;
const MAX_LINKS: usize = 512;

/// Memory tiers and the links between them. Steps compute in the first tier.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub(crate) tiers: Vec<Tier>,
    pub(crate) links: Vec<Link>,
}

/// One kind of memory.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tier {
    /// What messages, files and reports call it.
    pub name: String,
    /// How much of it a plan may use.
    pub bytes: u64,
}

/// A path that runs one way between two tiers.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Link {
    /// The index of the tier that it reads.
    pub from: usize,
    /// The index of the tier that it writes.
    pub to: usize,
    /// Its sustained rate.
    pub bytes_per_second: f64,
    /// What each move costs whatever its size.
    pub latency_seconds: f64,
}

impl Link {
    /// A link from one tier to another, by index.
    pub fn new(from: usize, to: usize, bytes_per_second: f64, latency_seconds: f64) -> Self {
        Self { from, to, bytes_per_second, latency_seconds }
    }

    pub(crate) fn seconds_for(&self, bytes: u64) -> f64 {
        self.latency_seconds + bytes as f64 / self.bytes_per_second
    }
}

impl Machine {
    /// Adds a tier and returns its index.
    pub fn add_tier(&mut self, name: impl Into<String>, bytes: u64) -> usize {
        self.tiers.push(Tier { name: name.into(), bytes });
        self.tiers.len() - 1
    }

    /// Adds a link and returns its index.
    pub fn add_link(&mut self, link: Link) -> usize {
        self.links.push(link);
        self.links.len() - 1
    }

    /// The index of the link from one tier to another.
    pub fn link_between(&self, from: usize, to: usize) -> Option<usize> {
        self.links.iter().position(|link| (link.from, link.to) == (from, to))
    }

    /// The tiers, by index.
    pub fn tiers(&self) -> &[Tier] {
        &self.tiers
    }

    /// The links, by index.
    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// Changes the size of the tier with this index.
    ///
    /// # Panics
    ///
    /// If there is no such tier.
    pub fn set_tier_bytes(&mut self, tier: usize, bytes: u64) {
        self.tiers[tier].bytes = bytes;
    }

    /// What the link with this index joins, such as `disk to host`.
    ///
    /// # Panics
    ///
    /// If there is no such link, or it does not join two tiers.
    pub fn link_name(&self, link: usize) -> String {
        let Link { from, to, .. } = self.links[link];
        format!("{} to {}", self.tiers[from].name, self.tiers[to].name)
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        require!(!self.tiers.is_empty(), InvalidData, "the machine has no tiers");
        let plausible = self.tiers.len() <= MAX_TIERS && self.links.len() <= MAX_LINKS;
        require!(
            plausible,
            InvalidData,
            "a machine has at most {MAX_TIERS} tiers and {MAX_LINKS} links"
        );
        for (index, link) in self.links.iter().enumerate() {
            let joins = link.from != link.to && link.from.max(link.to) < self.tiers.len();
            require!(joins, InvalidData, "link {index} does not join two tiers");
            let label = || format!("link {index} ({:?})", self.link_name(index));
            let first = self.link_between(link.from, link.to) == Some(index);
            require!(first, InvalidData, "{} repeats an earlier one", label());
            let carries = link.bytes_per_second >= 1.0 / MAX_SECONDS;
            require!(carries, InvalidData, "{} needs a positive rate", label());
            let timed = (0.0..=MAX_SECONDS).contains(&link.latency_seconds);
            require!(timed, InvalidData, "{} needs a latency from 0 to {MAX_SECONDS:e} s", label());
        }
        Ok(())
    }
}

/// About 30 years. Sums of such times are still finite.
pub(crate) const MAX_SECONDS: f64 = 1e9;
