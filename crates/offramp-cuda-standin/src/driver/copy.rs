//! Copies and fills, singly and in batches.

use std::ffi::c_uint;
use std::slice;
use std::time::Duration;

use super::memory::Place;
use super::stream::LEGACY_STREAMS;
use super::{Driver, Handle};
use crate::status::{ILLEGAL_ADDRESS, INVALID_VALUE, NOT_SUPPORTED, Out, Status, give, require};

struct Transfer {
    target: Place,
    source: Place,
    bytes: u64,
}

/// `CUmemcpyAttributes`.
#[repr(C)]
struct Attributes {
    source_order: c_uint,
    location_hints: [c_uint; 4],
    flags: c_uint,
}

impl Driver {
    fn transfer(&self, target: u64, source: u64, bytes: u64) -> Status<Transfer> {
        Ok(Transfer {
            target: self.place(target, bytes)?,
            source: self.place(source, bytes)?,
            bytes,
        })
    }

    /// One copy, whose target and source must be on a device or not, as `on_device` says.
    fn copy(&mut self, transfer: Transfer, on_device: [bool; 2], stream: Handle) -> Status {
        let found = [&transfer.target, &transfer.source].map(|end| end.device().is_some());
        require(found == on_device, INVALID_VALUE, "a pointer is to the wrong kind of memory")?;
        self.copy_all(vec![transfer], stream)
    }

    fn copy_all(&mut self, mut transfers: Vec<Transfer>, stream: Handle) -> Status {
        let (mut counts, mut pageable) = (vec![("copy_calls", 1)], 0);
        for Transfer { target, source, bytes } in &transfers {
            let (copies, total) = match (source.device(), target.device()) {
                (None, _) => ("uploads", "upload_bytes"),
                (_, None) => ("downloads", "download_bytes"),
                _ => ("device_copies", "device_copy_bytes"),
            };
            counts.extend([(copies, 1), (total, *bytes)]);
            pageable +=
                u64::from([target, source].iter().any(|end| matches!(end, Place::Pageable(_))));
        }
        self.controls.rng.shuffle(&mut transfers);
        let time = Duration::from_micros(self.controls.get("copy_micros") * transfers.len() as u64);
        let end = self.enqueue(stream, time, move || {
            for Transfer { target, source, bytes } in transfers {
                // SAFETY: device and pinned ends were checked and are held. A pageable one is the
                // caller's, which is still inside its call.
                unsafe { target.pointer().copy_from(source.pointer(), bytes as usize) };
            }
            Ok(())
        })?;
        // The driver may block on pageable memory, so this one does.
        self.awaited.extend((pageable > 0).then_some(end));
        counts.push(("pageable_copies", pageable));
        counts.into_iter().for_each(|(name, amount)| self.controls.count(name, amount));
        Ok(())
    }

    /// # Safety
    ///
    /// Each array must be null, or as long as its count says.
    unsafe fn copy_batch(
        &mut self,
        (targets, sources, sizes, count): (*const u64, *const u64, *const u64, usize),
        (attributes, firsts, kinds): (*const Attributes, *const usize, usize),
        stream: Handle,
    ) -> Status {
        let arrays = [targets, sources, sizes, attributes.cast(), firsts.cast()];
        require(!arrays.iter().any(|array| array.is_null()), INVALID_VALUE, "an array is null")?;
        require(!LEGACY_STREAMS.contains(&stream), INVALID_VALUE, "the stream is the legacy one")?;
        // SAFETY: the caller's promise.
        let ([targets, sources, sizes], attributes, firsts) = unsafe {
            let copies = [targets, sources, sizes].map(|array| slice::from_raw_parts(array, count));
            (copies, slice::from_raw_parts(attributes, kinds), slice::from_raw_parts(firsts, kinds))
        };
        let ordered = firsts.first() == Some(&0) && firsts.is_sorted_by(|a, b| a < b);
        require(ordered && firsts[kinds - 1] < count, INVALID_VALUE, "bad attribute indices")?;
        // The other orders let the driver read a source before the stream reaches the batch.
        let in_order = attributes.iter().all(|kind| kind.source_order == 1 && kind.flags <= 1);
        require(in_order, INVALID_VALUE, "a source is not read in stream order")?;
        require(!sizes.contains(&0), INVALID_VALUE, "a size is 0")?;
        require(are_independent(targets, sources, sizes), INVALID_VALUE, "copies overlap")?;
        let transfers = (0..count).map(|at| self.transfer(targets[at], sources[at], sizes[at]));
        let transfers = transfers.collect::<Status<Vec<_>>>()?;
        let uses_host_pointers = transfers
            .iter()
            .flat_map(|transfer| [&transfer.target, &transfer.source])
            .any(|end| matches!(end, Place::Pinned(..)));
        if uses_host_pointers && self.controls.get("host_pointers") == 0 {
            return self.enqueue(stream, Duration::ZERO, || Err(ILLEGAL_ADDRESS)).map(drop);
        }
        self.copy_all(transfers, stream)
    }

    fn require_version(&self, version: u64) -> Status {
        let rule = "a driver of this version lacks the function";
        require(self.controls.get("version") >= version, NOT_SUPPORTED, rule)
    }
}

/// Whether no target overlaps another target or a source.
fn are_independent(targets: &[u64], sources: &[u64], sizes: &[u64]) -> bool {
    let ends = [(targets, true), (sources, false)].into_iter().flat_map(|(starts, written)| {
        starts.iter().zip(sizes).map(move |(&start, size)| (start, start + size, written))
    });
    let mut ranges: Vec<_> = ends.collect();
    ranges.sort_unstable();
    let (mut touched_to, mut written_to) = (0, 0);
    ranges.into_iter().all(|(start, end, written)| {
        let is_clear = start >= if written { touched_to } else { written_to };
        touched_to = end.max(touched_to);
        written_to = if written { end } else { written_to };
        is_clear
    })
}

entry_points! {
    fn cuMemcpyHtoDAsync_v2(driver, target: u64, source: u64, bytes: u64, stream: Handle) {
        driver.copy(driver.transfer(target, source, bytes)?, [true, false], stream)
    }

    fn cuMemcpyDtoHAsync_v2(driver, target: u64, source: u64, bytes: u64, stream: Handle) {
        driver.copy(driver.transfer(target, source, bytes)?, [false, true], stream)
    }

    fn cuMemcpyDtoDAsync_v2(driver, target: u64, source: u64, bytes: u64, stream: Handle) {
        driver.copy(driver.transfer(target, source, bytes)?, [true, true], stream)
    }

    fn cuMemcpyPeerAsync(
        driver, target: u64, target_context: Handle, source: u64, source_context: Handle,
        bytes: u64, stream: Handle,
    ) {
        let transfer = driver.transfer(target, source, bytes)?;
        let named = [driver.device_of(target_context)?, driver.device_of(source_context)?];
        let found = [transfer.target.device(), transfer.source.device()];
        require(found == named.map(Some), INVALID_VALUE, "a pointer is not of its context")?;
        driver.copy_all(vec![transfer], stream)
    }

    fn cuMemcpyBatchAsync(
        driver, targets: *const u64, sources: *const u64, sizes: *const u64, count: usize,
        attributes: *const Attributes, firsts: *const usize, kinds: usize,
        failed_index: Out<usize>, stream: Handle,
    ) {
        driver.require_version(12080)?;
        give(failed_index, usize::MAX)?;
        // SAFETY: the caller gives the arrays' lengths.
        unsafe { driver.copy_batch((targets, sources, sizes, count), (attributes, firsts, kinds), stream) }
    }

    fn cuMemcpyBatchAsync_v2(
        driver, targets: *const u64, sources: *const u64, sizes: *const u64, count: usize,
        attributes: *const Attributes, firsts: *const usize, kinds: usize, stream: Handle,
    ) {
        driver.require_version(13000)?;
        // SAFETY: the caller gives the arrays' lengths.
        unsafe { driver.copy_batch((targets, sources, sizes, count), (attributes, firsts, kinds), stream) }
    }

    fn cuMemsetD8Async(driver, target: u64, byte: u8, bytes: u64, stream: Handle) {
        let target = driver.device_place(target, bytes)?;
        let fill = move || {
            // SAFETY: the range was checked, and is held.
            unsafe { target.pointer().write_bytes(byte, bytes as usize) };
            Ok(())
        };
        driver.enqueue(stream, Duration::ZERO, fill).map(drop)
    }
}
