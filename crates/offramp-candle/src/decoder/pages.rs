//! Keys and values as tensors of a runtime, which spills those that do not fit.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use offramp_sched::{Lease, Runtime, SetAside, TensorId, Use};
use offramp_transfer::ALIGNMENT;

use crate::{Error, ErrorKind};

/// Enough for a disk to read well, and few enough that a sequence's last pages waste little.
pub(super) const PAGE_TOKENS: usize = 256;
/// A room for fewer whole pages than this gets shorter ones, so that some can arrive while others are used.
pub(super) const MIN_PAGES: usize = 16;
const MAX_PAGES_IN_A_LEASE: usize = 64;

/// The part of a runtime's budget that the pages of a decoder's contexts share.
#[derive(Debug)]
pub(super) struct Room {
    runtime: Runtime,
    /// One head's key, or its value, for one token.
    row_bytes: usize,
    pub(super) page_tokens: usize,
    /// The most pages that are leased together.
    pub(super) window: usize,
    capacity: usize,
    pages: AtomicUsize,
    _set_aside: SetAside,
}

/// One head's keys, or its values, for a run of tokens.
#[derive(Debug)]
struct Page {
    room: Arc<Room>,
    id: TensorId,
}

/// One sequence's pages. Clones share them, and a shared page is copied before it is written.
#[derive(Clone, Debug)]
pub(super) struct Pages {
    pub(super) room: Arc<Room>,
    /// Layer by layer, a list for each head's keys and then one for each head's values.
    lists: Vec<Vec<Arc<Page>>>,
}

impl Room {
    pub(super) fn new(runtime: &Runtime, bytes: u64, head_size: usize) -> Result<Self, Error> {
        let (bytes, row_bytes) = (bytes.min(runtime.budget_bytes()) as usize, 4 * head_size);
        let page_tokens = (bytes / MIN_PAGES / row_bytes).clamp(1, PAGE_TOKENS);
        let footprint = (page_tokens * row_bytes).next_multiple_of(ALIGNMENT as usize);
        if bytes < footprint {
            return Err(Error::new(
                ErrorKind::BudgetTooSmall,
                format_args!(
                    "{bytes} bytes are too few for keys and values: the smallest that works is {footprint} bytes"
                ),
            ));
        }
        Ok(Self {
            runtime: runtime.clone(),
            row_bytes,
            page_tokens,
            window: (bytes / footprint / 4).clamp(1, MAX_PAGES_IN_A_LEASE),
            capacity: bytes / footprint,
            pages: 0.into(),
            _set_aside: runtime.set_aside(bytes as u64)?,
        })
    }

    fn page(self: &Arc<Self>) -> Result<Arc<Page>, Error> {
        let bytes = (self.page_tokens * self.row_bytes) as u64;
        // With a length that is valid, only a full last tier refuses it.
        let id = self
            .runtime
            .create("keys and values", bytes)
            .map_err(|cause| Error::new(ErrorKind::NoSpace, cause))?;
        self.pages.fetch_add(1, Relaxed);
        Ok(Arc::new(Page { room: self.clone(), id }))
    }

    /// The use with which the page at `index` of `list` can be written, once it is there and is not shared.
    fn own(self: &Arc<Self>, list: &mut Vec<Arc<Page>>, index: usize) -> Result<Use, Error> {
        let Some(page) = list.get_mut(index) else {
            list.push(self.page()?);
            return Ok(list[index].id.overwrite());
        };
        if Arc::get_mut(page).is_none() {
            // One after the other, since the room may hold only one.
            let contents = self.runtime.acquire_aside([page.id.read()])?.bytes(0).to_vec();
            let copy = self.page()?;
            self.runtime.acquire_aside([copy.id.overwrite()])?.write(0, &contents);
            *page = copy;
        }
        Ok(page.id.update())
    }

    /// Each page that `tokens` touch, with those of them that are in it.
    fn pieces(&self, tokens: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
        let each = self.page_tokens;
        let pieces = (tokens.start / each..tokens.end.div_ceil(each)).map(move |index| {
            (index, tokens.start.max(index * each)..tokens.end.min((index + 1) * each))
        });
        pieces.filter(|(_, tokens)| !tokens.is_empty())
    }

    fn row(&self, token: usize) -> Range<usize> {
        let start = token % self.page_tokens * self.row_bytes;
        start..start + self.row_bytes
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        self.room.pages.fetch_sub(1, Relaxed);
        // Only a leased tensor is refused, and leases borrow a context that has the page.
        let _ = self.room.runtime.remove(self.id);
    }
}

impl Pages {
    pub(super) fn new(room: Arc<Room>, lists: usize) -> Self {
        Self { room, lists: vec![Vec::new(); lists] }
    }

    /// Adds `tokens` to `lists`, which end just before them. `row` has the bytes for a list and a
    /// token, each counted from the first of those. A failure has to be followed by `truncate`.
    pub(super) fn append<'a>(
        &mut self,
        lists: Range<usize>,
        tokens: Range<usize>,
        row: impl Fn(usize, usize) -> &'a [u8],
    ) -> Result<(), Error> {
        let room = &self.room;
        for (index, piece) in room.pieces(tokens.clone()) {
            for (batch, lists) in self.lists[lists.clone()].chunks_mut(room.window).enumerate() {
                let uses = lists.iter_mut().map(|list| room.own(list, index));
                let mut lease = room.runtime.acquire_aside(uses.collect::<Result<Vec<_>, _>>()?)?;
                for position in 0..lists.len() {
                    let (page, list) = (lease.bytes_mut(position), batch * room.window + position);
                    for token in piece.clone() {
                        page[room.row(token)].copy_from_slice(row(list, token - tokens.start));
                    }
                }
            }
        }
        Ok(())
    }

    /// Copies `tokens` into `bytes`, token by token and then list by list.
    pub(super) fn export(&self, tokens: Range<usize>, bytes: &mut [u8]) -> Result<(), Error> {
        let (room, count) = (&self.room, self.lists.len());
        for (index, piece) in room.pieces(tokens.clone()) {
            for lists in runs(count, room.window) {
                let lease = self.read(lists.clone(), index..index + 1)?;
                for (position, list) in lists.enumerate() {
                    for token in piece.clone() {
                        let start = ((token - tokens.start) * count + list) * room.row_bytes;
                        bytes[start..][..room.row_bytes]
                            .copy_from_slice(&lease.bytes(position)[room.row(token)]);
                    }
                }
            }
        }
        Ok(())
    }

    /// Leases the pages at `indices` of each of `lists`, list by list.
    pub(super) fn read(
        &self,
        lists: Range<usize>,
        indices: Range<usize>,
    ) -> Result<Lease<'_>, Error> {
        Ok(self.room.runtime.acquire_aside(self.reads(lists, indices))?)
    }

    /// Starts loading what [`read`](Self::read) will be asked for next.
    pub(super) fn prefetch(&self, lists: Range<usize>, indices: Range<usize>) -> Result<(), Error> {
        self.hint(self.reads(lists, indices))
    }

    /// Starts loading what a layer with these `lists` needs first: the pages that it appends to,
    /// and then its earliest ones.
    pub(super) fn prefetch_layer(&self, lists: Range<usize>) -> Result<(), Error> {
        let lists = &self.lists[lists];
        let earlier = lists.iter().flat_map(|list| &list[..list.len().saturating_sub(1)]);
        let pages = lists.iter().filter_map(|list| list.last()).chain(earlier);
        self.hint(pages.take(2 * self.room.window).map(|page| page.id.read()))
    }

    /// Keeps the pages of the first `tokens`.
    pub(super) fn truncate(&mut self, tokens: usize) {
        let kept = tokens.div_ceil(self.room.page_tokens);
        self.lists.iter_mut().for_each(|list| list.truncate(kept));
    }

    fn reads(&self, lists: Range<usize>, indices: Range<usize>) -> impl Iterator<Item = Use> {
        let pages = self.lists[lists].iter().flat_map(move |list| &list[indices.clone()]);
        pages.map(|page| page.id.read())
    }

    fn hint(&self, uses: impl Iterator<Item = Use>) -> Result<(), Error> {
        if self.room.pages.load(Relaxed) > self.room.capacity {
            self.room.runtime.prefetch(uses)?;
        }
        Ok(())
    }
}

/// `0..count` in runs of up to `most`.
pub(super) fn runs(count: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(most).map(move |start| start..count.min(start + most))
}
