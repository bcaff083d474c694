use std::collections::VecDeque;
use std::ops::Range;

/// Chooses where a tensor of `bytes` goes in a tier.
///
/// `segments` are the tier's consecutive pieces, each with its length and its rank: how gladly it
/// is given up, or `None` if it cannot be. The result indexes the run of segments, long enough,
/// whose lowest rank is highest. The first such run wins.
pub(super) fn best_window<Rank: Ord>(
    segments: &[(u64, Option<Rank>)],
    bytes: u64,
) -> Option<Range<usize>> {
    let mut best: Option<(&Rank, Range<usize>)> = None;
    // The current run's ranks that could still become its lowest, in rising order.
    let mut lows: VecDeque<(usize, &Rank)> = VecDeque::new();
    let (mut first, mut length) = (0, 0);
    for (last, (segment_bytes, rank)) in segments.iter().enumerate() {
        let Some(rank) = rank else {
            (first, length) = (last + 1, 0);
            lows.clear();
            continue;
        };
        while lows.pop_back_if(|(_, low)| *low >= rank).is_some() {}
        lows.push_back((last, rank));
        length += segment_bytes;
        while length >= bytes
            && let Some(&(index, low)) = lows.front()
        {
            if best.as_ref().is_none_or(|(highest, _)| low > *highest) {
                best = Some((low, first..last + 1));
            }
            if index == first {
                lows.pop_front();
            }
            length -= segments[first].0;
            first += 1;
        }
    }
    best.map(|(_, run)| run)
}

#[cfg(test)]
mod tests {
    #[test]
    fn agrees_with_trying_every_run() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..2000 {
            let mut segment = |_| (rng.u64(1..5), (rng.u8(..6) > 0).then(|| rng.u8(..5)));
            let (segments, bytes): (Vec<_>, _) =
                ((0..10).map(&mut segment).collect(), rng.u64(1..12));
            let lowest = |run: std::ops::Range<usize>| {
                let fits =
                    segments[run.clone()].iter().map(|segment| segment.0).sum::<u64>() >= bytes;
                segments[run].iter().map(|segment| segment.1).min().flatten().filter(|_| fits)
            };
            let best = (0..10)
                .flat_map(|first| (first..=10).map(move |end| first..end))
                .filter_map(lowest)
                .max();
            assert_eq!(super::best_window(&segments, bytes).map(|run| lowest(run).unwrap()), best);
        }
    }
}
