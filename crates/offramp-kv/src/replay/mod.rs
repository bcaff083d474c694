//! Serving traces, replayed through the cache's own index and policy with no bytes behind them.

mod optimum;

use std::collections::HashMap;
use std::io::{BufRead, Read, Take};

use offramp_plan::Policy;
use offramp_transfer::Key;
use serde::Deserialize;

use crate::index::{Admission, Index, MAX_BLOCKS};
use crate::{Error, ErrorKind};

const MAX_LINE_BYTES: u64 = 64 << 20;
/// An id takes two bytes or more, so the blocks of a trace also stay within [`MAX_BLOCKS`].
const MAX_TRACE_BYTES: u64 = 1 << 30;

/// The blocks that each request of a serving trace asks for.
#[derive(Clone, Debug)]
pub struct Trace {
    /// Blocks are numbered densely, in the order of their first use.
    requests: Vec<Vec<u32>>,
    distinct_blocks: usize,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with hash_ids")]
struct Line {
    hash_ids: Vec<i128>,
}

impl Trace {
    /// Reads Mooncake's format: on each line of up to 64 MiB, a JSON object with `hash_ids`, one
    /// whole number for each block. Other fields and blank lines are ignored. A trace has up to 1 GiB.
    ///
    /// As in the cache, an id after another prefix is another block.
    pub fn read(reader: impl BufRead) -> Result<Self, Error> {
        Self::read_within(reader.take(MAX_TRACE_BYTES + 1))
    }

    fn read_within(mut reader: Take<impl BufRead>) -> Result<Self, Error> {
        let (mut requests, mut numbers, mut line) = (Vec::new(), HashMap::new(), Vec::new());
        for line_number in 1u64.. {
            let bad = |cause: &str| {
                Error::new(ErrorKind::InvalidData, format_args!("line {line_number}: {cause}"))
            };
            line.clear();
            let read = reader.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line);
            match read.map_err(|cause| Error::new(ErrorKind::Io, cause))? as u64 {
                _ if reader.limit() == 0 => return Err(bad("the trace is longer than 1 GiB")),
                0 => break,
                1..=MAX_LINE_BYTES => {}
                _ => return Err(bad("it is longer than 64 MiB")),
            }
            let text = str::from_utf8(&line)
                .map_err(|_| bad("it is not UTF-8 text: decompress or convert the trace first"))?;
            let text = text.trim_start_matches('\u{feff}').trim_end();
            if text.is_empty() {
                continue;
            }
            let Line { hash_ids } = serde_json::from_str(text).map_err(|cause| {
                let cause = cause.to_string().replace(" at line 1 column", " at column");
                bad(&format!("{cause}; a line is one JSON object whose hash_ids are whole numbers"))
            })?;
            let blocks = hash_ids.into_iter().scan(u32::MAX, |block, id| {
                let unused = numbers.len() as u32;
                *block = *numbers.entry((*block, id)).or_insert(unused);
                Some(*block)
            });
            requests.push(blocks.collect());
        }
        if requests.is_empty() {
            return Err(Error::new(ErrorKind::InvalidData, "the trace has no requests"));
        }
        Ok(Self { requests, distinct_blocks: numbers.len() })
    }

    /// How many blocks its requests ask for, repeats included.
    pub fn requested_blocks(&self) -> usize {
        self.requests.iter().map(Vec::len).sum()
    }

    /// The capacity at which nothing is ever evicted.
    pub fn distinct_blocks(&self) -> usize {
        self.distinct_blocks
    }

    /// How many leading blocks each request finds in a cache that starts empty and follows `policy`.
    pub fn replay(&self, capacity_blocks: usize, policy: impl Policy + 'static) -> Vec<usize> {
        let mut index = Index::new(capacity_blocks.min(MAX_BLOCKS), Box::new(policy));
        let hits = self.requests.iter().map(|blocks| {
            let path = index.request(&blocks.iter().map(key_of).collect::<Vec<_>>());
            let hits = index.held(&path).count();
            for position in hits..blocks.len() {
                if let Admission::Refused = index.admit(&path, position, ()) {
                    break;
                }
            }
            index.release(path);
            hits
        });
        hits.collect()
    }

    /// The same for a cache that knows the future. No policy has more hits in all.
    pub fn optimum(&self, capacity_blocks: usize) -> Vec<usize> {
        optimum::hits(&self.requests, self.distinct_blocks, capacity_blocks)
    }
}

fn key_of(block: &u32) -> Key {
    let mut key = [0; 32];
    key[..4].copy_from_slice(&block.to_le_bytes());
    Key(key)
}

#[cfg(test)]
mod tests {
    use std::io::{BufReader, repeat};

    use super::*;

    #[test]
    fn a_trace_without_end_is_refused_and_never_cut_short() {
        let endless = b"{\"hash_ids\": [1]}".chain(repeat(b'\n'));
        let error = Trace::read_within(BufReader::new(endless).take(1000)).unwrap_err();
        assert!(error.to_string().ends_with("the trace is longer than 1 GiB"), "{error}");
    }
}
