//! Values as text: Python's `str`, `repr` and `json.dumps`.

use super::args::{Args, FALSE, NONE};
use super::{Kind, Meter, Result, STEP, Value, fail, operators, refuse};

impl Value {
    pub(super) fn to_text(&self, meter: &Meter) -> Result<String> {
        let mut out = String::new();
        self.print(&mut out, meter).map(|()| out)
    }

    pub(super) fn print(&self, out: &mut String, meter: &Meter) -> Result<()> {
        match self {
            Self::Undefined => Ok(()),
            Self::Str(text) | Self::Markup(text) => meter.push(out, text),
            _ => self.repr(out, meter),
        }
    }

    pub(super) fn repr(&self, out: &mut String, meter: &Meter) -> Result<()> {
        meter.spend(STEP)?;
        let (open, items, close) = match self {
            Self::Undefined => return meter.push(out, "Undefined"),
            Self::None => return meter.push(out, "None"),
            Self::Bool(flag) => return meter.push(out, if *flag { "True" } else { "False" }),
            Self::Int(number) => return meter.push(out, &number.to_string()),
            Self::Float(number) => return meter.push(out, &float(*number)),
            Self::Str(text) => return quote(text, out, meter),
            Self::Seq(Kind::List, items) => ("[", items, "]"),
            Self::Seq(Kind::Tuple, items) if items.all.len() == 1 => ("(", items, ",)"),
            Self::Seq(Kind::Tuple, items) => ("(", items, ")"),
            Self::Dict(items) => ("{", items, "}"),
            _ => return refuse(format_args!("printing {}", self.describe())),
        };
        meter.push(out, open)?;
        for (at, item) in items.all.iter().enumerate() {
            if at > 0 {
                meter.push(out, if open == "{" && at % 2 == 1 { ": " } else { ", " })?;
            }
            item.repr(out, meter)?;
        }
        meter.push(out, close)
    }
}

/// Rust picks the same digits and notation, but Python signs and pads the exponent.
fn float(number: f64) -> String {
    let text = format!("{number:?}").to_lowercase();
    match text
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}

/// Writes `text` with each character replaced that `escape` has a spelling for.
fn escaped(
    text: &str,
    out: &mut String,
    meter: &Meter,
    escape: impl Fn(char) -> Option<String>,
) -> Result<()> {
    meter.spend(2 * text.len())?;
    for c in text.chars() {
        match escape(c) {
            Some(spelling) => meter.push(out, &spelling)?,
            None => out.push(c),
        }
    }
    Ok(())
}

fn quote(text: &str, out: &mut String, meter: &Meter) -> Result<()> {
    let mark = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    out.push(mark);
    escaped(text, out, meter, |c| match c {
        '\n' | '\r' | '\t' | '\\' => Some(c.escape_default().to_string()),
        _ if c == mark => Some(format!("\\{c}")),
        ' '..='~' => None,
        // After a letter, Rust escapes the same characters as Python.
        '\u{80}'.. if format!("a{c}").escape_debug().count() == 2 => None,
        ..='\u{ff}' => Some(format!("\\x{:02x}", c as u32)),
        ..='\u{ffff}' => Some(format!("\\u{:04x}", c as u32)),
        _ => Some(format!("\\U{:08x}", c as u32)),
    })?;
    out.push(mark);
    Ok(())
}

pub(super) fn html(value: &Value, meter: &Meter) -> Result<String> {
    let (text, mut out) = (value.to_text(meter)?, String::new());
    if matches!(value, Value::Markup(_)) {
        return Ok(text);
    }
    escaped(&text, &mut out, meter, |c| match c {
        '&' => Some("&amp;".into()),
        '<' => Some("&lt;".into()),
        '>' => Some("&gt;".into()),
        '"' | '\'' => Some(format!("&#{};", c as u32)),
        _ => None,
    })?;
    Ok(out)
}

/// A number of spaces, or a string as it is.
pub(super) fn indentation(width: &Value, meter: &Meter) -> Result<String> {
    match width {
        Value::Str(_) => width.to_text(meter),
        _ => meter.repeat(" ", width.int()?.max(0) as usize),
    }
}

/// The filter `tojson`.
pub(super) fn json(value: &Value, args: Args, meter: &Meter) -> Result<Value> {
    let [ascii, indent, separators, sort] = args.bind([
        ("ensure_ascii", FALSE),
        ("indent", NONE),
        ("separators", NONE),
        ("sort_keys", FALSE),
    ])?;
    let indent = match indent {
        Value::None => None,
        width => Some(indentation(&width, meter)?),
    };
    let separators = match separators {
        Value::None => vec![if indent.is_some() { "," } else { ", " }.into(), ": ".into()],
        given => given.items(meter)?,
    };
    let [comma, colon] = &separators[..] else { return fail("\"separators\" must be a pair") };
    let (comma, colon) = (comma.str(meter)?, colon.str(meter)?);
    let style =
        Json { is_ascii: ascii.is_true(), sorts: sort.is_true(), indent, comma, colon, meter };
    let mut out = String::new();
    style.write(value, 0, &mut out).map(|()| Value::Str(out.into()))
}

struct Json<'a> {
    is_ascii: bool,
    sorts: bool,
    indent: Option<String>,
    comma: &'a str,
    colon: &'a str,
    meter: &'a Meter,
}

impl Json<'_> {
    fn write(&self, value: &Value, depth: usize, out: &mut String) -> Result<()> {
        let meter = self.meter;
        meter.spend(STEP)?;
        let (open, mut items, close) = match value {
            Value::Str(text) | Value::Markup(text) => return self.string(text, out),
            Value::Seq(Kind::List | Kind::Tuple, _) => ('[', value.items(meter)?, ']'),
            Value::Dict(_) => ('{', value.items(meter)?, '}'),
            _ => return meter.push(out, &scalar(value)?),
        };
        if self.sorts && open == '{' {
            items = operators::sorted(items.clone(), items, false, meter)?;
        }
        out.push(open);
        for (at, mut item) in items.iter().enumerate() {
            meter.push(out, if at > 0 { self.comma } else { "" })?;
            self.new_line(depth + 1, out)?;
            if let Value::Dict(entries) = value {
                match item.as_str() {
                    Some(key) => self.string(key, out)?,
                    None => self.string(&scalar(item)?, out)?,
                }
                meter.push(out, self.colon)?;
                item = entries.get(item, meter)?.unwrap_or(&Value::Undefined);
            }
            self.write(item, depth + 1, out)?;
        }
        if !items.is_empty() {
            self.new_line(depth, out)?;
        }
        out.push(close);
        Ok(())
    }

    fn new_line(&self, depth: usize, out: &mut String) -> Result<()> {
        if let Some(indent) = &self.indent {
            out.extend(["\n", &self.meter.repeat(indent, depth)?]);
        }
        Ok(())
    }

    fn string(&self, text: &str, out: &mut String) -> Result<()> {
        out.push('"');
        escaped(text, out, self.meter, |c| match c {
            '"' | '\\' | '\n' | '\r' | '\t' => Some(c.escape_default().to_string()),
            '\u{8}' => Some("\\b".into()),
            '\u{c}' => Some("\\f".into()),
            ' '.. if c <= '~' || !self.is_ascii => None,
            _ => Some(c.encode_utf16(&mut [0; 2]).iter().map(|u| format!("\\u{u:04x}")).collect()),
        })?;
        out.push('"');
        Ok(())
    }
}

fn scalar(value: &Value) -> Result<String> {
    match value {
        Value::None => Ok("null".into()),
        Value::Bool(flag) => Ok(flag.to_string()),
        Value::Int(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(float(*number).replace("inf", "Infinity").replace("nan", "NaN")),
        _ => fail(format_args!("{} has no form in JSON", value.describe())),
    }
}
