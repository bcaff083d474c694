use crate::Error;
use crate::error::require;

/// Memory tiers and the links between them. Steps compute in the first tier.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub(crate) tiers: Vec<Tier>,
    pub(crate) links: Vec<Link>,
}

#[derive(Clone, Debug)]
pub(crate) struct Tier {
    pub(crate) name: String,
    pub(crate) bytes: u64,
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

    pub(crate) fn validate(&self) -> Result<(), Error> {
        require!(!self.tiers.is_empty(), InvalidInput, "the machine has no tiers");
        for (index, link) in self.links.iter().enumerate() {
            let joins = link.from != link.to && link.from.max(link.to) < self.tiers.len();
            require!(joins, InvalidInput, "link {index} does not join two tiers");
            let first = self.link_between(link.from, link.to) == Some(index);
            require!(first, InvalidInput, "link {index} repeats an earlier one");
            let timed =
                link.bytes_per_second > 0.0 && (0.0..f64::INFINITY).contains(&link.latency_seconds);
            require!(
                timed,
                InvalidInput,
                "link {index} needs a positive rate and a latency of 0 or more"
            );
        }
        Ok(())
    }
}
