//! Whether `offramp run` can do what a question asks about.

use super::setup::Processor;
use super::workload::Workload;
use super::{Question, Setup, Shape};

const USUAL_KV_BITS: u8 = 16;

impl Question<'_> {
    /// The first reason that Offramp's own decoder cannot run this, if there is one.
    pub(super) fn obstacle(&self, work: &Workload) -> Option<String> {
        let own_bits = kv_bits(self.shape, &self.setup);
        let length = usize::try_from(self.context_tokens).unwrap_or(usize::MAX);
        let too_long = || self.shape.model.decoder().ok()?.check_length(length).err();
        let spills = "the decoder keeps the whole KV cache beside the weights, and it does not fit";
        let obstacles = [
            model_obstacle(self.shape, &self.setup),
            too_long().map(|cause| cause.to_string()),
            (self.batch > 1).then(|| "the decoder runs one sequence at a time".into()),
            (self.kv_bits != own_bits)
                .then(|| format!("the decoder keeps {own_bits} bits of each key and value")),
            (work.kv_bytes_beside < work.kv_bytes).then(|| spills.into()),
        ];
        obstacles.into_iter().flatten().next()
    }
}

fn model_obstacle(shape: &Shape, setup: &Setup) -> Option<String> {
    match (shape.model.decoder(), shape.bits) {
        (Err(cause), _) => Some(cause.to_string()),
        (_, Some(bits)) if bits != 16.0 && bits != 32.0 => {
            Some(format!("weights of {bits} bits are not supported, only F32, F16 and BF16"))
        }
        _ if setup.processor == Processor::OtherGpu => Some("the only GPUs are NVIDIA's".into()),
        _ => None,
    }
}

/// What the decoder keeps of each key and value: float32 on the CPU, and on a GPU the weights' type.
/// For a model that it cannot run, what other engines keep.
pub(super) fn kv_bits(shape: &Shape, setup: &Setup) -> u8 {
    let is_float32 = shape.weight_bytes() > 3 * shape.parameters();
    match model_obstacle(shape, setup) {
        None if setup.processor == Processor::Cpu || is_float32 => 32,
        _ => USUAL_KV_BITS,
    }
}
