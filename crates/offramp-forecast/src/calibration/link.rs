//! Times any engine between two stores.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use offramp_transfer::{ALIGNMENT, Engine, Extent, Job, Space, Ticket};
use offramp_util::median;

use super::Rate;
use crate::Error;

/// What the runtime moves at a time.
pub(super) const BLOCK_BYTES: u64 = 2 << 20;
pub(super) const BLOCKS_IN_FLIGHT: usize = 4;
/// The rate is the median over this many spans, so that one hiccup does not count.
const SPANS: u32 = 8;
/// The share of the time that goes to the latency.
const LATENCY_SHARE: u32 = 8;

/// One direction. Each end is a space, and how many whole blocks' bytes of it to use as a ring.
pub(super) struct Route<'a> {
    pub(super) engine: &'a dyn Engine,
    pub(super) from: (&'a Space, u64),
    pub(super) to: (&'a Space, u64),
}

impl Route<'_> {
    /// The rate, and how many bytes of the target were written at least once.
    pub(super) fn measure(&self, time: Duration) -> Result<(Rate, u64), Error> {
        let (bytes_per_second, blocks) = self.stream(time - time / LATENCY_SHARE)?;
        let written_bytes = (blocks * BLOCK_BYTES).min(self.to.1);
        let latency_seconds = self.latency(written_bytes, time / LATENCY_SHARE)?;
        Ok((Rate { bytes_per_second, latency_seconds }, written_bytes))
    }

    fn stream(&self, time: Duration) -> Result<(f64, u64), Error> {
        let sources = (0..self.from.1 / BLOCK_BYTES)
            .map(|block| Ok(Arc::new(claim(self.from.0, block * BLOCK_BYTES, BLOCK_BYTES)?)));
        let sources = sources.collect::<Result<Vec<_>, Error>>()?;
        let targets = (0..self.to.1 / BLOCK_BYTES)
            .map(|block| claim(self.to.0, block * BLOCK_BYTES, BLOCK_BYTES));
        let mut targets = targets.collect::<Result<VecDeque<_>, Error>>()?;
        let (mut in_flight, mut submitted, mut rates) = (VecDeque::new(), 0, Vec::new());
        for _ in 0..SPANS {
            let (start, mut ended) = (Instant::now(), 0);
            while ended == 0 || start.elapsed() < time / SPANS {
                while in_flight.len() < BLOCKS_IN_FLIGHT
                    && let Some(target) = targets.pop_front()
                {
                    in_flight.push_back(self.submit(&sources[submitted % sources.len()], target)?);
                    submitted += 1;
                }
                let oldest: Ticket = in_flight.pop_front().expect("there is at least one target");
                targets.push_back(oldest.wait().into_result()?);
                ended += BLOCK_BYTES;
            }
            rates.push(ended as f64 / start.elapsed().as_secs_f64());
        }
        in_flight.into_iter().try_for_each(|ticket| ticket.wait().into_result().map(drop))?;
        Ok((median(rates), submitted as u64))
    }

    /// One page at a time, from block to block so that no read-ahead helps.
    fn latency(&self, written_bytes: u64, time: Duration) -> Result<f64, Error> {
        let (began, mut seconds) = (Instant::now(), Vec::new());
        while seconds.len() < SPANS as usize || began.elapsed() < time {
            let offset = seconds.len() as u64 * BLOCK_BYTES;
            let source = Arc::new(claim(self.from.0, offset % self.from.1, ALIGNMENT)?);
            let target = claim(self.to.0, offset % written_bytes, ALIGNMENT)?;
            let start = Instant::now();
            self.submit(&source, target)?.wait().into_result()?;
            seconds.push(start.elapsed().as_secs_f64());
        }
        Ok(median(seconds))
    }

    fn submit(&self, source: &Arc<Extent>, target: Extent) -> Result<Ticket, Error> {
        let (job, ticket) = Job::new(source.clone(), target)?;
        self.engine.submit(vec![job]);
        Ok(ticket)
    }
}

fn claim(space: &Space, offset: u64, bytes: u64) -> Result<Extent, Error> {
    Ok(space.claim(offset..offset + bytes)?)
}
