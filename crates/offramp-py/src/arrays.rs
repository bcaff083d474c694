//! The caller's tensors, from DLPack capsules, as the optimizer's arrays.

use std::ptr::NonNull;
use std::slice;

use dlpark::ffi::{DLDataType, DLDevice};
use dlpark::python::{ImportedDlpack, from_dlpack};
use offramp::optim::{DType, Values, ValuesMut, bf16, f16};
use pyo3::prelude::*;

use crate::error::invalid;

/// A contiguous, aligned array, which stays allocated as long as this does.
pub(crate) struct Array {
    _owner: ImportedDlpack,
    address: usize,
    len: usize,
    dtype: DType,
    gpu: Option<usize>,
}

impl<'py> FromPyObject<'_, 'py> for Array {
    type Error = PyErr;

    fn extract(capsule: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let owner = from_dlpack(capsule, None, None)?;
        let tensor = owner.validate().map_err(invalid)?;
        let known = [
            (DLDataType::F32, DType::F32),
            (DLDataType::BF16, DType::BF16),
            (DLDataType::F16, DType::F16),
        ];
        let dtype = known.into_iter().find(|(theirs, _)| tensor.dtype().matches(*theirs));
        let (_, dtype) = dtype.ok_or_else(|| invalid("expected float32, bfloat16 or float16"))?;
        let device = tensor.device();
        let is_on_a_gpu = device.device_type == DLDevice::cuda(0).device_type;
        if !is_on_a_gpu && device.device_type != DLDevice::CPU.device_type {
            return Err(invalid("expected a tensor on the CPU or on a CUDA device"));
        }
        let address = match tensor.num_elements() {
            0 => NonNull::<f32>::dangling().as_ptr() as usize,
            _ => tensor.data_ptr() as usize + tensor.byte_offset() as usize,
        };
        let is_aligned = address != 0 && address % tensor.dtype().element_size() == 0;
        if !is_aligned || !tensor.is_compact().map_err(invalid)? {
            return Err(invalid("expected a contiguous and aligned tensor with storage"));
        }
        let (len, gpu) = (tensor.num_elements(), is_on_a_gpu.then_some(device.device_id as usize));
        Ok(Self { _owner: owner, address, len, dtype, gpu })
    }
}

/// Refuses an array on another GPU than `gpu`, and one of `written` that overlaps any other.
pub(crate) fn check<'a>(
    written: impl IntoIterator<Item = &'a Array>,
    read: impl IntoIterator<Item = &'a Array>,
    gpu: Option<usize>,
) -> PyResult<()> {
    let all =
        written.into_iter().map(|it| (it, true)).chain(read.into_iter().map(|it| (it, false)));
    let mut all = Vec::from_iter(all.filter(|(array, _)| array.len > 0));
    if all.iter().any(|(array, _)| array.gpu.is_some() && array.gpu != gpu) {
        return Err(invalid("a tensor is on another GPU than its optimizer"));
    }
    all.sort_unstable_by_key(|(array, _)| (array.gpu, array.address));
    // The furthest that any array reaches so far, and that a written one does.
    let (mut reach, mut written_reach) = ((None, 0), (None, 0));
    for (array, is_written) in all {
        if (array.gpu, array.address) < if is_written { reach } else { written_reach } {
            return Err(invalid("a parameter shares memory with another, or with a gradient"));
        }
        let end = (array.gpu, array.address + array.len * array.element_bytes());
        reach = reach.max(end);
        written_reach = if is_written { end } else { written_reach };
    }
    Ok(())
}

impl Array {
    fn element_bytes(&self) -> usize {
        if self.dtype == DType::F32 { 4 } else { 2 }
    }

    /// # Safety
    ///
    /// It must have passed [`check`], and nothing may write it while the result lives.
    pub(crate) unsafe fn values(&self) -> Values<'_> {
        let Self { address, len, dtype, .. } = *self;
        // SAFETY: the type's invariant and the caller's promise. Any bits are a valid float.
        unsafe {
            match (self.gpu, dtype) {
                (Some(_), _) => Values::on_device(address as u64, dtype, len),
                (_, DType::F32) => slice::from_raw_parts(address as *const f32, len).into(),
                (_, DType::BF16) => slice::from_raw_parts(address as *const bf16, len).into(),
                _ => slice::from_raw_parts(address as *const f16, len).into(),
            }
        }
    }

    /// # Safety
    ///
    /// It must have passed [`check`] as written, and nothing else may use it while the result lives.
    pub(crate) unsafe fn values_mut(&mut self) -> ValuesMut<'_> {
        let Self { address, len, dtype, .. } = *self;
        // SAFETY: as in `values`.
        unsafe {
            match (self.gpu, dtype) {
                (Some(_), _) => ValuesMut::on_device(address as u64, dtype, len),
                (_, DType::F32) => slice::from_raw_parts_mut(address as *mut f32, len).into(),
                (_, DType::BF16) => slice::from_raw_parts_mut(address as *mut bf16, len).into(),
                _ => slice::from_raw_parts_mut(address as *mut f16, len).into(),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`values`](Self::values).
    pub(crate) unsafe fn floats(&self) -> PyResult<&[f32]> {
        // SAFETY: as in `values`.
        Ok(unsafe { slice::from_raw_parts(self.host_floats()?, self.len) })
    }

    /// # Safety
    ///
    /// As for [`values_mut`](Self::values_mut).
    pub(crate) unsafe fn floats_mut(&mut self) -> PyResult<&mut [f32]> {
        // SAFETY: as in `values`.
        Ok(unsafe { slice::from_raw_parts_mut(self.host_floats()?, self.len) })
    }

    fn host_floats(&self) -> PyResult<*mut f32> {
        let is_right = self.gpu.is_none() && self.dtype == DType::F32;
        is_right.then_some(self.address as _).ok_or_else(|| invalid("state is float32, on the CPU"))
    }
}
