//! Traces, and the policies on them.

use std::io::{BufReader, repeat};

use fastrand::Rng;
use offramp_kv::{ErrorKind, HitDensity, Lru, Policy, Trace};

fn trace(requests: &[Vec<u32>]) -> Trace {
    let lines: String = requests.iter().map(|ids| format!("{{\"hash_ids\": {ids:?}}}\n")).collect();
    Trace::read(lines.as_bytes()).unwrap()
}

fn total(hits: Vec<usize>) -> usize {
    hits.into_iter().sum()
}

/// Ten conversations that go on for a while, among four times as many long one-off prompts.
fn conversations(requests: usize, seed: u64) -> Vec<Vec<u32>> {
    let (mut rng, mut open, mut ids) = (Rng::with_seed(seed), vec![vec![0]; 10], 1..);
    let request = |_| {
        if rng.u8(..5) > 0 {
            return [0].into_iter().chain(ids.by_ref().take(rng.usize(8..16))).collect();
        }
        let conversation = &mut open[rng.usize(..10)];
        conversation.truncate(if conversation.len() > 20 { 1 } else { usize::MAX });
        conversation.extend(ids.by_ref().take(3));
        conversation.clone()
    };
    (0..requests).map(request).collect()
}

#[test]
fn the_default_learns_what_comes_back_without_looking_ahead() {
    let requests = conversations(1500, 0);
    let (whole, half) = (trace(&requests), trace(&requests[..700]));
    let hits = whole.replay(150, HitDensity::default());
    assert_eq!(half.replay(150, HitDensity::default()), hits[..700]);
    let [ours, lru, optimum] =
        [hits, whole.replay(150, Lru::default()), whole.optimum(150)].map(total);
    assert!(
        2 * ours > 3 * lru && 10 * ours > 8 * optimum && ours <= optimum,
        "{ours} {lru} {optimum}"
    );
}

#[test]
fn the_default_keeps_part_of_a_loop_that_defeats_lru() {
    let requests: Vec<_> = (0..1000).map(|turn| vec![turn % 40, 100, 101]).collect();
    let trace = trace(&requests);
    assert_eq!(total(trace.replay(90, Lru::default())), 0);
    assert!(2 * total(trace.replay(90, HitDensity::default())) > total(trace.optimum(90)));
}

#[test]
fn no_policy_beats_the_optimum_and_all_agree_when_everything_fits() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let mut request = |_| (0..rng.usize(..6)).map(|_| rng.u32(..2)).collect();
        let trace = trace(&(0..60).map(&mut request).collect::<Vec<_>>());
        for capacity in [0, 1, 3, 10, usize::MAX] {
            let optimum = total(trace.optimum(capacity));
            let hits = [
                trace.replay(capacity, HitDensity::default()),
                trace.replay(capacity, Lru::default()),
            ];
            for hits in hits.map(total) {
                assert!(hits <= optimum && (capacity < usize::MAX || hits == optimum));
            }
        }
        assert_eq!(
            total(trace.optimum(usize::MAX)),
            trace.requested_blocks() - trace.distinct_blocks()
        );
    }
}

#[test]
fn a_request_larger_than_the_cache_is_cached_in_part() {
    let trace = trace(&vec![(0..10).collect(); 3]);
    assert_eq!([trace.replay(4, HitDensity::default()), trace.optimum(4)], [[0, 4, 4]; 2]);
}

/// LRU that checks the indices that it is given.
#[derive(Debug, Default)]
struct Bounded(Lru);

impl Policy for Bounded {
    fn reset(&mut self, block: usize) {
        assert!(block < 17 * 20);
        self.0.reset(block);
    }

    fn touch(&mut self, block: usize, now: u64) {
        self.0.touch(block, now);
    }

    fn expected_wait(&self, block: usize, now: u64) -> u64 {
        self.0.expected_wait(block, now)
    }
}

#[test]
fn history_is_bounded_by_the_capacity() {
    let trace = trace(&conversations(1000, 1));
    assert!(trace.distinct_blocks() > 5000 && total(trace.replay(20, Bounded::default())) > 0);
}

#[test]
fn a_trace_may_be_saved_any_way_and_a_bad_line_is_named() {
    let text = "\u{feff}{\"hash_ids\": [-1, 18446744073709551615], \"x\": {}}\r\n \r\n\n { \"hash_ids\":[-1,2] }";
    assert_eq!(Trace::read(text.as_bytes()).unwrap().optimum(9), [0, 1]);
    let deep = format!("{{\"x\": {}", "[".repeat(100_000));
    for bad in [
        &b"{\"hash_ids\": [1,"[..],
        b"{}",
        b"{\"hash_ids\": [1.5]}",
        b"7",
        b"\x1f\x8b",
        deep.as_bytes(),
    ] {
        let error = Trace::read(&[b"{\"hash_ids\": []}\n\n", bad].concat()[..]).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidData && error.to_string().starts_with("line 3: "),
            "{error}"
        );
    }
    assert_eq!(Trace::read(&b"\n"[..]).unwrap_err().to_string(), "the trace has no requests");
    let endless = Trace::read(BufReader::new(repeat(b' '))).unwrap_err();
    assert_eq!(endless.to_string(), "line 1: it is longer than 64 MiB");
}
