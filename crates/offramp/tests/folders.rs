//! Generated folders against what transformers computed from them. `reference/folders.py` writes the cases.
#![cfg(feature = "candle")]

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::{env, fs};

use candle_core::{DType, Tensor};
use offramp::candle::{Context, Sampler};
use offramp::forecast::Shape;
use offramp::{Device, Error, Model, Runtime};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct Cases {
    runs: Vec<Case>,
    sizes: Vec<Size>,
}

#[derive(Deserialize)]
struct Case {
    files: BTreeMap<String, Value>,
    /// The tensors are dealt out to these in turn.
    weights: Vec<String>,
    dtype: String,
    /// Each with its seed, and then its shape.
    tensors: BTreeMap<String, Vec<usize>>,
    prompt: Vec<u32>,
    new_tokens: usize,
    /// A refusal is right if it has one of these.
    refusals: Vec<String>,
    /// `None` if transformers failed.
    tokens: Option<Vec<u32>>,
    #[serde(default)]
    highest_logits: Vec<f32>,
    parameters: Option<u64>,
    /// Whether transformers filled a missing tensor with random numbers.
    #[serde(default)]
    is_random: bool,
}

#[derive(Deserialize)]
struct Size {
    config: Value,
    parameters: u64,
}

fn cases() -> Cases {
    let own = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reference");
    let folder = env::var_os("OFFRAMP_REFERENCE_DIR").map_or_else(own, PathBuf::from);
    serde_json::from_slice(&fs::read(folder.join("folders.json")).unwrap()).unwrap()
}

fn tensor(name: &str, seed: u32, shape: &[usize], dtype: DType) -> Tensor {
    let values = (0..shape.iter().product::<usize>() as u32).map(|index| {
        let mix = |x: u32| (x ^ (x >> 16)).wrapping_mul(0x45D_9F3B);
        let steps =
            (mix(mix(seed.wrapping_mul(0x9E37_79B1).wrapping_add(index))) >> 25) as i32 - 64;
        if name.contains("norm") { 1.0 + (steps >> 2) as f32 / 64.0 } else { steps as f32 / 128.0 }
    });
    let tensor = Tensor::from_iter(values, &candle_core::Device::Cpu).unwrap();
    tensor.reshape(shape).unwrap().to_dtype(dtype).unwrap()
}

impl Case {
    fn write(&self, folder: &Path) {
        for (name, content) in &self.files {
            fs::write(folder.join(name), content.to_string()).unwrap();
        }
        let dtype = self.dtype.to_lowercase().parse().unwrap();
        for (start, file) in self.weights.iter().enumerate() {
            let own = self.tensors.iter().skip(start).step_by(self.weights.len());
            let own =
                own.map(|(name, sizes)| (name, tensor(name, sizes[0] as u32, &sizes[1..], dtype)));
            candle_core::safetensors::save(&HashMap::from_iter(own), folder.join(file)).unwrap();
        }
    }

    /// Each token, with the highest logit before it.
    fn generate(&self, folder: &Path) -> Result<(Vec<u32>, Vec<f32>), Error> {
        let model = Model::open(folder)?;
        let builder = Runtime::builder().device(Device::Cpu).budget("32KiB".parse()?);
        let decoder = builder.for_model(&model).build()?.load(&model)?;
        let settings = model.config().description().generation().sampling;
        let mut sampler = Sampler::with_settings(settings, 0, &self.prompt);
        let (mut context, mut tokens, mut highest) = (Context::default(), Vec::new(), Vec::new());
        while tokens.len() < self.new_tokens
            && tokens.last().is_none_or(|id| !model.config().stop_ids().contains(id))
        {
            let input = tokens.last().map_or(&self.prompt[..], std::slice::from_ref);
            let logits = decoder.forward(input, &mut context)?;
            highest.push(logits.iter().copied().fold(f32::MIN, f32::max));
            tokens.push(sampler.sample(&logits));
        }
        Ok((tokens, highest))
    }

    /// Whether it was compared with transformers' tokens, or else what is wrong.
    fn check(&self) -> Result<bool, String> {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        self.write(folder.path());
        let is_named =
            |error: &Error| self.refusals.iter().any(|word| error.to_string().contains(word));
        let (ours, theirs) = match (self.generate(folder.path()), &self.tokens) {
            (Ok(ours), Some(theirs)) => (ours, theirs),
            (Err(error), Some(_)) if !is_named(&error) => return Err(format!("refused: {error}")),
            (Ok(_), None) if self.is_random => return Err("it ran without a tensor".into()),
            _ => return Ok(false),
        };
        let is_near = ours.1.iter().zip(&self.highest_logits).all(|(a, b)| (a - b).abs() < 1e-3);
        if ours.0 != *theirs || !is_near {
            return Err(format!("{ours:?}, and not {theirs:?} with {:?}", self.highest_logits));
        }
        match Shape::open(folder.path(), None).map(|shape| shape.parameters()) {
            Ok(count) if Some(count) == self.parameters => Ok(true),
            other => Err(format!("{other:?} parameters, and not {:?}", self.parameters)),
        }
    }
}

#[test]
fn a_folder_gives_transformers_tokens_or_a_refusal_by_name() {
    let (runs, mut compared, mut faults) = (cases().runs, 0, Vec::new());
    for (index, case) in runs.iter().enumerate() {
        match case.check() {
            Ok(was_compared) => compared += usize::from(was_compared),
            Err(fault) => {
                faults.push(format!("case {index}: {fault}\n  {}", serde_json::json!(case.files)))
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    println!("{compared} of {} folders gave transformers' tokens", runs.len());
    assert!(3 * compared > runs.len(), "only {compared} were compared");
}

#[test]
fn a_configuration_has_as_many_parameters_as_in_transformers() {
    let sizes = cases().sizes;
    assert!(!sizes.is_empty());
    for Size { config, parameters } in sizes {
        let shape = Shape::from_json(&config.to_string(), None).unwrap();
        assert_eq!(shape.parameters(), parameters, "{config}");
    }
}
