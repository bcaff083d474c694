//! Which ranges of a device's memory its queued work may still read or write.
//!
//! They are kept by range and not by tensor, because a kernel can outlive its tensor's stay.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::thread::ThreadId;

use offramp_transfer::Fence;

/// Above this many readers of one range, those that have ended are looked for.
const READERS_BEFORE_PRUNING: usize = 8;

pub(crate) type Fences = Vec<Arc<dyn Fence>>;

/// One order of work. The thread is part of it because CUDA has a stream that differs by thread.
pub(crate) type Queue = (u64, ThreadId);

/// Disjoint spans by their start.
#[derive(Debug, Default)]
pub(crate) struct Hazards(BTreeMap<u64, Span>);

#[derive(Clone, Debug, Default)]
struct Span {
    end: u64,
    writer: Option<Arc<dyn Fence>>,
    /// Each queue's latest read since the write.
    readers: Vec<(Queue, Arc<dyn Fence>)>,
}

impl Hazards {
    /// What has to be reached before `range` is read, or before it is written.
    pub(crate) fn before(&self, range: Range<u64>, writes: bool) -> Fences {
        let spans = self.0.range(..range.end).rev().map(|(_, span)| span);
        let mut fences = Fences::new();
        for span in spans.take_while(|span| span.end > range.start) {
            let readers = span.readers.iter().filter(|_| writes).map(|(_, fence)| fence);
            for fence in span.writer.iter().chain(readers) {
                if !fences.last().is_some_and(|last| Arc::ptr_eq(last, fence)) {
                    fences.push(fence.clone());
                }
            }
        }
        fences
    }

    /// Notes a write that comes after everything [`before`](Self::before) it. `None` if it has ended.
    pub(crate) fn write(&mut self, range: Range<u64>, fence: Option<Arc<dyn Fence>>) {
        self.split_around(&range);
        self.0.extract_if(range.clone(), |_, _| true).for_each(drop);
        if fence.is_some() {
            self.0.insert(range.start, Span { end: range.end, writer: fence, readers: Vec::new() });
        }
    }

    pub(crate) fn read(&mut self, range: Range<u64>, queue: Queue, fence: &Arc<dyn Fence>) {
        self.split_around(&range);
        let mut start = range.start;
        while start < range.end {
            let end = self.0.range(start..range.end).next().map_or(range.end, |(&next, _)| next);
            let span = self.0.entry(start).or_insert(Span { end, ..Span::default() });
            let has_too_many = span.readers.len() > READERS_BEFORE_PRUNING;
            span.readers.retain(|(theirs, fence)| {
                *theirs != queue && !(has_too_many && fence.is_reached().unwrap_or(false))
            });
            span.readers.push((queue, fence.clone()));
            start = span.end;
        }
    }

    fn split_around(&mut self, range: &Range<u64>) {
        for at in [range.start, range.end] {
            if let Some((_, span)) = self.0.range_mut(..at).next_back()
                && span.end > at
            {
                let upper = span.clone();
                span.end = at;
                self.0.insert(at, upper);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::any::Any;
    use std::collections::BTreeSet;

    use offramp_transfer::Error;

    use super::*;

    #[derive(Debug)]
    struct Numbered(usize);

    impl Fence for Numbered {
        fn is_reached(&self) -> Result<bool, Error> {
            Ok(false)
        }

        fn wait(&self) -> Result<(), Error> {
            Ok(())
        }
    }

    #[test]
    fn spans_agree_with_a_record_of_every_byte() {
        let (rng, thread) = (&mut fastrand::Rng::with_seed(0), std::thread::current().id());
        let (mut hazards, mut bytes) = (Hazards::default(), [[None; 4]; 40]);
        for number in 0..3000 {
            let start = rng.usize(..40);
            let range = start..rng.usize(start + 1..=40.min(start + 9));
            let (wide, writes) = (range.start as u64..range.end as u64, rng.bool());
            let wanted =
                bytes[range.clone()].iter().flat_map(|byte| &byte[..1 + 3 * writes as usize]);
            let found = hazards.before(wide.clone(), writes);
            let found = found.iter().map(|fence| (&**fence as &dyn Any).downcast_ref::<Numbered>());
            assert_eq!(
                BTreeSet::from_iter(found.map(|fence| fence.unwrap().0)),
                BTreeSet::from_iter(wanted.flatten().copied())
            );
            let (fence, queue): (Arc<dyn Fence>, _) = (Arc::new(Numbered(number)), rng.usize(1..4));
            if writes {
                hazards.write(wide, (queue > 1).then_some(fence));
                bytes[range].fill([(queue > 1).then_some(number), None, None, None]);
            } else {
                hazards.read(wide, (queue as u64, thread), &fence);
                bytes[range].iter_mut().for_each(|byte| byte[queue] = Some(number));
            }
        }
    }
}
