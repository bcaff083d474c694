//! Leased weights under candle's own kernels, which is how a GPU computes.

#[cfg(feature = "candle-cuda")]
pub(crate) mod cuda;

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CustomOp1, DType, Device, Layout, Result, Shape, Tensor, bail};
use offramp_sched::Lease;

use crate::Error;
use crate::element::Element;
use crate::matrix::{Matrix, Offloaded, Storage};

/// candle's device for a GPU, on a stream of its own that any thread may use. It needs the
/// `candle-cuda` feature.
pub fn cuda_device(index: usize) -> std::result::Result<Device, Error> {
    #[cfg(feature = "candle-cuda")]
    return cuda::open(index);
    #[cfg(not(feature = "candle-cuda"))]
    Err(Error::new(
        crate::ErrorKind::Unsupported,
        format_args!("this build lacks the `candle-cuda` feature, which cuda:{index} needs"),
    ))
}

/// A leased run of a matrix's rows. As an operation, it multiplies its input by their transpose.
struct Block<'a> {
    lease: Lease<'a>,
    element: Element,
    shape: (usize, usize),
}

impl Matrix {
    /// Where candle computes with it, unless our own kernel does.
    pub(crate) fn device(&self) -> Option<&Device> {
        match &self.storage {
            Storage::Offloaded(offloaded) => offloaded.device.as_ref(),
            Storage::InMemory { .. } => None,
        }
    }

    /// The type that it is multiplied in. candle's CPU has no 16-bit product.
    pub(crate) fn working_type(&self) -> DType {
        match self.element {
            Element::F16 if !self.device().is_some_and(Device::is_cpu) => DType::F16,
            Element::Bf16 if !self.device().is_some_and(Device::is_cpu) => DType::BF16,
            _ => DType::F32,
        }
    }

    /// `input`, a row for each token, times the transpose. Each block is one step of the open pass.
    pub(crate) fn multiply(&self, input: &Tensor) -> Result<Tensor> {
        // The lease is ordered on that device's stream, and on no other.
        if !self.device().is_some_and(|device| device.same_device(input.device())) {
            bail!("{} is on another device than its input, {:?}", self.name, input.device());
        }
        let operand = input.to_dtype(self.working_type())?.contiguous()?;
        let parts = self.map_blocks(|block| operand.apply_op1_no_bwd(block))?;
        Tensor::cat(&parts, 1)?.to_dtype(input.dtype())
    }

    /// A copy of a vector, such as a norm's weight, with the type and device of `like`. It is one step.
    pub(crate) fn vector(&self, like: &Tensor) -> Result<Tensor> {
        let parts = self.map_blocks(|block| match like.device() {
            #[cfg(feature = "candle-cuda")]
            Device::Cuda(device) => cuda::copy(block, device),
            other => Tensor::new(block.widened(), other),
        })?;
        Tensor::cat(&parts, 0)?.to_dtype(like.dtype())
    }

    fn map_blocks(&self, map: impl Fn(&Block) -> Result<Tensor>) -> Result<Vec<Tensor>> {
        let Storage::Offloaded(Offloaded { runtime, blocks, .. }) = &self.storage else {
            bail!("{} is not on a runtime", self.name);
        };
        let mapped = blocks.iter().map(|(rows, id)| {
            let lease = runtime.acquire([id.read()]).map_err(Error::from)?;
            map(&Block { lease, element: self.element, shape: (rows.len(), self.columns()) })
        });
        mapped.collect()
    }
}

impl Block<'_> {
    fn widened(&self) -> Vec<f32> {
        self.element.widen(self.lease.bytes(0)).collect()
    }

    fn product<S: BackendStorage>(
        &self,
        rows: &S,
        input: &S,
        layout: &Layout,
    ) -> Result<(S, Shape)> {
        let ((tokens, columns), (width, wanted)) = (layout.shape().dims2()?, self.shape);
        if columns != wanted {
            bail!("rows of {wanted} cannot take {columns} features");
        }
        let transposed = Layout::new((columns, width).into(), vec![1, columns], 0);
        let output = input.matmul(rows, (1, tokens, width, columns), layout, &transposed)?;
        Ok((output, (tokens, width).into()))
    }
}

impl CustomOp1 for Block<'_> {
    fn name(&self) -> &'static str {
        "offloaded product"
    }

    fn cpu_fwd(&self, input: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        self.product(&CpuStorage::F32(self.widened()), input, layout)
    }

    #[cfg(feature = "candle-cuda")]
    fn cuda_fwd(
        &self,
        input: &candle_core::CudaStorage,
        layout: &Layout,
    ) -> Result<(candle_core::CudaStorage, Shape)> {
        cuda::with_rows(self, &input.device, layout.dim(0)?, |rows| {
            self.product(rows, input, layout)
        })
    }
}
