//! Whether a stored output head is only a copy of the embedding.

use std::ops::Range;

use offramp_transfer::{SourceFile, StoredTensor};

const CHUNK_BYTES: u64 = 2 << 20;

type Place = (SourceFile, Range<u64>);

/// Two tensors' places, and what was found there.
#[derive(Clone, Debug)]
pub(crate) struct Comparison {
    places: [Place; 2],
    pub(crate) are_equal: bool,
}

impl Comparison {
    /// Compares `tensors`, unless an `earlier` comparison was of the very same ones.
    ///
    /// `None` if they cannot be equal or cannot be read. Both are then used, which is right either way.
    pub(crate) fn new(
        [first, second]: [&StoredTensor; 2],
        files: &[SourceFile],
        earlier: Option<&Self>,
    ) -> Option<Self> {
        if (&first.dtype, &first.shape) != (&second.dtype, &second.shape) {
            return None;
        }
        let place = |tensor: &StoredTensor| {
            let file = files.iter().find(|file| file.path() == tensor.file)?;
            Some((file.clone(), tensor.file_range.clone()))
        };
        let places = [place(first)?, place(second)?];
        let known = earlier.filter(|earlier| earlier.places == places).cloned();
        known.or_else(|| Some(Self { are_equal: are_equal(&places)?, places }))
    }
}

fn are_equal(places: &[Place; 2]) -> Option<bool> {
    let (length, mut chunks) = (places[0].1.end - places[0].1.start, [Vec::new(), Vec::new()]);
    for offset in (0..length).step_by(CHUNK_BYTES as usize) {
        for ((file, range), chunk) in places.iter().zip(&mut chunks) {
            chunk.resize(CHUNK_BYTES.min(length - offset) as usize, 0);
            file.read_exact_at(chunk, range.start + offset).ok()?;
        }
        if chunks[0] != chunks[1] {
            return Some(false);
        }
    }
    Some(true)
}
