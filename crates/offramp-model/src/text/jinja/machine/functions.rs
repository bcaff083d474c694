//! The functions that every template has.

use jiff::civil::DateTime;

use super::{KEPT, Machine};
use crate::text::jinja::args::{Args, NEEDED};
use crate::text::jinja::{Kind, Meter, Result, STEP, Value, fail, refuse};

const NAMES: [&str; 8] =
    ["raise_exception", "strftime_now", "range", "dict", "namespace", "cycler", "joiner", "lipsum"];

/// The limit of Jinja's sandbox.
const MAX_RANGE: i128 = 100_000;

pub(super) fn named(name: &str) -> Value {
    NAMES.into_iter().find(|&known| known == name).map_or(Value::Undefined, Value::Function)
}

impl Machine<'_> {
    pub(in super::super) fn call_function(&mut self, name: &str, args: Args) -> Result<Value> {
        let meter = self.meter;
        match name {
            "raise_exception" => {
                let [message] = args.bind([("message", NEEDED)])?;
                fail(format_args!("{:?}", message.to_text(meter)?))
            }
            "strftime_now" => {
                let [pattern] = args.bind([("format", NEEDED)])?;
                meter.spend(KEPT + STEP * pattern.len(meter)?)?;
                meter.text(&strftime(pattern.str(meter)?, jiff::Zoned::now().datetime())?)
            }
            "range" => range(&args.listed, meter),
            "dict" => Value::dict(pairs(args, meter)?, meter),
            "namespace" => {
                meter.spend(KEPT)?;
                let scope = self.open_scope(None);
                for (name, value) in pairs(args, meter)? {
                    self.set(scope, name.str(meter)?, value)?;
                }
                Ok(Value::Namespace(scope))
            }
            _ => refuse(format_args!("the function {name:?}")),
        }
    }
}

fn range(bounds: &[Value], meter: &Meter) -> Result<Value> {
    let bounds = bounds.iter().map(|bound| bound.int().map(i128::from));
    let (start, stop, step) = match bounds.collect::<Result<Vec<_>>>()?[..] {
        [stop] => (0, stop, 1),
        [start, stop] => (start, stop, 1),
        [start, stop, step] if step != 0 => (start, stop, step),
        _ => return fail("a range takes one to three integers, and its step is not zero"),
    };
    let length = (stop - start + step - step.signum()) / step;
    if length > MAX_RANGE {
        return fail(format_args!("a range passed the limit of {MAX_RANGE} items"));
    }
    Value::seq(Kind::Range, (0..length).map(|at| Value::Int((start + at * step) as i64)), meter)
}

/// The arguments of `dict`: a dictionary or a list of pairs, and then names.
fn pairs(mut args: Args, meter: &Meter) -> Result<Vec<(Value, Value)>> {
    let named = std::mem::take(&mut args.named);
    let listed = match args.bind([("pairs", Some("".into()))])? {
        [dict @ Value::Dict(_)] => dict.entries(Kind::List, meter)?,
        [Value::Undefined] => return Value::Undefined.is_not("a dictionary"),
        [listed] => listed,
    };
    let listed = listed.items(meter)?.into_iter().map(|pair| match &pair.items(meter)?[..] {
        [key, value] => Ok((key.clone(), value.clone())),
        _ => pair.is_not("a pair"),
    });
    listed.chain(named.into_iter().map(|(name, value)| Ok((Value::Str(name), value)))).collect()
}

/// As Python on Linux formats a time without a zone, in the C locale.
fn strftime(mut pattern: &str, time: DateTime) -> Result<String> {
    let mut out = String::new();
    while let Some((before, rest)) = pattern.split_once('%') {
        let flags = usize::from(rest.starts_with(['-', '_', '0', '^']));
        let length = flags + rest[flags..].chars().next().map_or(0, char::len_utf8);
        let directive = match &rest[..length] {
            "" => "%",
            "z" | "Z" => "",
            "f" => "6f",
            "c" => "a %b %e %H:%M:%S %Y",
            "x" => "D",
            "X" => "T",
            "r" => "I:%M:%S %p",
            it @ ("D" | "F" | "R" | "T" | "n" | "t" | "P" | "%") => it,
            it if it.ends_with(|c| "aAbBCdeGghHIjklmMpSuUVwWyY".contains(c)) => it,
            other => return refuse(format_args!("the directive {other:?} of \"strftime_now\"")),
        };
        out += before;
        if !directive.is_empty() {
            out += &jiff::fmt::strtime::format(format!("%{directive}"), time).or_else(fail)?;
        }
        pattern = &rest[length..];
    }
    Ok(out + pattern)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_written_as_python_writes_them() {
        let time = jiff::civil::date(2027, 1, 3).at(7, 4, 9, 12_000_000);
        for (pattern, wanted) in [
            ("%d %b %Y, %B %-d, %A %a %^b", "03 Jan 2027, January 3, Sunday Sun JAN"),
            (
                "%c|%x|%X|%r|%F %T",
                "Sun Jan  3 07:04:09 2027|01/03/27|07:04:09|07:04:09 AM|2027-01-03 07:04:09",
            ),
            ("%f[%z%Z]%j %U %W %V %G %u %w %y", "012000[]003 01 00 53 2026 7 0 27"),
            ("%e%k%l %I%p %P %_m %C %R 年%%d %", " 3 7 7 07AM am  1 20 07:04 年%d %"),
        ] {
            assert_eq!(strftime(pattern, time).unwrap(), wanted);
        }
        assert!(strftime("%-é", time).unwrap_err().to_string().contains("\"-é\""));
    }
}
