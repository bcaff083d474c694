//! Device allocations and host registrations.

use std::ffi::{c_int, c_uint};
use std::os::fd::{IntoRawFd, OwnedFd};
use std::sync::Arc;
use std::{io, ptr};

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

use super::Driver;
use crate::status::{
    ALREADY_REGISTERED, INVALID_VALUE, NOT_REGISTERED, NOT_SUPPORTED, OUT_OF_MEMORY, Out, Refusal,
    Status, give, refuse_if, require,
};

/// New memory starts with this much junk, and the rest costs nothing until it is used.
const JUNK_BYTES: u64 = 16 << 20;

pub(crate) struct Allocation {
    pub(crate) device: usize,
    pub(crate) bytes: u64,
    /// What the caller is given: a mapping with no access.
    address: u64,
    /// Where `file` is mapped.
    contents: u64,
    file: OwnedFd,
}

impl Allocation {
    fn new(device: usize, bytes: u64) -> io::Result<Self> {
        let file = memfd_create("stand-in GPU memory", MemfdFlags::CLOEXEC)?;
        ftruncate(&file, bytes)?;
        let (anywhere, len) = (ptr::null_mut(), bytes as usize);
        // SAFETY: both mappings are new, and the junk stays inside the second.
        unsafe {
            let address = mmap_anonymous(anywhere, len, ProtFlags::empty(), MapFlags::PRIVATE)?;
            let access = ProtFlags::READ | ProtFlags::WRITE;
            let contents = mmap(anywhere, len, access, MapFlags::SHARED, &file, 0)?;
            contents.write_bytes(0xCD, bytes.min(JUNK_BYTES) as usize);
            Ok(Self { device, bytes, address: address as u64, contents: contents as u64, file })
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        for start in [self.address, self.contents] {
            // SAFETY: the mapping is ours, and queued work that uses it would hold a reference.
            let _ = unsafe { munmap(start as *mut _, self.bytes as usize) };
        }
    }
}

pub(crate) struct Registration {
    pub(crate) device: usize,
    pub(crate) bytes: u64,
    is_portable: bool,
}

/// One end of a copy or a kernel. Queued work holds it, which shows that the memory is in use.
pub(crate) enum Place {
    Device(Arc<Allocation>, u64),
    Pinned(#[expect(dead_code, reason = "held, to be counted")] Arc<Registration>, u64),
    Pageable(u64),
}

impl Place {
    pub(crate) fn pointer(&self) -> *mut u8 {
        match self {
            Self::Device(held, offset) => (held.contents + offset) as *mut u8,
            Self::Pinned(_, address) | Self::Pageable(address) => *address as *mut u8,
        }
    }

    pub(crate) fn device(&self) -> Option<usize> {
        if let Self::Device(held, _) = self { Some(held.device) } else { None }
    }
}

impl Driver {
    /// What `bytes` at `address` are to the current context. They must not cross into anything else.
    pub(crate) fn place(&self, address: u64, bytes: u64) -> Status<Place> {
        let (device, end) = (self.current()?, address.saturating_add(bytes.max(1)));
        require(address != 0, INVALID_VALUE, "a pointer is null")?;
        let inside = |start, len| {
            let rule = "the range crosses the edge of an allocation or a registration";
            require(start <= address && end <= start + len, INVALID_VALUE, rule)
        };
        if let Some((&start, held)) = self.allocations.range(..end).next_back()
            && address < start + held.bytes
        {
            return inside(start, held.bytes)
                .map(|()| Place::Device(held.clone(), address - start));
        }
        if let Some((&start, held)) = self.registrations.range(..end).next_back()
            && address < start + held.bytes
            && (held.is_portable || held.device == device)
        {
            return inside(start, held.bytes).map(|()| Place::Pinned(held.clone(), address));
        }
        Ok(Place::Pageable(address))
    }

    pub(crate) fn device_place(&self, address: u64, bytes: u64) -> Status<Place> {
        let place = self.place(address, bytes)?;
        require(place.device().is_some(), INVALID_VALUE, "that is not device memory")?;
        Ok(place)
    }

    pub(crate) fn allocate(&mut self, bytes: u64) -> Status<u64> {
        let device = self.current()?;
        require(bytes > 0, INVALID_VALUE, "the size is 0")?;
        refuse_if(bytes > self.free_bytes(device), OUT_OF_MEMORY)?;
        let held = Allocation::new(device, bytes).or(Err(Refusal::Plain(OUT_OF_MEMORY)))?;
        let address = held.address;
        self.allocations.insert(address, held.into());
        Ok(address)
    }

    fn free_bytes(&self, device: usize) -> u64 {
        let held = self.allocations.values().filter(|held| held.device == device);
        self.controls.get("memory_bytes").saturating_sub(held.map(|held| held.bytes).sum())
    }
}

entry_points! {
    fn cuMemGetInfo_v2(driver, free: Out<u64>, total: Out<u64>) {
        give(free, driver.free_bytes(driver.current()?))?;
        give(total, driver.controls.get("memory_bytes"))
    }

    fn cuMemAlloc_v2(driver, out: Out<u64>, bytes: u64) {
        give(out, driver.allocate(bytes)?)
    }

    fn cuMemFree_v2(driver, address: u64) {
        driver.current()?;
        let held = driver.allocations.remove(&address);
        let held = held.ok_or(Refusal::Misuse(INVALID_VALUE, "no allocation starts there"))?;
        // The driver "may" wait for such work, so no caller can rely on it.
        require(Arc::strong_count(&held) == 1, INVALID_VALUE, "queued work still uses the memory")
    }

    fn cuMemHostRegister_v2(driver, address: u64, bytes: u64, flags: c_uint) {
        let device = driver.current()?;
        require(address != 0 && bytes > 0 && flags < 16, INVALID_VALUE, "bad range or flags")?;
        let below = driver.registrations.range(..address + bytes).next_back();
        let overlaps = below.is_some_and(|(start, held)| address < start + held.bytes);
        require(!overlaps, ALREADY_REGISTERED, "part of the range is registered already")?;
        refuse_if(bytes > driver.controls.get("max_registration_bytes"), INVALID_VALUE)?;
        let held = Registration { device, bytes, is_portable: flags & 1 == 1 };
        driver.registrations.insert(address, held.into());
        Ok(())
    }

    fn cuMemHostUnregister(driver, address: u64) {
        driver.current()?;
        let held = driver.registrations.get(&address);
        let held = held.ok_or(Refusal::Misuse(NOT_REGISTERED, "no registration starts there"))?;
        require(Arc::strong_count(held) == 1, INVALID_VALUE, "a queued copy still uses the memory")?;
        driver.registrations.remove(&address);
        Ok(())
    }

    // The descriptor is a memfd with the allocation's contents, which no real adapter accepts.
    fn cuMemGetHandleForAddressRange(
        driver, out: Out<c_int>, address: u64, bytes: u64, kind: c_uint, flags: u64,
    ) {
        refuse_if(driver.controls.get("dma_buf") == 0, NOT_SUPPORTED)?;
        require(kind == 1 && flags <= 1, INVALID_VALUE, "unknown handle type or flags")?;
        let aligned = (address | bytes).is_multiple_of(getpagesize() as u64);
        require(aligned, INVALID_VALUE, "the range is not aligned to host pages")?;
        // A memfd cannot start part of the way in.
        let Place::Device(held, 0) = driver.device_place(address, bytes)? else {
            return Err(Refusal::Plain(NOT_SUPPORTED));
        };
        give(out, held.file.try_clone().or(Err(Refusal::Plain(OUT_OF_MEMORY)))?.into_raw_fd())
    }
}

// rustix's own crashes under valgrind.
// SAFETY: this is libc's signature, and the function only reads a constant.
unsafe extern "C" {
    safe fn getpagesize() -> c_int;
}
