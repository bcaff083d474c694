//! transformers' tokenizer classes. Most keep only the vocabulary, the merges and the post-processor
//! of `tokenizer.json`, and put their own pipeline around them.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::class::Class;
use super::settings::{self, Settings};
use super::{read_optional, unsupported};
use crate::Error;

/// How Qwen cuts text into words.
const QWEN_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);

impl Class {
    /// The class that `AutoTokenizer` picks. It overrules some that are often declared wrongly.
    pub(super) fn of(
        folder: &Path,
        settings: &Settings,
        is_byte_level: bool,
    ) -> Result<Self, Error> {
        let (config_path, path) = (folder.join("config.json"), folder.join(settings::FILE));
        let config: Value = read_optional(&config_path)?;
        let model_type = config["model_type"].as_str().unwrap_or_default();
        let usual = match model_type {
            "" if settings.is_set("fix_mistral_regex") => {
                return Err(unsupported(&path, "\"fix_mistral_regex\""));
            }
            "" | "llama" => Self::Plain,
            "qwen2" | "qwen3" | "qwen2_moe" | "qwen3_moe" => Self::Qwen2,
            other => {
                return Err(unsupported(&config_path, format_args!("the tokenizer of {other:?}")));
            }
        };
        let code = settings.get("auto_map");
        let has_code = code.is_array() || !code["AutoTokenizer"].is_null();
        let declared =
            [(settings.get("tokenizer_class"), &path), (&config["tokenizer_class"], &config_path)];
        let Some((name, path)) =
            declared.iter().find_map(|(name, path)| Some((name.as_str()?, path)))
        else {
            return match has_code && usual == Self::Plain {
                true => Err(unsupported(&path, "the tokenizer's own code in \"auto_map\"")),
                false => Ok(usual),
            };
        };
        Ok(match name.strip_suffix("Fast").unwrap_or(name) {
            _ if model_type == "qwen2" && !has_code => Self::Qwen2,
            "LlamaTokenizer" if is_byte_level && !has_code => Self::Plain,
            "PreTrainedTokenizer" | "TokenizersBackend" | "PythonBackend" | "BloomTokenizer" => {
                Self::Plain
            }
            "LlamaTokenizer" => Self::Llama,
            "CodeLlamaTokenizer" => Self::CodeLlama,
            "Qwen2Tokenizer" => Self::Qwen2,
            "GPT2Tokenizer" => Self::Gpt2,
            _ => return Err(unsupported(path, format_args!("the tokenizer class {name:?}"))),
        })
    }

    /// The special tokens that the class has unless the settings say otherwise.
    pub(super) fn default_tokens(self) -> Value {
        const END: &str = "<|endoftext|>";
        match self {
            Self::Plain => json!({}),
            Self::Llama | Self::CodeLlama => {
                json!({"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"})
            }
            Self::Qwen2 => json!({"unk_token": END, "eos_token": END, "pad_token": END}),
            Self::Gpt2 => {
                json!({"unk_token": END, "bos_token": END, "eos_token": END, "pad_token": null})
            }
        }
    }

    /// Replaces the parts of `tokenizer.json` that the class does not read.
    pub(super) fn rebuild(self, file: &mut Map<String, Value>, settings: &Settings) {
        let is_llama = matches!(self, Self::Llama | Self::CodeLlama);
        let adds_space = settings.is_set("add_prefix_space")
            || is_llama && settings.get("add_prefix_space").is_null();
        let bytes = |use_regex| json!({"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": true, "use_regex": use_regex});
        let (normalizer, pre_tokenizer, decoder) = match self {
            Self::Plain => return,
            // With this setting, transformers leaves the file to the model's own code.
            _ if settings.is_set("trust_remote_code") => return,
            Self::Gpt2 => (Value::Null, bytes(true), bytes(true)),
            Self::Qwen2 => {
                let words = json!({"type": "Split", "pattern": {"Regex": QWEN_WORDS}, "behavior": "Isolated", "invert": false});
                let steps = json!({"type": "Sequence", "pretokenizers": [words, bytes(false)]});
                (json!({"type": "NFC"}), steps, bytes(true))
            }
            Self::Llama | Self::CodeLlama => {
                let scheme = match adds_space {
                    true if self == Self::Llama && settings.is_set("legacy") => "always",
                    true => "first",
                    false => "never",
                };
                let spaces = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false});
                let stripped = u8::from(adds_space || self == Self::CodeLlama);
                let steps = json!([
                    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                    {"type": "ByteFallback"},
                    {"type": "Fuse"},
                    {"type": "Strip", "content": " ", "start": stripped, "stop": 0},
                ]);
                (Value::Null, spaces, json!({"type": "Sequence", "decoders": steps}))
            }
        };
        let unknown =
            (self == Self::CodeLlama).then(|| settings.token("unk_token").unwrap_or("None"));
        let mut model = json!({"type": "BPE", "merges": [], "unk_token": unknown, "fuse_unk": is_llama, "byte_fallback": is_llama});
        for name in ["vocab", "merges"] {
            if let Some(part) = file.get_mut("model").and_then(|old| old.get_mut(name)) {
                model[name] = part.take();
            }
        }
        let parts = [
            ("model", model),
            ("normalizer", normalizer),
            ("pre_tokenizer", pre_tokenizer),
            ("decoder", decoder),
            ("added_tokens", json!([])),
        ];
        file.extend(parts.map(|(name, part)| (name.to_owned(), part)));
    }
}
