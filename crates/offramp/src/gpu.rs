use crate::Error;

#[derive(Clone, Debug)]
pub(crate) struct Gpu {
    pub(crate) device: offramp_cuda::Device,
    #[cfg(feature = "candle-cuda")]
    pub(crate) candle: candle_core::Device,
}

impl Gpu {
    pub(crate) fn open(index: usize) -> Result<Self, Error> {
        // First, because candle panics where this gives the remedy.
        let device = offramp_cuda::Device::open(index)?;
        Ok(Self {
            device,
            #[cfg(feature = "candle-cuda")]
            candle: offramp_candle::cuda_device(index)
                .map_err(|cause| Error::new(crate::ErrorKind::Device, cause))?,
        })
    }
}
