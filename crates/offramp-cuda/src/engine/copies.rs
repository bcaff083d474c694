//! From extents and spans to copies that the driver accepts.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use offramp_mr::Registrar;
use offramp_transfer::{DeviceMemory, Extent, HostStore, Job};

use crate::context::Context;
use crate::registrar::pinned_around;
use crate::{CudaStore, Error};

/// Below this, a copy costs the GPU more to start than to do, so it joins its neighbour.
const SMALL_BYTES: u64 = 128 << 10;

/// Host memory, and the address of as many bytes on the GPU.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    host: NonNull<[u8]>,
    device_address: u64,
}

impl Span {
    /// Either may have any alignment, and the length may be any number of bytes.
    pub fn new(host: NonNull<[u8]>, device_address: u64) -> Self {
        Self { host, device_address }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Direction {
    Upload,
    Download,
    WithinContext,
    /// With the addresses of the two contexts' handles.
    Peer {
        target: usize,
        source: usize,
    },
}

/// A copy whose ends each lie within one allocation or registration, as the driver demands.
#[derive(Clone, Copy, Debug)]
pub(super) struct Copy {
    pub(super) direction: Direction,
    pub(super) target: u64,
    pub(super) source: u64,
    pub(super) bytes: u64,
    /// Where those two start, in a fixed order. Neighbours that differ in this cannot be joined.
    within: [u64; 2],
}

impl Copy {
    fn with_host(direction: Direction, host: Range<u64>, device: u64, within: [u64; 2]) -> Self {
        let (target, source) = if direction == Direction::Upload {
            (device, host.start)
        } else {
            (host.start, device)
        };
        Self { direction, target, source, bytes: host.end - host.start, within }
    }

    pub(super) fn touches_host(&self) -> bool {
        matches!(self.direction, Direction::Upload | Direction::Download)
    }

    fn add_to(self, copies: &mut Vec<Self>) {
        match copies.last_mut() {
            Some(last)
                if self.bytes < SMALL_BYTES
                    && (last.direction, last.within) == (self.direction, self.within)
                    && last.target + last.bytes == self.target
                    && last.source + last.bytes == self.source =>
            {
                last.bytes += self.bytes;
            }
            _ => copies.push(self),
        }
    }
}

pub(super) fn is_in(context: &Context, extent: &Extent) -> bool {
    extent.store::<CudaStore>().is_some_and(|store| store.context.handle() == context.handle())
}

/// Adds the copies that make up `job`, pinning its host store if need be, or else adds none.
pub(super) fn add_job(
    job: &Job,
    context: &Context,
    registrar: &Arc<dyn Registrar>,
    copies: &mut Vec<Copy>,
) -> Result<(), offramp_transfer::Error> {
    let (source, target) = (job.source(), job.target());
    let refusal = || {
        let (from, to) = (source.space().store().name(), target.space().store().name());
        Error::invalid(format!("the engine of {} cannot copy from {from} to {to}", context.name))
    };
    if !is_in(context, source) && !is_in(context, target) {
        return Err(refusal().into());
    }
    let (read, written) = (job.source_range(), job.target_range());
    let (direction, (host, in_host), store, offset) =
        match [source, target].map(Extent::store::<CudaStore>) {
            [Some(from), Some(to)] => {
                between_devices(job, from, to).add_to(copies);
                return Ok(());
            }
            [None, Some(store)] => (Direction::Upload, (source, read), store, written.start),
            [Some(store), None] => (Direction::Download, (target, written), store, read.start),
            [None, None] => return Err(refusal().into()),
        };
    host.store::<HostStore>().ok_or_else(refusal)?;
    let mut address = store.address() + offset;
    // A registration that failed for want of a device must not pass for one that can be retried.
    let pieces = host.host_pieces(in_host, registrar).or_else(|cause| {
        context.health()?;
        Err(cause)
    })?;
    for piece in pieces {
        let range = piece.addresses.start as u64..piece.addresses.end as u64;
        let copy = Copy::with_host(direction, range, address, [piece.key, store.address()]);
        address += copy.bytes;
        copy.add_to(copies);
    }
    Ok(())
}

fn between_devices(job: &Job, from: &CudaStore, to: &CudaStore) -> Copy {
    let (source, target) = (from.context.handle() as usize, to.context.handle() as usize);
    let is_local = source == target;
    Copy {
        direction: if is_local {
            Direction::WithinContext
        } else {
            Direction::Peer { target, source }
        },
        target: to.address() + job.target_range().start,
        source: from.address() + job.source_range().start,
        bytes: job.len_bytes(),
        within: [from.address(), to.address()],
    }
}

/// Spans are never joined: neighbours may be in different allocations of the caller's.
pub(super) fn of_spans(direction: Direction, spans: &[Span]) -> Result<Vec<Copy>, Error> {
    let mut copies = Vec::with_capacity(spans.len());
    for Span { host, device_address } in spans {
        let start = host.as_ptr().expose_provenance() as u64;
        let (mut at, end) = (start, start + host.len() as u64);
        while at < end {
            let pinned = pinned_around(at).ok_or_else(|| {
                Error::invalid("a span is not pinned: take it from a pool with Device::registrar")
            })?;
            let part = at..end.min(pinned.end);
            copies.push(Copy::with_host(direction, part, device_address + (at - start), [0; 2]));
            at = pinned.end;
        }
    }
    Ok(copies)
}
