//! Leased weights under candle's own kernels, which is how a GPU computes.

#[cfg(feature = "candle-cuda")]
pub(crate) mod cuda;
#[cfg(any(test, feature = "candle-cuda"))]
mod gemm;

use std::iter::zip;
use std::ops::Range;

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, Device, InplaceOp2, Layout, Tensor, bail};
use offramp_compute::DType;
use offramp_sched::Lease;

use crate::matrix::{Matrix, Offloaded, Storage};
use crate::{Error, ErrorKind};

/// candle's device for a GPU, on a stream of its own that any thread may use. It needs the
/// `candle-cuda` feature.
pub fn cuda_device(index: usize) -> Result<Device, Error> {
    #[cfg(feature = "candle-cuda")]
    return cuda::open(index);
    #[cfg(not(feature = "candle-cuda"))]
    Err(Error::new(
        ErrorKind::Unsupported,
        format_args!("this build lacks the `candle-cuda` feature, which cuda:{index} needs"),
    ))
}

/// A leased run of a matrix's rows. As an operation, it sets those columns of an output to its
/// input times their transpose. Both are contiguous, with a row for each token.
struct Block<'a> {
    lease: Lease<'a>,
    element: DType,
    rows: Range<usize>,
    columns: usize,
}

impl Matrix {
    /// The type that it is multiplied in. candle's CPU has no 16-bit product.
    pub(crate) fn working_type(&self) -> candle_core::DType {
        match self.element {
            DType::F16 if !self.device().is_some_and(Device::is_cpu) => candle_core::DType::F16,
            DType::BF16 if !self.device().is_some_and(Device::is_cpu) => candle_core::DType::BF16,
            _ => candle_core::DType::F32,
        }
    }

    /// `input`, a row for each token, times the transpose. Each block is one step of the open pass.
    pub(crate) fn multiply(&self, input: &Tensor) -> Result<Tensor, Error> {
        let (Offloaded { runtime, blocks, .. }, device) = self.on_its_device()?;
        // The lease is ordered on that device's stream, and on no other.
        if !device.same_device(input.device()) {
            let message =
                format!("{} is on another device than its input, {:?}", self.name, input.device());
            return Err(Error::new(ErrorKind::InvalidRequest, message));
        }
        let operand = input.to_dtype(self.working_type())?.contiguous()?;
        let shape = (operand.dim(0)?, self.layout.rows);
        let output = match device {
            Device::Cpu => Tensor::zeros(shape, operand.dtype(), device)?,
            // SAFETY: the host never refers to a GPU's memory, and the blocks set every column.
            _ => unsafe { Tensor::empty(shape, operand.dtype(), device) }?,
        };
        for (rows, id) in blocks {
            let (lease, rows) = (runtime.acquire([id.read()])?, rows.clone());
            let block = Block { lease, element: self.element, rows, columns: self.columns() };
            output.inplace_op2(&operand, &block)?;
        }
        Ok(output.to_dtype(input.dtype())?)
    }

    /// A vector's values on its device, where they stay once they have been copied.
    pub(crate) fn vector(&self) -> Result<&Tensor, Error> {
        let (Offloaded { copy, .. }, device) = self.on_its_device()?;
        if let Some(copy) = copy.get() {
            return Ok(copy);
        }
        let mut values = vec![0.0; self.columns()];
        self.gather(0..1, &mut values)?;
        let values = Tensor::new(values, device)?.to_dtype(self.working_type())?;
        // Another thread may read it, on a stream that does not wait for this one.
        device.synchronize()?;
        Ok(copy.get_or_init(|| values))
    }

    fn on_its_device(&self) -> Result<(&Offloaded, &Device), Error> {
        match &self.storage {
            Storage::Offloaded(offloaded @ Offloaded { device: Some(device), .. }) => {
                Ok((offloaded, device))
            }
            _ => Err(Error::new(
                ErrorKind::InvalidRequest,
                format_args!("{} is on no device", self.name),
            )),
        }
    }
}

impl Block<'_> {
    /// The number of tokens and the width of the output, if the two suit this block.
    fn check(&self, output: &Layout, input: &Layout) -> candle_core::Result<(usize, usize)> {
        let ((tokens, columns), (results, width)) =
            (input.shape().dims2()?, output.shape().dims2()?);
        let are_plain =
            input.is_contiguous() && output.is_contiguous() && output.start_offset() == 0;
        if !(are_plain && columns == self.columns && results == tokens && self.rows.end <= width) {
            bail!("rows {:?} of {} cannot turn {input:?} into {output:?}", self.rows, self.columns);
        }
        Ok((tokens, width))
    }
}

impl InplaceOp2 for Block<'_> {
    fn name(&self) -> &'static str {
        "offloaded product"
    }

    fn cpu_fwd(
        &self,
        output: &mut CpuStorage,
        output_layout: &Layout,
        input: &CpuStorage,
        input_layout: &Layout,
    ) -> candle_core::Result<()> {
        let (tokens, width) = self.check(output_layout, input_layout)?;
        let (count, columns) = (self.rows.len(), self.columns);
        let rows = CpuStorage::F32(self.element.widen(self.lease.bytes(0)).collect());
        let transposed = Layout::new((columns, count).into(), vec![1, columns], 0);
        let part = input.matmul(&rows, (1, tokens, count, columns), input_layout, &transposed)?;
        let CpuStorage::F32(output) = output else { bail!("the CPU multiplies in float32") };
        for (output, part) in zip(output.chunks_mut(width), part.as_slice()?.chunks(count)) {
            output[self.rows.clone()].copy_from_slice(part);
        }
        Ok(())
    }

    #[cfg(feature = "candle-cuda")]
    fn cuda_fwd(
        &self,
        output: &mut candle_core::CudaStorage,
        output_layout: &Layout,
        input: &candle_core::CudaStorage,
        input_layout: &Layout,
    ) -> candle_core::Result<()> {
        let (tokens, width) = self.check(output_layout, input_layout)?;
        let gemm = gemm::Gemm::new(&self.rows, self.columns, tokens, width);
        let Some(gemm) = gemm else { bail!("a product this large is beyond cuBLAS") };
        // SAFETY: `check` has compared both tensors with what `gemm` describes.
        unsafe { cuda::multiply(self, gemm, output, (input, input_layout.start_offset())) }
    }
}
