//! candle's tensors as the optimizer's arrays, with no copy.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ptr;

use bytemuck::cast_slice_mut;
use candle_core::backprop::GradStore;
use candle_core::{CpuStorage, InplaceOp1, Layout, Storage, Tensor, Var};

use super::{range_of, unsupported};
use crate::parameter::Entry;
use crate::values::{Locked, Target};
use crate::{DType, Error, Values, ValuesMut};

pub(super) fn dtype_of(name: &str, tensor: &Tensor) -> Result<DType, Error> {
    let device = tensor.device();
    if !(device.is_cpu() || device.is_cuda() && cfg!(feature = "candle-cuda")) {
        return Err(Error::invalid(format_args!(
            "{name:?} is on {:?}: only the CPU works, and CUDA with the feature `candle-cuda`",
            device.location()
        )));
    }
    match tensor.dtype() {
        candle_core::DType::F32 => Ok(DType::F32),
        candle_core::DType::BF16 => Ok(DType::BF16),
        candle_core::DType::F16 => Ok(DType::F16),
        other => Err(Error::invalid(format_args!("{name:?} is {other:?}, not F32, BF16 or F16"))),
    }
}

/// Each variable's gradient, contiguous and in storage that no variable shares.
pub(super) fn gradients(
    members: &[(&Entry, &Var)],
    grads: &GradStore,
) -> Result<Vec<Option<Tensor>>, Error> {
    let address = |tensor: &Tensor| ptr::from_ref::<Storage>(&tensor.storage_and_layout().0);
    let written = HashSet::<_>::from_iter(members.iter().map(|(_, var)| address(var)));
    let gradients = members.iter().map(|&(entry, var)| {
        let Some(gradient) = grads.get(var) else { return Ok(None) };
        let (name, shape, given) = (&entry.parameter.name, var.dims(), gradient.dims());
        if given != shape {
            return Err(Error::invalid(format_args!(
                "{name:?} has the shape {shape:?}, but its gradient has {given:?}"
            )));
        }
        if !gradient.device().same_device(var.device()) {
            return Err(Error::invalid(format_args!(
                "{name:?} has its gradient on another device"
            )));
        }
        dtype_of(&format!("the gradient of {name}"), gradient)?;
        // Locking one storage both to read and to write would never end.
        let usable = match written.contains(&address(gradient)) {
            true => gradient.force_contiguous(),
            false => gradient.contiguous(),
        };
        usable.map(Some).map_err(|cause| Error::io(name, cause))
    });
    gradients.collect()
}

/// Calls `read` on contiguous tensors that [`dtype_of`] accepts.
pub(super) fn reading<T>(
    tensors: &[Option<Tensor>],
    read: impl FnOnce(Vec<Values>) -> Result<T, Error>,
) -> Result<T, Error> {
    let locked = tensors.iter().map(|tensor| tensor.as_ref().map(Tensor::storage_and_layout));
    let locked = Vec::from_iter(locked);
    let values = locked.iter().map(|locked| {
        let Some((storage, layout)) = locked else { return Ok(Values::NONE) };
        let range = range_of(layout)?;
        match &**storage {
            Storage::Cpu(CpuStorage::F32(values)) => Ok(Values::from(&values[range])),
            Storage::Cpu(CpuStorage::BF16(values)) => Ok(Values::from(&values[range])),
            Storage::Cpu(CpuStorage::F16(values)) => Ok(Values::from(&values[range])),
            #[cfg(feature = "candle-cuda")]
            Storage::Cuda(storage) => {
                super::cuda::locate(storage, layout).map(|(at, dtype, len)| {
                    // SAFETY: the storage stays locked until `read` returns, and candle writes it only
                    // on its device's stream, which is the optimizer's.
                    unsafe { Values::on_device(at, dtype, len) }
                })
            }
            _ => Err(unsupported()),
        }
    });
    read(values.collect::<Result<_, _>>()?)
}

pub(super) fn writable<'a>(members: &[(&Entry, &'a Var)]) -> Result<Vec<ValuesMut<'a>>, Error> {
    let values = members.iter().map(|&(entry, var)| {
        #[cfg(feature = "candle-cuda")]
        if let Storage::Cuda(storage) = &*var.storage_and_layout().0 {
            let (at, dtype, len) = super::cuda::locate(storage, var.layout())?;
            // SAFETY: the borrowed variable keeps its storage, which no other array of the call
            // shares. candle uses it only on its device's stream, which is the optimizer's.
            return Ok(unsafe { ValuesMut::on_device(at, dtype, len) });
        }
        let len = range_of(var.layout())?.len();
        Ok(ValuesMut { dtype: entry.parameter.dtype, len, target: Target::Locked(var) })
    });
    values.collect()
}

type Write<'a> = dyn FnMut(&mut [u8]) -> Result<(), Error> + 'a;

/// candle lends storage for writing only to an operation. This one keeps the outcome.
struct Lend<'a>(RefCell<(&'a mut Write<'a>, Result<(), Error>)>);

impl Locked for Var {
    fn with(&self, write: &mut Write) -> Result<(), Error> {
        let lend = Lend(RefCell::new((write, Ok(()))));
        self.inplace_op1(&lend).map_err(|cause| Error::io("cannot write a variable", cause))?;
        lend.0.into_inner().1
    }
}

impl InplaceOp1 for Lend<'_> {
    fn name(&self) -> &'static str {
        "optimizer step"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> candle_core::Result<()> {
        let range = range_of(layout)?;
        let bytes = match storage {
            CpuStorage::F32(values) => cast_slice_mut(&mut values[range]),
            CpuStorage::BF16(values) => cast_slice_mut(&mut values[range]),
            CpuStorage::F16(values) => cast_slice_mut(&mut values[range]),
            _ => return Err(unsupported().into()),
        };
        let (write, outcome) = &mut *self.0.borrow_mut();
        *outcome = write(bytes);
        Ok(())
    }
}
