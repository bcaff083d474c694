//! The methods of Python's strings, lists and dictionaries.

use std::collections::BTreeSet;

use super::args::{Args, FALSE, NEEDED, NONE};
use super::operators::has_case;
use super::{Kind, Meter, Result, STEP, Value, fail, format, operators, refuse};

const OF_STRINGS: &str = "capitalize casefold center count encode endswith expandtabs find format \
    format_map index isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric \
    isprintable isspace istitle isupper join ljust lower lstrip maketrans partition removeprefix \
    removesuffix replace rfind rindex rjust rpartition rsplit rstrip split splitlines startswith \
    strip swapcase title translate upper zfill";

/// What Python finds as `owner.name` before it looks at any items.
pub(super) fn attribute(owner: &Value, name: &str) -> Result<Option<Value>> {
    Ok(match (owner, name) {
        (Value::Str(_) | Value::Markup(_), _) => {
            OF_STRINGS.split(' ').any(|known| known == name).then_some(Value::Method)
        }
        (Value::Dict(_), "get" | "items" | "keys" | "values" | "copy" | "fromkeys")
        | (Value::Seq(Kind::List | Kind::Tuple | Kind::Range, _), "count" | "index")
        | (Value::Seq(Kind::List, _), "copy")
        | (Value::Function("dict"), "fromkeys") => Some(Value::Method),
        // The sandbox hides the methods that change a value.
        (Value::Dict(_), "clear" | "pop" | "popitem" | "setdefault" | "update") => {
            Some(Value::Undefined)
        }
        (Value::Macro(_), _)
        | (Value::Seq(Kind::Range, _), "start" | "stop" | "step")
        | (Value::Bool(_) | Value::Int(_) | Value::Float(_), "real" | "imag" | "numerator") => {
            return refuse(format_args!("the attribute {name:?} of {}", owner.describe()));
        }
        _ => None,
    })
}

pub(super) fn call(owner: &Value, name: &str, args: Args, meter: &Meter) -> Result<Value> {
    match (owner, name) {
        (Value::Str(_), _) => of_string(owner.str(meter)?, name, args, meter),
        (Value::Dict(items), "get") => {
            let [key, default] = args.bind([("key", NEEDED), ("default", NONE)])?;
            Ok(items.get(&key, meter)?.cloned().unwrap_or(default))
        }
        (Value::Dict(_), "items") => args.bind([]).and(owner.entries(Kind::View, meter)),
        (Value::Dict(items), "keys" | "values") => {
            let picked = items.all.iter().skip(usize::from(name == "values")).step_by(2);
            args.bind([]).and(Value::seq(Kind::View, picked.cloned(), meter))
        }
        (_, "copy") => args.bind([]).map(|[]| owner.clone()),
        (_, "fromkeys") => {
            let [keys, value] = args.bind([("iterable", NEEDED), ("value", NONE)])?;
            Value::dict(keys.items(meter)?.into_iter().map(|key| (key, value.clone())), meter)
        }
        (Value::Seq(_, items), "index") => {
            let [wanted] = args.bind([("value", NEEDED)])?;
            let found = operators::position(&items.all, &wanted, meter)?;
            found.map_or_else(|| fail("an item is not in the list"), |at| Ok(Value::Int(at as i64)))
        }
        (Value::Seq(_, items), "count") => {
            let [wanted] = args.bind([("value", NEEDED)])?;
            let hits = items.all.iter().map(|item| item.equals(&wanted, meter).map(i64::from));
            hits.sum::<Result<_>>().map(Value::Int)
        }
        _ => refuse(format_args!("the method {name:?} of {}", owner.describe())),
    }
}

/// Python also counts the four separators of ASCII.
pub(super) fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

pub(super) fn lines(mut text: &str, keep_ends: bool) -> impl Iterator<Item = &str> {
    let is_end =
        |c| matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
    std::iter::from_fn(move || {
        let (at, end) = text.match_indices(is_end).next().unwrap_or((text.len(), ""));
        let next = at + if text[at..].starts_with("\r\n") { 2 } else { end.len() };
        let line = &text[..if keep_ends { next } else { at }];
        text = &text[next..];
        (next > 0).then_some(line)
    })
}

pub(super) fn of_string(text: &str, name: &str, args: Args, meter: &Meter) -> Result<Value> {
    let pieces = |kind, parts: &mut dyn Iterator<Item = &str>| {
        Value::collect(kind, parts.map(|part| meter.text(part)), meter)
    };
    match name {
        "strip" | "lstrip" | "rstrip" => {
            let set = match args.bind([("chars", NONE)])? {
                [Value::None] => None,
                [chars] => {
                    meter.spend(STEP * chars.len(meter)?)?;
                    Some(BTreeSet::from_iter(chars.str(meter)?.chars()))
                }
            };
            let goes = |c| set.as_ref().map_or_else(|| is_space(c), |set| set.contains(&c));
            let rest = if name == "rstrip" { text } else { text.trim_start_matches(goes) };
            let rest = if name == "lstrip" { rest } else { rest.trim_end_matches(goes) };
            meter.spend(8 * (text.len() - rest.len())).and(meter.text(rest))
        }
        "split" | "rsplit" => split(text, name == "rsplit", args, meter),
        "splitlines" => {
            let [keep_ends] = args.bind([("keepends", FALSE)])?;
            pieces(Kind::List, &mut lines(text, keep_ends.int()? != 0))
        }
        "partition" | "rpartition" => {
            let [separator] = args.bind([("sep", NEEDED)])?;
            let parts = match (separator.str(meter)?, name) {
                ("", _) => return fail("a separator is empty"),
                (at, "partition") => {
                    text.split_once(at).map_or([text, "", ""], |(a, b)| [a, at, b])
                }
                (at, _) => text.rsplit_once(at).map_or(["", "", text], |(a, b)| [a, at, b]),
            };
            pieces(Kind::Tuple, &mut parts.into_iter())
        }
        "replace" => {
            let [old, new, count] =
                args.bind([("old", NEEDED), ("new", NEEDED), ("count", Some(Value::Int(-1)))])?;
            let (old, new) = (old.str(meter)?, new.str(meter)?);
            let count = count.int()?.try_into().unwrap_or(usize::MAX);
            text.matches(old).take(count).try_for_each(|_| meter.spend(16 + new.len()))?;
            meter.text(&text.replacen(old, new, count))
        }
        "removeprefix" | "removesuffix" => {
            let [part] = args.bind([("affix", NEEDED)])?;
            let part = part.str(meter)?;
            let rest = if name == "removeprefix" {
                text.strip_prefix(part)
            } else {
                text.strip_suffix(part)
            };
            meter.text(rest.unwrap_or(text))
        }
        "startswith" | "endswith" | "find" | "rfind" | "index" | "rindex" | "count" => {
            search(text, name, args, meter)
        }
        "join" => {
            let ([items], mut out) = (args.bind([("iterable", NEEDED)])?, String::new());
            for (at, item) in items.items(meter)?.iter().enumerate() {
                meter.push(&mut out, if at > 0 { text } else { "" })?;
                out += item.str(meter)?;
            }
            Ok(Value::Str(out.into()))
        }
        "format" => format::braces(text, &args, meter),
        "center" | "ljust" | "rjust" | "zfill" => {
            let fill = if name == "zfill" { "0" } else { " " };
            let [width, fill] = args.bind([("width", NEEDED), ("fillchar", Some(fill.into()))])?;
            let width = width.int()?.max(0) as usize;
            let gap = width.saturating_sub(text.chars().count());
            let before = match name {
                _ if fill.len(meter)? != 1 => return fail("a fill is not one character"),
                "center" => gap / 2 + (gap & width & 1),
                "ljust" => 0,
                _ => gap,
            };
            let (sign, text) =
                text.split_at((name == "zfill" && text.starts_with(['+', '-'])).into());
            let fill = |count| meter.repeat(fill.str(meter)?, count);
            meter.text(&[sign, &fill(before)?, text, &fill(gap - before)?].concat())
        }
        _ => args.bind([]).and_then(|[]| without_arguments(text, name, meter)),
    }
}

fn without_arguments(text: &str, name: &str, meter: &Meter) -> Result<Value> {
    meter.spend(3 * text.len())?;
    let all = |holds: fn(char) -> bool| !text.is_empty() && text.chars().all(holds);
    // Beyond ASCII, Rust's letters and digits include more than Python's.
    let all_ascii = |holds| match all(holds) && !text.is_ascii() {
        true => refuse(format_args!("the method {name:?} beyond ASCII")),
        false => Ok(all(holds)),
    };
    Ok(Value::Bool(match name {
        "lower" => return meter.text(&text.to_lowercase()),
        "upper" => return meter.text(&text.to_uppercase()),
        "capitalize" => return meter.text(&capitalized(text)?),
        "title" => {
            let mut out = String::new();
            for word in text.split_inclusive(|c: char| !c.is_lowercase() && !c.is_uppercase()) {
                meter.spend(STEP)?;
                out += &capitalized(word)?;
            }
            return meter.text(&out);
        }
        "islower" | "isupper" => has_case(text, name == "isupper"),
        "isascii" => text.is_ascii(),
        "isspace" => all(is_space),
        "isalpha" => all_ascii(char::is_alphabetic)?,
        "isalnum" => all_ascii(char::is_alphanumeric)?,
        "isdigit" | "isdecimal" => all_ascii(char::is_numeric)?,
        _ => return refuse(format_args!("the method {name:?} of a string")),
    }))
}

fn capitalized(text: &str) -> Result<String> {
    let Some(first) = text.chars().next() else { return Ok(String::new()) };
    if matches!(first as u32, 0x149 | 0x1c4..=0x1cc | 0x1f1..=0x1f3 | 0x10d0..=0x10ff | 0x1f80..=0x1ffc)
    {
        return refuse(format_args!("the title case of {first:?}"));
    }
    // The rest is lowered in its context, which decides the form of a sigma.
    let (mut upper, lower) = (first.to_uppercase(), text.to_lowercase());
    let head = upper.next().into_iter().chain(upper.flat_map(char::to_lowercase));
    Ok(head.chain(lower.chars().skip(first.to_lowercase().len())).collect())
}

fn split(mut text: &str, from_end: bool, args: Args, meter: &Meter) -> Result<Value> {
    let [separator, limit] = args.bind([("sep", NONE), ("maxsplit", Some(Value::Int(-1)))])?;
    let separator = match &separator {
        Value::None => None,
        given if given.as_str() == Some("") => return fail("a separator is empty"),
        given => Some(given.str(meter)?),
    };
    let (limit, mut parts) = (usize::try_from(limit.int()?).unwrap_or(usize::MAX), Vec::new());
    loop {
        if separator.is_none() {
            text = if from_end {
                text.trim_end_matches(is_space)
            } else {
                text.trim_start_matches(is_space)
            };
            if text.is_empty() {
                break;
            }
        }
        let cut = match (separator, from_end) {
            _ if parts.len() == limit => None,
            (Some(at), false) => text.split_once(at),
            (Some(at), true) => text.rsplit_once(at).map(|(rest, part)| (part, rest)),
            (None, false) => text.split_once(is_space),
            (None, true) => text.rsplit_once(is_space).map(|(rest, part)| (part, rest)),
        };
        parts.push(meter.text(cut.map_or(text, |(part, _)| part))?);
        let Some((_, rest)) = cut else { break };
        text = rest;
    }
    if from_end {
        parts.reverse();
    }
    Value::seq(Kind::List, parts, meter)
}

fn search(text: &str, name: &str, args: Args, meter: &Meter) -> Result<Value> {
    let [wanted, start, end] = args.bind([("sub", NEEDED), ("start", NONE), ("end", NONE)])?;
    let length = text.chars().count() as i64;
    let place = |at: i64| if at < 0 { (at + length).max(0) } else { at };
    let start = operators::bound(&start)?.map_or(0, place);
    let end = operators::bound(&end)?.map_or(length, place).min(length);
    let byte = |at: i64| match at == length {
        true => text.len(),
        false => text.char_indices().nth(at as usize).map_or(text.len(), |(byte, _)| byte),
    };
    let window = (start <= end).then(|| &text[byte(start)..byte(end)]);
    if name.ends_with("with") {
        let affixes = match wanted {
            Value::Seq(Kind::Tuple, _) => wanted.items(meter)?,
            one => vec![one],
        };
        for affix in &affixes {
            let (affix, at_start) = (affix.str(meter)?, name == "startswith");
            if window.is_some_and(|it| {
                if at_start { it.starts_with(affix) } else { it.ends_with(affix) }
            }) {
                return Ok(Value::Bool(true));
            }
        }
        return Ok(Value::Bool(false));
    }
    let wanted = wanted.str(meter)?;
    let found = window.and_then(|window| match name {
        "count" => Some(window.matches(wanted).count() as i64),
        "find" | "index" => Some(start + window[..window.find(wanted)?].chars().count() as i64),
        _ => Some(start + window[..window.rfind(wanted)?].chars().count() as i64),
    });
    match (found, name) {
        (Some(number), "count") => meter.spend(8 * number as usize).map(|()| Value::Int(number)),
        (Some(at), _) => Ok(Value::Int(at)),
        (None, "count") => Ok(Value::Int(0)),
        (None, "find" | "rfind") => Ok(Value::Int(-1)),
        (None, _) => fail("a string does not hold what is looked for"),
    }
}
