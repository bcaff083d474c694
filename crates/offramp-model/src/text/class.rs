//! The classes of transformers' tokenizers that behave differently.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Class {
    /// `tokenizer.json` as it is.
    Plain,
    Llama,
    CodeLlama,
    Qwen2,
    Gpt2,
}

/// The tokens with which Code Llama fills a gap in a text.
pub(super) const INFILLING: [(&str, &str); 5] = [
    ("prefix_token", "▁<PRE>"),
    ("middle_token", "▁<MID>"),
    ("suffix_token", "▁<SUF>"),
    ("eot_token", "▁<EOT>"),
    ("fill_token", FILL),
];

pub(super) const FILL: &str = "<FILL_ME>";
