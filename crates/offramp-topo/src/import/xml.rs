use std::str::FromStr;

use roxmltree::{Document, Node};

use crate::error::line_of;
use crate::topology::MAX_DEPTH;
use crate::{Error, ErrorKind, PciAddress};

const MAX_ATTRIBUTES: usize = 64;

/// The first element with one of `names`, after empty lines for those above it. That drops the
/// DOCTYPE, so no entity is ever expanded.
///
/// The parser recurses, and compares each attribute with every other, so the limits are checked here.
pub(super) fn root_in(text: &str, names: &[&str]) -> Result<Option<String>, Error> {
    let (mut at, mut start, mut depth) = (0, None, 0);
    let too_large = |at, limit: usize, what| {
        let line = line_of(text, at);
        Err(Error::new(
            ErrorKind::TooLarge,
            format!("line {line}: over the limit of {limit} {what}"),
        ))
    };
    while let Some(found) = text[at..].find('<') {
        at += found;
        let tag = &text[at + 1..];
        let skipped = [("!--", "-->"), ("![CDATA[", "]]>"), ("?", "?>")];
        if let Some((open, close)) = skipped.into_iter().find(|(open, _)| tag.starts_with(open)) {
            let Some(length) = tag[open.len()..].find(close) else { break };
            at += 1 + open.len() + length;
            continue;
        }
        let is_root = |name: &&str| {
            let after = tag.strip_prefix(name).filter(|after| after.starts_with([' ', '\n', '>']));
            after.map(str::trim_start).is_some_and(|after| {
                after.strip_prefix('>').is_none_or(|inside| inside.trim_start().starts_with('<'))
            })
        };
        if start.is_none() && !names.iter().any(is_root) {
            at += 1;
            continue;
        }
        let first = *start.get_or_insert(at);
        let Some((length, attributes)) = measure(tag) else { break };
        if attributes > MAX_ATTRIBUTES {
            return too_large(at, MAX_ATTRIBUTES, "attributes");
        }
        if tag.starts_with('/') {
            depth -= 1;
        } else if !tag[..length].ends_with('/') {
            depth += 1;
        }
        if depth > MAX_DEPTH {
            return too_large(at, MAX_DEPTH, "levels of nesting");
        }
        at += length + 2;
        if depth == 0 {
            return Ok(Some("\n".repeat(line_of(text, first) - 1) + &text[first..at]));
        }
    }
    match start {
        Some(_) => Err(Error::at(
            text,
            text.trim_end().len(),
            "the XML is cut off, or a tag is not closed",
        )),
        None => Ok(None),
    }
}

/// The bytes of a tag before its `>`, and how many attributes it has.
fn measure(tag: &str) -> Option<(usize, usize)> {
    let (mut at, mut attributes) = (0, 0);
    loop {
        at += tag.as_bytes()[at..].iter().position(|byte| b">\"'".contains(byte))?;
        match tag.as_bytes()[at] {
            b'>' => return Some((at, attributes)),
            quote => at += 2 + tag[at + 1..].find(char::from(quote))?,
        }
        attributes += 1;
    }
}

pub(super) fn parse(source: &str) -> Result<Document<'_>, Error> {
    Document::parse(source).map_err(|cause| {
        Error::malformed(format_args!("line {}: bad XML: {cause}", cause.pos().row))
    })
}

pub(super) fn children<'a, 'text>(
    element: Node<'a, 'text>,
    name: &'static str,
) -> impl Iterator<Item = Node<'a, 'text>> {
    element.children().filter(move |child| child.has_tag_name(name))
}

pub(super) fn number<T: FromStr>(element: Node, attribute: &str) -> Option<T> {
    element.attribute(attribute)?.trim().parse().ok()
}

pub(super) fn address(element: Node, attribute: &str) -> Result<PciAddress, Error> {
    let missing = || Error::malformed(format_args!("the element has no {attribute}"));
    let address = element.attribute(attribute).ok_or_else(missing).and_then(str::parse);
    address.map_err(|cause| error(element, cause))
}

pub(super) fn error(element: Node, message: impl std::fmt::Display) -> Error {
    Error::at(element.document().input_text(), element.range().start, message)
}
