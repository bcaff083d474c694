//! Libraries that are not a ggml which the crate knows. The `llama` cell has the real ones.

use std::fs;
use std::process::Command;

use offramp_ggml::{ErrorKind, Ggml};
use offramp_sys::ggml::ggml_tensor;

const BINDINGS: &str = include_str!("../../offramp-sys/src/ggml/generated.rs");

/// Why a library is refused in which every function but `missing` returns one value: the size of a
/// tensor with its header if that is asked for, and otherwise a pointer to zeros.
fn refusal(missing: &str, tensor_bytes: usize) -> String {
    let names = BINDINGS.split("pub unsafe fn ").filter_map(|rest| Some(rest.split_once('(')?.0));
    let mut source = String::from("static long zeros[1024];\n");
    for name in names.filter(|name| name.starts_with("gg") && *name != missing) {
        source += &match name {
            "ggml_tensor_overhead" => {
                format!("long {name}(void) {{ return {tensor_bytes} + 32; }}\n")
            }
            _ => format!("void *{name}(void) {{ return zeros; }}\n"),
        };
    }
    let folder = tempfile::tempdir().unwrap();
    let [code, library] = ["ggml.c", "libggml-base.so"].map(|name| folder.path().join(name));
    fs::write(&code, source).unwrap();
    let built =
        Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &code]).status();
    assert!(built.unwrap().success());
    // SAFETY: its functions ignore their arguments, and return only memory that can be read.
    let error = unsafe { Ggml::load(&library) }.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().starts_with(library.to_str().unwrap()), "{error}");
    error.to_string()
}

#[test]
fn a_tensor_of_another_size_or_with_other_fields_is_refused() {
    for bytes in [size_of::<ggml_tensor>() + 16, size_of::<ggml_tensor>()] {
        assert!(refusal("", bytes).contains("has an unknown tensor layout: use another version"));
    }
}

#[test]
fn a_missing_function_is_named() {
    assert!(refusal("ggml_set_rows", size_of::<ggml_tensor>()).contains("ggml_set_rows"));
}
