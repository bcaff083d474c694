//! Jinja as transformers sets it up: Python's values, in a sandbox, with its own additions.
//!
//! minijinja parses a template, and this module runs it. minijinja's own values print, compare and
//! iterate differently from Python's, and it does not bound how deeply they nest.
//!
//! A template is a program from a download. So every step and every byte is paid for from one
//! [`Meter`] before it is taken or made, and whatever is not implemented here is refused by name.

mod args;
mod binary;
mod expressions;
mod filters;
mod format;
mod machine;
mod methods;
mod operators;
mod parse;
mod predicates;
mod print;
mod value;

use std::cell::Cell;
use std::fmt::Display;

use machine::Machine;
use value::{Kind, Value};

use crate::Error;

type Result<T> = std::result::Result<T, Error>;

/// The price of one step, and of one item in a list, in bytes.
const STEP: usize = 32;

/// What a template may still spend. Nothing is paid back, so this bounds its time and its memory.
struct Meter {
    limit: usize,
    spent: Cell<usize>,
}

impl Meter {
    fn spend(&self, bytes: usize) -> Result<()> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        if self.spent.get() > self.limit {
            return fail(format_args!("it passed the limit of {} MiB of work", self.limit >> 20));
        }
        Ok(())
    }

    fn push(&self, out: &mut String, text: &str) -> Result<()> {
        self.spend(text.len()).map(|()| out.push_str(text))
    }

    fn repeat(&self, text: &str, count: usize) -> Result<String> {
        self.spend(text.len().saturating_mul(count)).map(|()| text.repeat(count))
    }

    fn text(&self, text: &str) -> Result<Value> {
        self.spend(STEP + text.len()).map(|()| text.into())
    }
}

fn fail<T>(cause: impl Display) -> Result<T> {
    Err(Error::invalid(cause))
}

fn refuse<T>(what: impl Display) -> Result<T> {
    Err(Error::unsupported(format_args!("{what} is not supported")))
}

/// The prompt for `turns`, up to where the reply begins. `tokens` are the named special tokens.
pub(super) fn render<'a>(
    template: &str,
    turns: &[(&str, &str)],
    tokens: impl Iterator<Item = (&'a str, &'a str)>,
) -> Result<String> {
    let size: usize = turns.iter().map(|(role, content)| role.len() + content.len() + 1024).sum();
    let meter = Meter { limit: (64 << 20) + 64 * size, spent: Cell::new(0) };
    let messages = turns.iter().map(|&(role, content)| {
        let fields = [("role", role), ("content", content)];
        Value::dict(fields.map(|(name, text)| (name.into(), text.into())), &meter)
    });
    let mut variables: Vec<_> = tokens.map(|(name, token)| (name, token.into())).collect();
    variables.extend([
        ("messages", Value::collect(Kind::List, messages, &meter)?),
        ("tools", Value::None),
        ("documents", Value::None),
        ("add_generation_prompt", Value::Bool(true)),
    ]);
    let source = parse::prepare(template)?;
    let prompt = Machine::render(&source, &parse::parse(&source)?, variables, &meter)?;
    // A tokenizer needs about a hundred bytes for each byte of text.
    let limit = (1 << 20) + 8 * size;
    if prompt.len() > limit {
        return fail(format_args!("its output passed the limit of {} MiB", limit >> 20));
    }
    Ok(prompt)
}
