//! Reads one file's header. The safetensors crate wants the whole file in memory, and its errors
//! do not tell an overlap from a gap, so only its record types are used.

use std::collections::BTreeMap;
use std::path::Path;

use safetensors::tensor::TensorInfo;

use super::{StoredTensor, bad};
use crate::{Error, SourceFile};

/// The limit that the format sets.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;
const LENGTH_BYTES: u64 = 8;

pub(super) fn read(file: &SourceFile) -> Result<Vec<(String, StoredTensor)>, Error> {
    let tensors = parse(file).map_err(|cause| bad(file.path(), cause));
    file.check().and(tensors)
}

fn parse(file: &SourceFile) -> Result<Vec<(String, StoredTensor)>, Box<dyn std::error::Error>> {
    let (path, file_bytes) = (file.path(), file.len_bytes());
    if file_bytes < LENGTH_BYTES {
        return Err(format!("truncated: it has only {file_bytes} bytes").into());
    }
    let mut length = [0; LENGTH_BYTES as usize];
    file.read_unchecked(&mut length, 0)?;
    if &length == b"version " {
        return Err("a Git LFS pointer, not the weights: run `git lfs pull`".into());
    }
    let header_bytes = u64::from_le_bytes(length);
    if header_bytes > MAX_HEADER_BYTES {
        let claim =
            format!("damaged, or not a safetensors file: its header claims {header_bytes} bytes");
        return Err(format!("{claim}, above the safetensors limit of {MAX_HEADER_BYTES}").into());
    }
    let data_start = LENGTH_BYTES + header_bytes;
    if data_start > file_bytes {
        return Err(format!(
            "truncated: it has {file_bytes} bytes and its header needs {data_start}"
        )
        .into());
    }
    let mut header = vec![0; header_bytes as usize];
    file.read_unchecked(&mut header, LENGTH_BYTES)?;
    let mut records: BTreeMap<String, serde_json::Value> = serde_json::from_slice(&header)
        .map_err(|cause| format!("its header is not valid: {cause}"))?;
    records.remove("__metadata__");

    let mut tensors = Vec::new();
    for (name, record) in records {
        let tensor =
            locate(record, path, data_start).map_err(|cause| format!("{name:?}: {cause}"))?;
        tensors.push((name, tensor));
    }
    tensors.sort_by_key(|(_, tensor)| (tensor.file_range.start, tensor.file_range.end));
    for [(first, before), (second, after)] in tensors.array_windows() {
        if after.file_range.start < before.file_range.end {
            return Err(format!("the offsets of {first:?} and {second:?} overlap").into());
        }
    }
    let needed = tensors.last().map_or(0, |(_, tensor)| tensor.file_range.end);
    if needed > file_bytes {
        return Err(
            format!("truncated: it has {file_bytes} bytes and its tensors need {needed}").into()
        );
    }
    Ok(tensors)
}

fn locate(record: serde_json::Value, path: &Path, data_start: u64) -> Result<StoredTensor, String> {
    let TensorInfo { dtype, shape, data_offsets: (start, end) } =
        serde_json::from_value(record).map_err(|cause| cause.to_string())?;
    let bits = shape.iter().try_fold(dtype.bitsize(), |bits, &size| bits.checked_mul(size));
    if bits.is_none() || bits != end.checked_sub(start).and_then(|bytes| bytes.checked_mul(8)) {
        return Err(format!("offsets {start}..{end} do not fit {dtype} of shape {shape:?}"));
    }
    let file_range = data_start.saturating_add(start as u64)..data_start.saturating_add(end as u64);
    let store_range = file_range.clone();
    Ok(StoredTensor {
        dtype: dtype.to_string(),
        shape,
        file: path.to_owned(),
        file_range,
        store_range,
    })
}
