//! From a template's text to its syntax tree.

use std::ops::Range;

use minijinja::machinery::ast::Stmt;
use minijinja::machinery::{self, Token};
use minijinja::syntax::SyntaxConfig;

use super::{Result, fail, refuse};
use crate::Error;

const MAX_BYTES: usize = 1 << 20;

/// The parser recurses on operators and on `elif`, and does not count them itself.
const MAX_CHAIN: usize = 200;

/// The parser's own limit would take most of a thread's stack in a debug build.
const MAX_BLOCKS: usize = 50;

pub(super) fn parse(source: &str) -> Result<Stmt<'_>> {
    machinery::parse(source, "", syntax()?).map_err(syntax_error)
}

/// Respells what Jinja and minijinja read differently, and refuses what is too deep to parse.
pub(super) fn prepare(template: &str) -> Result<String> {
    if template.len() > MAX_BYTES {
        return fail("it is larger than the limit of 1 MiB");
    }
    // Jinja strips these as white space, and minijinja does not.
    if let Some(c) = template.chars().find(|c| ('\x1c'..='\x1f').contains(c)) {
        return refuse(format_args!("the character {c:?}"));
    }
    let source = template.replace("\r\n", "\n").replace('\r', "\n");
    let (mut out, mut copied) = (String::new(), 0);
    let mut replace = |span: Range<usize>, text: &str| {
        out.extend([&source[copied..span.start], text]);
        copied = span.end;
    };
    // The number of `elif`s that are open, and that number at each open `if`.
    let (mut branches, mut outer) = (0, Vec::new());
    let (mut operators, mut is_tag, mut colon) = (0, false, None);
    let mut blocks = Blocks::default();
    for token in machinery::tokenize(&source, false, syntax()?) {
        let (token, span) = token.map_err(syntax_error)?;
        let span = span.start_offset as usize..span.end_offset as usize;
        blocks.count(&token, is_tag)?;
        let last_colon =
            std::mem::replace(&mut colon, matches!(token, Token::Colon).then(|| span.clone()));
        match token {
            // A tag may end in a colon, as in Python.
            Token::BlockEnd if let Some(colon) = last_colon => replace(colon, " "),
            Token::BlockStart | Token::VariableStart => operators = 0,
            // It only marks text for training, and has a scope of its own.
            Token::Ident("generation") if is_tag => replace(span, "with"),
            Token::Ident("endgeneration") if is_tag => replace(span, "endwith"),
            Token::Ident("if") if is_tag => outer.push(branches),
            Token::Ident("elif") if is_tag => branches += 1,
            Token::Ident("endif") if is_tag => branches = outer.pop().unwrap_or(0),
            Token::Ident("if" | "not" | "and" | "or" | "is") => operators += 1,
            // Jinja keeps the line feed after this one tag.
            Token::TemplateData(_) if ends_with_raw_tag(&source[..span.start]) => {
                replace(span.start..span.start, "\n")
            }
            Token::String(_) => replace(span.clone(), &respell_escapes(&source[span])?),
            Token::Ident(_) | Token::Str(_) | Token::Int(_) | Token::Float(_) => {}
            Token::Comma | Token::Colon | Token::Assign => {}
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {}
            _ => operators += 1,
        }
        if branches + operators > MAX_CHAIN {
            return fail(format_args!("it passed the limit of {MAX_CHAIN} chained operators"));
        }
        is_tag = matches!(token, Token::BlockStart);
    }
    Ok(out + &source[copied..])
}

#[derive(Default)]
struct Blocks {
    open: usize,
    /// A `set` opens a block unless `=` follows its names.
    is_in_set: bool,
}

impl Blocks {
    fn count(&mut self, token: &Token, is_tag: bool) -> Result<()> {
        match *token {
            Token::Ident("elif" | "else" | "break" | "continue") => {}
            Token::Ident(tag) if is_tag && tag.starts_with("end") => {
                self.open = self.open.saturating_sub(1)
            }
            Token::Ident(tag) if is_tag => {
                (self.open, self.is_in_set) = (self.open + 1, tag == "set")
            }
            Token::Assign if self.is_in_set => (self.open, self.is_in_set) = (self.open - 1, false),
            Token::Pipe | Token::BlockEnd => self.is_in_set = false,
            _ => {}
        }
        if self.open > MAX_BLOCKS {
            return fail(format_args!("it passed the limit of {MAX_BLOCKS} nested blocks"));
        }
        Ok(())
    }
}

fn ends_with_raw_tag(text: &str) -> bool {
    let start = text.strip_suffix("%}\n").and_then(|it| it.trim_end().strip_suffix("raw"));
    start.is_some_and(|it| it.trim_end().trim_end_matches(['-', '+']).ends_with("{%"))
}

/// Jinja's strings have Python's escapes, and minijinja's have JSON's.
fn respell_escapes(mut literal: &str) -> Result<String> {
    let mut out = String::new();
    while let Some((before, rest)) = literal.split_once('\\') {
        out += before;
        let mut after = rest.chars();
        let escape = after.next().unwrap_or('\\');
        literal = after.as_str();
        match escape {
            '\n' => {}
            'a' => out += "\\x07",
            'v' => out += "\\x0b",
            '/' => out += "\\\\/",
            'U' => {
                let code = literal.get(..8).and_then(|hex| u32::from_str_radix(hex, 16).ok());
                let Some(c) = code.and_then(char::from_u32) else {
                    return fail("a bad \\U escape");
                };
                out.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
                literal = &literal[8..];
            }
            'N' | '\u{80}'.. => return refuse(format_args!("the escape of {escape:?}")),
            _ => out.extend(['\\', escape]),
        }
    }
    Ok(out + literal)
}

fn syntax() -> Result<SyntaxConfig> {
    SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(syntax_error)
}

fn syntax_error(cause: minijinja::Error) -> Error {
    let detail = cause.detail().map_or_else(|| cause.kind().to_string(), str::to_owned);
    Error::invalid(format_args!("line {}: {detail:?}", cause.line().unwrap_or(1)))
}
