//! A `config.json` or a GGUF header.
#![no_main]

use offramp_model::Description;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    match Description::open(&file) {
        Ok(model) => {
            assert!(model.parts().len() <= input.len() + 32 * model.layers() as usize + 8);
            if let Ok(decoder) = model.decoder() {
                assert!(decoder.heads % decoder.kv_heads == 0 && decoder.head_size % 2 == 0);
            }
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
});
