//! The common part of Python's `%` and `str.format`.

use super::args::Args;
use super::{Kind, Meter, Result, STEP, Value, fail, operators, refuse};

/// How one value is written.
struct Field {
    fill: char,
    /// `<`, `>`, `^`, or `=` for padding after the sign.
    align: char,
    width: usize,
    precision: Option<usize>,
    kind: char,
}

impl Field {
    /// Reads a width and a precision from the start of `spec`.
    fn sized(spec: &mut &str) -> Self {
        fn number(spec: &mut &str) -> usize {
            let digits;
            (digits, *spec) = spec.split_at(spec.bytes().take_while(u8::is_ascii_digit).count());
            if digits.is_empty() { 0 } else { digits.parse().unwrap_or(usize::MAX) }
        }
        let width = number(spec);
        let precision = spec.strip_prefix('.').map(|rest| {
            *spec = rest;
            number(spec)
        });
        Self { fill: ' ', align: '>', width, precision, kind: 's' }
    }

    fn write(&self, value: &Value, out: &mut String, meter: &Meter) -> Result<()> {
        meter.spend(4 * STEP)?;
        let mut text = String::new();
        match (self.kind, self.precision, value.as_float()) {
            ('s', ..) => value.print(&mut text, meter)?,
            ('r', ..) => value.repr(&mut text, meter)?,
            ('d', None, _) => text = value.int()?.to_string(),
            ('f', None | Some(..=100), Some(number)) if number.is_finite() => {
                text = format!("{number:.*}", self.precision.unwrap_or(6));
            }
            (kind, ..) => {
                return refuse(format_args!("formatting {} as {kind:?}", value.describe()));
            }
        }
        if let ('s' | 'r', Some(length)) = (self.kind, self.precision) {
            text = text.chars().take(length).collect();
        }
        let gap = self.width.saturating_sub(text.chars().count());
        let before = match self.align {
            '<' => 0,
            '^' => gap / 2,
            _ => gap,
        };
        let (sign, text) = text.split_at(usize::from(self.align == '=' && text.starts_with('-')));
        let fill = |count| meter.repeat(&self.fill.to_string(), count);
        [sign, &fill(before)?, text, &fill(gap - before)?]
            .iter()
            .try_for_each(|it| meter.push(out, it))
    }
}

/// `pattern % values`.
pub(super) fn percent(mut pattern: &str, values: &Value, meter: &Meter) -> Result<Value> {
    let mut listed = match values {
        Value::Seq(Kind::Tuple, items) => items.all.iter(),
        one => std::slice::from_ref(one).iter(),
    };
    let mut out = String::new();
    while let Some((before, mut spec)) = pattern.split_once('%') {
        out += before;
        if let Some(rest) = spec.strip_prefix('%') {
            out.push('%');
            pattern = rest;
            continue;
        }
        let mut value = listed.next().cloned();
        if let Some((name, rest)) = spec.strip_prefix('(').and_then(|spec| spec.split_once(')')) {
            (value, spec) = (operators::index(values, &name.into(), meter)?, rest);
        }
        let Some(mut value) = value else { return fail("a format lacks a value") };
        let flags;
        (flags, spec) = spec.split_at(spec.bytes().take_while(|b| b"-0".contains(b)).count());
        let mut field = Field::sized(&mut spec);
        let mut rest = spec.chars();
        field.kind = rest.next().map_or('%', |kind| if kind == 'i' { 'd' } else { kind });
        if flags.contains('-') {
            field.align = '<';
        } else if flags.contains('0') && matches!(field.kind, 'd' | 'f') {
            (field.fill, field.align) = ('0', '=');
        }
        if let ('d', Value::Float(number)) = (field.kind, &value) {
            value = operators::truncate(*number)?;
        }
        field.write(&value, &mut out, meter)?;
        pattern = rest.as_str();
    }
    // Python lets anything that has items go unused, as it might be there for named fields.
    let has_items = matches!(values, Value::Undefined | Value::Dict(_))
        || matches!(values, Value::Seq(Kind::List | Kind::Range, _));
    if listed.next().is_some() && !has_items {
        return fail("a format has too many values");
    }
    meter.text(&(out + pattern))
}

/// `pattern.format(args)`.
pub(super) fn braces(mut pattern: &str, args: &Args, meter: &Meter) -> Result<Value> {
    let (mut out, mut listed) = (String::new(), args.listed.iter());
    while let Some(at) = pattern.find(['{', '}']) {
        let (brace, rest) = pattern[at..].split_at(1);
        out += &pattern[..at];
        if let Some(rest) = rest.strip_prefix(brace) {
            out += brace;
            pattern = rest;
            continue;
        }
        let Some((inside, rest)) = rest.split_once('}').filter(|_| brace == "{") else {
            return fail("a format has an unmatched brace");
        };
        let (name, spec) = inside.split_once(':').unwrap_or((inside, ""));
        let (name, conversion) = name.split_once('!').unwrap_or((name, ""));
        meter.spend(args.named.len() * (1 + name.len()))?;
        let value = match name.parse::<usize>() {
            _ if name.is_empty() => listed.next(),
            Ok(at) => args.listed.get(at),
            Err(_) => args.named.iter().find(|(known, _)| **known == *name).map(|(_, value)| value),
        };
        let Some((value, field)) =
            value.and_then(|it| Some((it, brace_field(conversion, spec, it)?)))
        else {
            return refuse(format_args!("the format field {inside:?} with these values"));
        };
        field.write(value, &mut out, meter)?;
        pattern = rest;
    }
    meter.text(&(out + pattern))
}

fn brace_field(conversion: &str, mut spec: &str, value: &Value) -> Option<Field> {
    let is_plain = spec.is_empty();
    let is_text = !conversion.is_empty() || value.as_str().is_some();
    let (fill, align) = match spec.chars().take(2).collect::<Vec<_>>()[..] {
        [fill, align @ ('<' | '>' | '^')] => {
            spec = &spec[fill.len_utf8() + 1..];
            (fill, align)
        }
        [align @ ('<' | '>' | '^'), ..] => {
            spec = &spec[1..];
            (if spec.starts_with('0') { '0' } else { ' ' }, align)
        }
        ['0', ..] => ('0', if is_text { '<' } else { '=' }),
        _ => (' ', if is_text { '<' } else { '>' }),
    };
    let field = Field::sized(&mut spec);
    let kind = match (conversion, spec, value) {
        ("r", "" | "s", _) => 'r',
        ("" | "s", "" | "s", _) if is_text || is_plain => 's',
        ("", "", Value::Float(_)) if field.precision.is_none() => 's',
        ("", "" | "d", Value::Int(_) | Value::Bool(_)) => 'd',
        ("", "f", _) => 'f',
        _ => return None,
    };
    Some(Field { fill, align, kind, ..field })
}
