//! The reply, as it reaches standard output.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use offramp::text::TextStream;
use offramp_util::printable;

pub(super) struct Output<'a> {
    /// Without one, ids are shown.
    stream: Option<TextStream<'a>>,
    /// Shown before the first piece.
    echo: Option<String>,
    is_shown: bool,
    text: String,
}

impl<'a> Output<'a> {
    pub(super) fn new(
        stream: Option<TextStream<'a>>,
        echo: Option<String>,
        is_shown: bool,
    ) -> Self {
        Self { stream, echo, is_shown, text: String::new() }
    }

    pub(super) fn push(&mut self, id: u32) -> Result<()> {
        let piece = match &mut self.stream {
            Some(stream) => stream.push(id)?,
            None => format!("{}{id}", if self.text.is_empty() { "" } else { " " }),
        };
        self.add(&piece)
    }

    /// Ends the line, and returns the whole reply if it is text.
    pub(super) fn finish(mut self) -> Result<Option<String>> {
        let rest = self.stream.take().map(TextStream::finish);
        if let Some(rest) = rest.as_ref().filter(|rest| !rest.is_empty()) {
            self.add(rest)?;
        }
        if self.is_shown && !self.text.is_empty() {
            writeln!(io::stdout())?;
        }
        Ok(rest.map(|_| self.text))
    }

    fn add(&mut self, piece: &str) -> Result<()> {
        self.text += piece;
        if self.is_shown {
            let (text, mut output) = (self.echo.take().unwrap_or_default() + piece, io::stdout());
            let text = if output.is_terminal() { for_a_terminal(&text) } else { text };
            output.write_all(text.as_bytes())?;
            output.flush()?;
        }
        Ok(())
    }
}

/// A model's words must not drive the terminal.
fn for_a_terminal(text: &str) -> String {
    let shown = text.chars().map(|character| match character {
        '\n' | '\t' => character.into(),
        '\r' => String::new(),
        _ => printable(character),
    });
    shown.collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_terminal_gets_lines_and_tabs_but_no_commands() {
        assert_eq!(super::for_a_terminal("a\x1b[2J\u{9b}\té\r\n"), "a\\u{1b}[2J\\u{9b}\té\n");
    }
}
