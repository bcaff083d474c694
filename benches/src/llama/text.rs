//! Prompts of real prose, so that a router chooses its experts as it does in use.

use anyhow::{Context, Error, Result};
use offramp_testing::llama::Server;
use serde_json::{Value, json};

const PAGES: [&str; 3] = [
    include_str!("../../../docs/guides/scheduler.md"),
    include_str!("../../../docs/guides/planning.md"),
    include_str!("../../../docs/guides/kv-cache.md"),
];

/// The manual's paragraphs, as one model's tokens.
pub(super) struct Text(Vec<Value>);

impl Text {
    pub(super) fn new(server: &Server) -> Result<Self> {
        let outside_code = PAGES.iter().flat_map(|page| page.split("```").step_by(2));
        let paragraphs = outside_code.flat_map(|text| text.split("\n\n")).map(str::trim);
        // The synthetic model's tokenizer reads only ASCII.
        let prose = paragraphs.filter(|it| it.is_ascii() && it.starts_with(char::is_uppercase));
        let content = Vec::from_iter(prose.map(|it| it.replace('\n', " "))).join("\n\n");
        let reply = server.post("/tokenize", &json!({"content": content})).map_err(Error::msg)?;
        let tokens = reply["tokens"].as_array().filter(|tokens| !tokens.is_empty());
        Ok(Self(tokens.context("the server made no tokens of the manual")?.clone()))
    }

    /// Each `number` starts at another place.
    pub(super) fn passage(&self, number: usize, tokens: usize) -> Vec<Value> {
        self.0.iter().cycle().skip(number * 521).take(tokens).cloned().collect()
    }
}
