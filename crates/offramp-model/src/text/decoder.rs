//! The decoder of `tokenizer.json`, in a form that takes one token at a time.
//!
//! The library's decoders take a whole text, and may change its beginning when it grows.

use serde_json::Value;

/// Each token is respelled, the tokens are joined as bytes, and the start of the text is stripped.
#[derive(Debug, Default)]
pub(super) struct Decoder {
    /// What goes between tokens.
    separator: &'static str,
    replacements: Vec<Replacement>,
    pub(super) bytes: Bytes,
    /// Characters that are replaced after the tokens were joined.
    pub(super) late_replacements: Vec<(char, String)>,
    /// Up to this many of this character are dropped from the start of the text.
    pub(super) strip: (usize, char),
}

#[derive(Debug)]
struct Replacement {
    old: String,
    new: String,
    in_first_token: String,
}

/// How tokens spell bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Bytes {
    #[default]
    Never,
    /// As tokens such as `<0xE2>`.
    Fallback,
    /// With a printable character for every byte.
    Level,
}

impl Decoder {
    /// The error names the step that is not supported.
    pub(super) fn new(part: &Value) -> Result<Self, String> {
        if part.is_null() {
            return Ok(Self { separator: " ", ..Self::default() });
        }
        let (mut decoder, mut is_fused) = (Self::default(), false);
        for step in steps(part, "decoders") {
            let name = step["type"].as_str().unwrap_or_default();
            let is_early = !is_fused && decoder.bytes == Bytes::Never;
            let old = step["pattern"]["String"].as_str().or(step["replacement"].as_str());
            let new = step["content"].as_str().unwrap_or(" ").to_owned();
            match (name, old.unwrap_or_default()) {
                ("Fuse", _) => is_fused = true,
                ("ByteFallback", _) if is_early => decoder.bytes = Bytes::Fallback,
                ("ByteLevel", _) if is_early => (decoder.bytes, is_fused) = (Bytes::Level, true),
                ("Replace" | "Metaspace", old) if is_early && !old.is_empty() => {
                    let is_kept =
                        step["prepend_scheme"] == "never" || step["add_prefix_space"] == false;
                    let in_first_token =
                        if name == "Replace" || is_kept { new.clone() } else { "".into() };
                    decoder.replacements.push(Replacement { old: old.into(), new, in_first_token });
                }
                ("Replace", old)
                    if decoder.strip.0 == 0
                        && let Ok(old) = old.parse() =>
                {
                    decoder.late_replacements.push((old, new));
                }
                ("Strip", _) if is_fused && decoder.strip.0 == 0 && step["stop"] == 0 => {
                    let count = step["start"].as_u64().unwrap_or(0) as usize;
                    decoder.strip = (count, new.parse().unwrap_or(' '));
                }
                _ => {
                    return Err(format!(
                        "the decoder {name:?}, in this place and with these options,"
                    ));
                }
            }
        }
        Ok(decoder)
    }

    /// What `token` adds to the text, which may be only part of a character.
    pub(super) fn bytes_of(&self, mut token: String, is_first: bool) -> Vec<u8> {
        for Replacement { old, new, in_first_token } in &self.replacements {
            token = token.replace(old, if is_first { in_first_token } else { new });
        }
        token.insert_str(0, if is_first { "" } else { self.separator });
        let spelled = match self.bytes {
            Bytes::Never => None,
            Bytes::Fallback => fallback_byte(&token).map(|byte| vec![byte]),
            Bytes::Level => token.chars().map(level_byte).collect(),
        };
        spelled.unwrap_or_else(|| token.into_bytes())
    }
}

fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// Printable bytes stand for themselves, and the others are numbered in order from U+0100.
fn level_byte(c: char) -> Option<u8> {
    Some(match c as u32 {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => code,
        code @ 0x100..=0x120 => code - 0x100,
        code @ 0x121..=0x142 => code - 0x121 + 0x7f,
        0x143 => 0xad,
        _ => return None,
    } as u8)
}

/// The steps of a part of the pipeline, whose sequences are lists under `key`.
pub(super) fn steps<'a>(part: &'a Value, key: &str) -> Vec<&'a Value> {
    match part[key].as_array() {
        Some(sequence) => sequence.iter().flat_map(|step| steps(step, key)).collect(),
        None => vec![part],
    }
}
