//! Names as people type them.

use crate::{Error, ErrorKind};

const MAX_SUGGESTIONS: usize = 5;
/// Longer names are compared by their beginnings, since the comparison is quadratic.
const MAX_COMPARED_LETTERS: usize = 64;

/// The words in front of a model's name that people leave out.
const BRANDS: [(&str, &[&str]); 4] = [
    ("nvidia", &["nvidia", "geforce", "tesla", "quadro", "rtx", "gtx"]),
    ("amd", &["amd", "radeon", "instinct", "rx"]),
    ("apple", &["apple"]),
    ("intel", &["intel", "arc"]),
];

/// A name without its case, spacing and punctuation.
pub(crate) fn squash(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The same, without `vendor`'s brands either.
pub(crate) fn model(name: &str, vendor: &str) -> String {
    let (squashed, brands) = (squash(name), BRANDS.iter().find(|(owner, _)| *owner == vendor));
    let words = brands.into_iter().flat_map(|(_, words)| *words);
    words.fold(squashed.as_str(), |rest, word| rest.strip_prefix(word).unwrap_or(rest)).into()
}

/// The vendor whose brand `name` starts with.
pub(crate) fn vendor(name: &str) -> Option<&'static str> {
    let name = squash(name);
    let owner = BRANDS.iter().find(|(_, words)| words.iter().any(|word| name.starts_with(word)));
    owner.map(|(vendor, _)| *vendor)
}

/// Says that no `what` is called `asked`, and suggests entries by their vendors and names. Each
/// entry's first name is the one to show.
pub(crate) fn unknown<'a, N: Iterator<Item = &'a String>>(
    what: &str,
    asked: &str,
    entries: impl Iterator<Item = (&'a str, N)>,
) -> Error {
    let shorten = |name: &str| String::from_iter(name.chars().take(MAX_COMPARED_LETTERS));
    let asked = shorten(asked);
    let scored = entries.filter_map(|(vendor, names)| {
        let (mut names, wanted) = (names.peekable(), model(&asked, vendor));
        let shown = names.peek()?.as_str();
        let likeness = names.map(|name| {
            let name = model(&shorten(name), vendor);
            let parts = u8::from(name.contains(&wanted)) + u8::from(name.starts_with(&wanted));
            f64::from(parts) + strsim::jaro_winkler(&name, &wanted)
        });
        Some((likeness.fold(0.0, f64::max), shown))
    });
    let mut scored = Vec::from_iter(scored);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    let nearest = Vec::from_iter(scored.iter().take(MAX_SUGGESTIONS).map(|(_, name)| *name));
    let is_ambiguous = scored.get(1).is_some_and(|&(likeness, _)| likeness > 2.0);
    let problem = match is_ambiguous {
        true => format!("{asked:?} could be more than one {what}"),
        false => format!("no {what} is called {asked:?}"),
    };
    let message = format!("{problem}; the nearest are {}", nearest.join(", "));
    Error::new(ErrorKind::UnknownName, message)
}
