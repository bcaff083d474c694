//! Modules and launches. It runs no PTX: each kernel that the project's tests launch has a twin here.

use std::ffi::{c_char, c_uint, c_void};
use std::time::Duration;

use super::control::text_at;
use super::memory::Place;
use super::{Driver, Handle};
use crate::status::{
    Code, ILLEGAL_ADDRESS, INVALID_HANDLE, INVALID_PTX, INVALID_VALUE, MISALIGNED_ADDRESS,
    NOT_FOUND, Out, Refusal, Status, give, require,
};

/// Queues a kernel on a stream. The parameters must be those of its PTX.
type Twin = unsafe fn(&mut Driver, Parameters, Handle) -> Status;

/// A function's handle is its position here, plus one.
const TWINS: [(&str, Twin); 2] = [("multiply_add", multiply_add), ("accumulate", accumulate)];

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Parameters(*const *const c_void);

impl Parameters {
    /// # Safety
    ///
    /// The kernel's parameter at `position` must be a `T`.
    unsafe fn get<T>(self, position: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.0.add(position).read().cast::<T>().read_unaligned() }
    }
}

impl Driver {
    /// A kernel's view of two ranges. As on a card, a bad one fails only when the kernel runs.
    fn operands(&self, addresses: [u64; 2], bytes: u64) -> Result<[Place; 2], Code> {
        let [first, second] = addresses.map(|address| {
            let place = self.place(address, bytes).ok();
            place.filter(|place| place.device().is_some() && place.device() == self.current().ok())
        });
        first.zip(second).map(Into::into).ok_or(ILLEGAL_ADDRESS)
    }
}

/// `offramp-testing/src/cuda/multiply_add.ptx`.
unsafe fn multiply_add(driver: &mut Driver, parameters: Parameters, stream: Handle) -> Status {
    // SAFETY: all five parameters are 64 bits wide.
    let [target, source, bytes, factor, nanos] =
        std::array::from_fn(|position| unsafe { parameters.get::<u64>(position) });
    let operands = (bytes > 0).then(|| driver.operands([target, source], bytes));
    let run = move || {
        let Some(operands) = operands.transpose()? else { return Ok(()) };
        let (target, source) = (operands[0].pointer(), operands[1].pointer());
        // Not a range, whose iterator would be most of a test's time in an unoptimised build.
        let mut at = 0;
        while at < bytes as usize {
            // SAFETY: both ranges were checked, and are held.
            unsafe {
                let product = (*target.add(at)).wrapping_mul(factor as u8);
                *target.add(at) = product.wrapping_add(*source.add(at));
            }
            at += 1;
        }
        Ok(())
    };
    driver.enqueue(stream, Duration::from_nanos(nanos), run).map(drop)
}

/// `offramp-cuda/examples/accumulate.ptx`.
unsafe fn accumulate(driver: &mut Driver, parameters: Parameters, stream: Handle) -> Status {
    // SAFETY: the parameters are two addresses and a 32-bit count.
    let (sums, terms, count) =
        unsafe { (parameters.get::<u64>(0), parameters.get::<u64>(1), parameters.get::<u32>(2)) };
    let operands = match (sums | terms).is_multiple_of(4) {
        true => driver.operands([sums, terms], u64::from(count) * 4),
        false => Err(MISALIGNED_ADDRESS),
    };
    let run = move || {
        let operands = operands?;
        let [sums, terms] = operands.each_ref().map(|place| place.pointer().cast::<f32>());
        for at in 0..count as usize {
            // SAFETY: both ranges were checked, and are held.
            unsafe { *sums.add(at) += *terms.add(at) };
        }
        Ok(())
    };
    driver.enqueue(stream, Duration::ZERO, run).map(drop)
}

entry_points! {
    fn cuModuleLoadData(driver, out: Out<Handle>, image: *const c_char) {
        driver.current()?;
        require(!image.is_null(), INVALID_VALUE, "the image is null")?;
        // SAFETY: PTX is a C string, and any other image has a zero in its header.
        let (text, handle) = (unsafe { text_at(image) }, driver.new_handle());
        require(text.contains(".version"), INVALID_PTX, "the image is not PTX")?;
        driver.modules.insert(handle, text.into());
        give(out, handle)
    }

    fn cuModuleUnload(driver, module: Handle) {
        require(driver.modules.remove(&module).is_some(), INVALID_HANDLE, "there is no such module")
    }

    fn cuModuleGetFunction(driver, out: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: the caller passes a C string.
        let name = unsafe { text_at(name) };
        let entry = format!(".entry {name}(");
        let declared = driver.modules.get(&module).is_some_and(|text| text.contains(&entry));
        require(declared, NOT_FOUND, "the module has no such kernel")?;
        let twin = TWINS.iter().position(|(known, _)| *known == name);
        give(out, 1 + twin.ok_or(Refusal::Misuse(NOT_FOUND, "the kernel has no twin here"))?)
    }

    fn cuLaunchKernel(
        driver, function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, _shared_bytes: c_uint,
        stream: Handle, parameters: Parameters, _extra: *const c_void,
    ) {
        let twin = TWINS.get(function.wrapping_sub(1));
        let (_, twin) = twin.ok_or(Refusal::Misuse(INVALID_HANDLE, "there is no such function"))?;
        let threads = block_x.saturating_mul(block_y).saturating_mul(block_z);
        let fits = ![grid_x, grid_y, grid_z].contains(&0) && (1..=1024).contains(&threads);
        require(fits && !parameters.0.is_null(), INVALID_VALUE, "bad dimensions or no parameters")?;
        // SAFETY: the caller passes the kernel's parameters.
        unsafe { twin(driver, parameters, stream) }
    }
}
