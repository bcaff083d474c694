use std::fmt;
use std::str::FromStr;

use crate::Error;

/// Above Linux's limits of 8192 CPUs and 1024 nodes.
const END: u32 = 1 << 14;

/// A set of CPUs or NUMA nodes, written as the kernel writes it: `0-15,64-79`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct IdSet {
    /// Inclusive, in order, and never touching.
    ranges: Vec<(u32, u32)>,
}

impl IdSet {
    /// The members, lowest first.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.ranges.iter().flat_map(|&(first, last)| first..=last)
    }

    /// How many members it has.
    pub fn len(&self) -> usize {
        self.ranges.iter().map(|(first, last)| (last - first) as usize + 1).sum()
    }

    /// Whether it has no members.
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Whether `id` is a member.
    pub fn contains(&self, id: u32) -> bool {
        let next = self.ranges.partition_point(|&(_, last)| last < id);
        self.ranges.get(next).is_some_and(|&(first, _)| first <= id)
    }

    /// The members of both.
    pub fn intersection(&self, other: &Self) -> Self {
        Self::from_ranges(self.overlaps(other).collect())
    }

    pub(crate) fn meets(&self, other: &Self) -> bool {
        self.overlaps(other).next().is_some()
    }

    /// Whether, as a GPU's NUMA nodes, it is one CPU's node and then those of GPU memory. NVIDIA's
    /// driver makes eight for each GPU, and that many nodes of CPUs alone come in even numbers.
    pub(crate) fn has_gpu_nodes(&self) -> bool {
        self.len() > 8 && self.len() % 2 == 1
    }

    /// Reads 32-bit hexadecimal words, highest first: the kernel's `ff,00000000` or hwloc's `0xff,,0x1`.
    pub(crate) fn from_mask(mask: &str) -> Option<Self> {
        let mut ids = Vec::new();
        for (word, base) in mask.trim().rsplit(',').zip((0..END).step_by(32)) {
            let word = word.trim_start_matches("0x");
            let bits = if word.is_empty() { 0 } else { u32::from_str_radix(word, 16).ok()? };
            ids.extend((0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| base + bit));
        }
        Some(Self::from_iter(ids))
    }

    fn overlaps<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (u32, u32)> + 'a {
        self.ranges.iter().flat_map(|&(first, last)| {
            let from = other.ranges.partition_point(|range| range.1 < first);
            let touching = other.ranges[from..].iter().take_while(move |range| range.0 <= last);
            touching.map(move |range| (range.0.max(first), range.1.min(last)))
        })
    }

    fn from_ranges(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touching = next.0 <= kept.1.saturating_add(1);
            if touching {
                kept.1 = kept.1.max(next.1);
            }
            touching
        });
        Self { ranges }
    }
}

impl FromIterator<u32> for IdSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        Self::from_ranges(ids.into_iter().map(|id| (id, id)).collect())
    }
}

impl FromStr for IdSet {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self, Error> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some((first.parse().ok()?, last.parse().ok()?))
                .filter(|&(first, last)| first <= last && last < END)
        };
        if list.trim().is_empty() {
            return Ok(Self::default());
        }
        let ranges: Option<_> = list.trim().split(',').map(range).collect();
        ranges
            .map(Self::from_ranges)
            .ok_or_else(|| Error::malformed(format_args!("{list:.40} is not a list like 0-7,16")))
    }
}

impl fmt::Display for IdSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |&(first, last): &(u32, u32)| match last - first {
            0 => first.to_string(),
            _ => format!("{first}-{last}"),
        };
        formatter.pad(&self.ranges.iter().map(range).collect::<Vec<_>>().join(","))
    }
}

serde_as_text!(IdSet);

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_set() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let [a, b] =
                [(); 2].map(|()| (0..40).filter(|_| random.bool()).collect::<BTreeSet<_>>());
            let (ours, other) = (IdSet::from_iter(a.clone()), IdSet::from_iter(b.clone()));
            assert_eq!(ours.to_string().parse::<IdSet>().unwrap(), ours);
            assert!(
                (0..41).all(|id| ours.contains(id) == a.contains(&id)) && ours.len() == a.len()
            );
            assert!(ours.intersection(&other).iter().eq(a.intersection(&b).copied()));
        }
    }

    #[test]
    fn masks_are_read_in_both_spellings() {
        assert_eq!(IdSet::from_mask("3,000000f0\n").unwrap().to_string(), "4-7,32-33");
        assert_eq!(IdSet::from_mask("0x1,,0x00000001").unwrap().to_string(), "0,64");
        assert_eq!(IdSet::from_mask("0xf...f"), None);
    }
}
