//! A checkpoint's header, beside the safetensors crate's own reader.
#![no_main]

use offramp_transfer::{Checkpoint, IoMode};
use safetensors::SafeTensors;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    let Ok(checkpoint) = Checkpoint::open(&file, IoMode::Buffered) else {
        return assert!(!is_valid(input), "a valid file is refused");
    };
    let mut is_taken = vec![false; input.len()];
    for tensor in checkpoint.tensors().values() {
        let bytes = &mut is_taken[tensor.file_range.start as usize..tensor.file_range.end as usize];
        assert!(!bytes.contains(&true), "two tensors overlap");
        bytes.fill(true);
    }
    // Ours also allows gaps between tensors, so the other's refusal says nothing.
    if let Ok(theirs) = SafeTensors::deserialize(input) {
        assert_eq!(theirs.len(), checkpoint.tensors().len());
        for (name, wanted) in theirs.iter() {
            let tensor = &checkpoint.tensors()[name];
            let bytes = &input[tensor.file_range.start as usize..tensor.file_range.end as usize];
            assert_eq!((bytes, &tensor.shape[..]), (wanted.data(), wanted.shape()));
        }
    }
});

/// The crate skips over fields that it does not know, even if they are not JSON that can be held.
fn is_valid(input: &[u8]) -> bool {
    SafeTensors::read_metadata(input).is_ok_and(|(header_bytes, _)| {
        serde_json::from_slice::<serde_json::Value>(&input[8..][..header_bytes]).is_ok()
    })
}
