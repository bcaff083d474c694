//! A tokenizer that reads ASCII with one token for each character, and writes only ASCII.

use crate::gguf::{Gguf, text};

const SPECIAL: [&str; 3] = ["<unk>", "<s>", "</s>"];
const CHAT_TEMPLATE: &str = "{% for message in messages %}{{ message.role }}: {{ message.content }}; \
    {% endfor %}{% if add_generation_prompt %}assistant:{% endif %}";

/// The tokens after the characters are the words ` w0`, ` w1` and so on, which no text becomes.
pub(super) fn add(file: Gguf, size: u64) -> Gguf {
    let characters = ['▁', '\n'].into_iter().chain('!'..='~').map(String::from);
    let words = (0..).map(|number| format!("▁w{number}"));
    let tokens = SPECIAL.map(String::from).into_iter().chain(characters).chain(words);
    let tokens = Vec::from_iter(tokens.take(size as usize).map(|token| text(&token)));
    let (unknown, control, normal) = (2, 3, 1);
    let types = [unknown, control, control].into_iter().chain(std::iter::repeat(normal));
    let types = Vec::from_iter(types.take(tokens.len()).map(|it: i32| it.to_le_bytes().into()));
    file.text("tokenizer.ggml.model", "llama")
        .list("tokenizer.ggml.tokens", 8, &tokens)
        .list("tokenizer.ggml.token_type", 5, &types)
        .text("tokenizer.chat_template", CHAT_TEMPLATE)
}
