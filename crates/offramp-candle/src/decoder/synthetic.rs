use std::io::{self, Write};

use offramp_compute::DType;
use serde_json::{Map, json};

use super::Config;

/// Writes a safetensors checkpoint for `config` with random weights, the same for the same seed.
///
/// `dtype` is `F32`, `F16` or `BF16`. It holds one row in memory at a time.
pub fn write_synthetic(
    config: &Config,
    dtype: &str,
    seed: u64,
    output: impl Write,
) -> io::Result<()> {
    let unknown = || {
        io::Error::new(io::ErrorKind::InvalidInput, format!("{dtype:?} is not F32, F16 or BF16"))
    };
    let element = DType::named(dtype).ok_or_else(unknown)?;
    let stored = config.description.parts().iter().filter(|part| part.parameters() > 0);
    let sizes = |shape: &[u64]| Vec::from_iter(shape.iter().map(|&size| size as usize));
    let mut tensors = Vec::from_iter(stored.map(|part| (part.name.clone(), sizes(&part.shape))));
    // By name, as real checkpoints are, so that the order of use jumps about the file.
    tensors.sort();
    let (mut header, mut end) = (Map::new(), 0);
    for (name, shape) in &tensors {
        let start = end;
        end += shape.iter().product::<usize>() * element.bytes();
        header.insert(
            name.clone(),
            json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]}),
        );
    }
    let (header, mut output) =
        (serde_json::to_vec(&header)?, io::BufWriter::with_capacity(1 << 20, output));
    output.write_all(&(header.len() as u64).to_le_bytes())?;
    output.write_all(&header)?;

    let (mut rng, mut row) = (fastrand::Rng::with_seed(seed), Vec::new());
    for (name, shape) in &tensors {
        let (rows, columns) =
            if let [rows, columns] = shape[..] { (rows, columns) } else { (1, shape[0]) };
        // Scaled so that activations keep their size from layer to layer.
        let (centre, spread) =
            if name.contains("norm") { (1.0, 0.5) } else { (0.0, 4.0 / (columns as f32).sqrt()) };
        for _ in 0..rows {
            row.clear();
            (0..columns)
                .for_each(|_| element.narrow(centre + spread * (rng.f32() - 0.5), &mut row));
            output.write_all(&row)?;
        }
    }
    output.flush()
}
