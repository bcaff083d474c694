//! Jinja's filters.

use minijinja::machinery::ast::BinOpKind as Op;

use super::args::{Args, FALSE, NEEDED, NONE};
use super::machine::Machine;
use super::{
    Kind, Meter, Result, STEP, Value, binary, fail, format, methods, operators, predicates, print,
    refuse,
};
use crate::Error;

impl Machine<'_> {
    pub(super) fn apply_filter(&mut self, name: &str, value: Value, args: Args) -> Result<Value> {
        let result = match name {
            "map" => self.map(&value, args),
            "select" | "reject" | "selectattr" | "rejectattr" => self.select(name, &value, args),
            "sort" | "dictsort" | "unique" | "min" | "max" => self.by_key(name, &value, args),
            "join" | "sum" => self.total(name, &value, args),
            _ => of_any(name, value, args, self.meter),
        };
        // Python works a generator's items out only when they are used, and might never get here.
        let is_lazy = || {
            ["map", "select", "reject", "unique", "items", "batch"]
                .iter()
                .any(|it| name.starts_with(it))
        };
        result.map_err(|cause| if is_lazy() { Error::unsupported(cause) } else { cause })
    }

    /// The argument `attribute` of several filters: keys and indices between dots.
    fn follow(&mut self, item: &Value, path: &Value, default: &Value) -> Result<Value> {
        let keys = match path {
            Value::None => Vec::new(),
            Value::Str(_) => {
                self.meter.spend(STEP * path.len(self.meter)?)?;
                let key =
                    |it: &str| it.parse::<u32>().map_or(it.into(), |at| Value::Int(at.into()));
                path.str(self.meter)?.split('.').map(key).collect()
            }
            _ => vec![path.clone()],
        };
        keys.iter().try_fold(item.clone(), |item, key| match (self.item(&item, key)?, default) {
            (found, Value::None) => Ok(found),
            (Value::Undefined, _) => Ok(default.clone()),
            (found, _) => Ok(found),
        })
    }

    fn follow_all(&mut self, items: &[Value], path: &Value) -> Result<Vec<Value>> {
        items.iter().map(|item| self.follow(item, path, &Value::None)).collect()
    }

    fn map(&mut self, value: &Value, mut args: Args) -> Result<Value> {
        let (meter, mut results) = (self.meter, Vec::new());
        let filter = args.take_first();
        for item in if value.is_true() { value.items(meter)? } else { Vec::new() } {
            let args = args.copy(meter)?;
            self.descend()?;
            let result = match &filter {
                Some(name) => self.apply_filter(name.str(meter)?, item, args),
                None => {
                    let [path, default] = args.bind([("attribute", NEEDED), ("default", NONE)])?;
                    self.follow(&item, &path, &default)
                }
            };
            results.push(self.ascend(result)?);
        }
        Value::seq(Kind::Generator, results, meter)
    }

    fn select(&mut self, name: &str, value: &Value, mut args: Args) -> Result<Value> {
        let (meter, mut kept) = (self.meter, Vec::new());
        let path = if name.ends_with("attr") { args.take_first() } else { Some(Value::None) };
        let Some(path) = path else { return fail("the argument \"attribute\" is missing") };
        let test = args.take_first();
        for item in if value.is_true() { value.items(meter)? } else { Vec::new() } {
            let tested = self.follow(&item, &path, &Value::None)?;
            let holds = match &test {
                Some(test) => {
                    predicates::test(test.str(meter)?, &tested, args.copy(meter)?, meter)?
                }
                None => tested.is_true(),
            };
            kept.extend((holds == name.starts_with("select")).then_some(item));
        }
        Value::seq(Kind::Generator, kept, meter)
    }

    fn total(&mut self, name: &str, value: &Value, args: Args) -> Result<Value> {
        let (meter, items) = (self.meter, value.items(self.meter)?);
        if name == "sum" {
            let [path, start] = args.bind([("attribute", NONE), ("start", Some(Value::Int(0)))])?;
            let items = self.follow_all(&items, &path)?;
            return items.iter().try_fold(start, |sum, it| binary::apply(Op::Add, &sum, it, meter));
        }
        let [separator, path] = args.bind([("d", Some("".into())), ("attribute", NONE)])?;
        let (separator, mut out) = (separator.to_text(meter)?, String::new());
        for (at, item) in self.follow_all(&items, &path)?.iter().enumerate() {
            meter.push(&mut out, if at > 0 { &separator } else { "" })?;
            item.print(&mut out, meter)?;
        }
        Ok(Value::Str(out.into()))
    }

    /// The filters that compare items by a key, in which case is ignored by default.
    fn by_key(&mut self, name: &str, value: &Value, args: Args) -> Result<Value> {
        let (meter, case, path) = (self.meter, ("case_sensitive", FALSE), ("attribute", NONE));
        let (items, [reverse, case, path]) = match name {
            "sort" => (value.clone(), args.bind([("reverse", FALSE), case, path])?),
            "dictsort" => {
                let [case, by, reverse] =
                    args.bind([case, ("by", Some("key".into())), ("reverse", FALSE)])?;
                let Some(at) = ["key", "value"].iter().position(|&it| by.as_str() == Some(it))
                else {
                    return fail("\"by\" must be \"key\" or \"value\"");
                };
                (value.entries(Kind::List, meter)?, [reverse, case, Value::Int(at as i64)])
            }
            _ => {
                let [case, path] = args.bind([case, path])?;
                (value.clone(), [Value::Bool(name == "max"), case, path])
            }
        };
        if matches!(path, Value::Str(_)) && path.str(meter)?.contains(',') {
            return refuse("sorting by several attributes");
        }
        let items = items.items(meter)?;
        let keys = self.follow_all(&items, &path)?.into_iter().map(|key| match key.as_str() {
            Some(text) if !case.is_true() => {
                methods::of_string(text, "lower", Args::default(), meter)
            }
            _ => Ok(key),
        });
        let mut keys = keys.collect::<Result<Vec<_>>>()?;
        if name == "unique" {
            // Entered last to first, a key ends up with its first item.
            let first = Value::dict(keys.iter().cloned().zip(items).rev(), meter)?;
            let keys = Value::dict(keys.into_iter().map(|key| (key, Value::None)), meter)?;
            let kept = keys.items(meter)?.into_iter().map(|key| self.item(&first, &key));
            return Value::collect(Kind::Generator, kept, meter);
        }
        if name == "sort" {
            // Jinja puts each key in a list, so equal keys need no order.
            let listed = keys.into_iter().map(|key| Value::seq(Kind::List, [key], meter));
            keys = listed.collect::<Result<_>>()?;
        }
        let items = operators::sorted(items, keys, reverse.is_true(), meter)?;
        match name {
            "min" | "max" => Ok(items.into_iter().next().unwrap_or(Value::Undefined)),
            _ => Value::seq(Kind::List, items, meter),
        }
    }
}

fn of_any(name: &str, value: Value, args: Args, meter: &Meter) -> Result<Value> {
    let bare = || args.copy(meter)?.bind([]).map(drop);
    match (name, &value) {
        ("tojson", _) => print::json(&value, args, meter),
        ("default" | "d", _) => {
            let [default, if_false] =
                args.bind([("default_value", Some("".into())), ("boolean", FALSE)])?;
            let is_missing =
                matches!(value, Value::Undefined) || if_false.is_true() && !value.is_true();
            Ok(if is_missing { default } else { value })
        }
        ("length" | "count", _) => bare().and(value.len(meter)).map(|it| Value::Int(it as i64)),
        ("string", Value::Str(_) | Value::Markup(_)) => bare().map(|()| value),
        ("string", _) => bare().and(value.to_text(meter)).map(|text| Value::Str(text.into())),
        ("safe", _) => bare().and(value.to_text(meter)).map(|text| Value::Markup(text.into())),
        ("escape" | "e", _) => {
            bare().and(print::html(&value, meter)).map(|it| Value::Markup(it.into()))
        }
        ("trim" | "upper" | "lower" | "capitalize", Value::Markup(text)) if bare().is_ok() => {
            Ok(Value::Markup(of_text(name, &meter.text(text)?, args, meter)?.str(meter)?.into()))
        }
        (_, Value::Markup(_)) if name != "replace" => {
            refuse(format_args!("the filter {name:?} on {}", value.describe()))
        }
        ("list", _) => bare().and(Value::seq(Kind::List, value.items(meter)?, meter)),
        ("items", Value::Undefined) => Value::seq(Kind::Generator, [], meter),
        ("items", _) => bare().and(value.entries(Kind::Generator, meter)),
        ("first" | "last", Value::Str(_) | Value::Seq(Kind::List, _)) => {
            let at = Value::Int(if name == "first" { 0 } else { -1 });
            Ok(bare().and(operators::index(&value, &at, meter))?.unwrap_or(Value::Undefined))
        }
        ("last", Value::Seq(Kind::Generator, _)) => value.is_not("a list"),
        ("first" | "last", _) => {
            let mut items = bare().and(value.items(meter))?.into_iter();
            Ok(if name == "first" { items.next() } else { items.last() }
                .unwrap_or(Value::Undefined))
        }
        ("reverse", Value::Str(_)) => operators::slice(&value, [None, None, Some(-1)], meter),
        ("reverse", _) => {
            let is_generator = matches!(value, Value::Seq(Kind::Generator, _));
            let kind = if is_generator { Kind::List } else { Kind::Generator };
            bare().and(Value::seq(kind, value.items(meter)?.into_iter().rev(), meter))
        }
        ("batch", _) => {
            let [size, fill] = args.bind([("linecount", NEEDED), ("fill_with", NONE)])?;
            let Ok(size @ 1..) = usize::try_from(size.int()?) else {
                return refuse("an empty batch");
            };
            let items = value.items(meter)?;
            let batches = items.chunks(size).map(|batch| {
                let fills = std::iter::repeat(&fill).take_while(|it| !matches!(it, Value::None));
                Value::seq(Kind::List, batch.iter().chain(fills).take(size).cloned(), meter)
            });
            Value::collect(Kind::Generator, batches, meter)
        }
        ("int" | "float" | "abs" | "round", _) => of_number(name, &value, args, meter),
        _ => of_text(name, &value, args, meter),
    }
}

fn of_number(name: &str, value: &Value, args: Args, meter: &Meter) -> Result<Value> {
    match (name, value) {
        (_, Value::Undefined) => value.is_not("a number"),
        ("abs", Value::Float(number)) => Ok(Value::Float(number.abs())),
        ("abs", _) => operators::integer(value.int()?.checked_abs()),
        ("round", _) => {
            let [digits, method] =
                args.bind([("precision", Some(Value::Int(0))), ("method", Some("common".into()))])?;
            let Some(number) = value.as_float() else { return value.is_not("a number") };
            let digits @ 0..=15 = digits.int()? else {
                return refuse("that precision of \"round\"");
            };
            let scale = 10_i64.pow(digits as u32) as f64;
            meter.spend(16 * STEP)?;
            Ok(Value::Float(match (method.str(meter)?, value.as_int()) {
                ("common", Some(whole)) => return Ok(Value::Int(whole)),
                ("common", _) => format!("{number:.*}", digits as usize).parse().unwrap_or(number),
                ("ceil", _) => (number * scale).ceil() / scale + 0.0,
                ("floor", _) => (number * scale).floor() / scale + 0.0,
                _ => return fail("\"method\" must be \"common\", \"ceil\" or \"floor\""),
            }))
        }
        _ => {
            let zero = if name == "int" { Value::Int(0) } else { Value::Float(0.0) };
            let [default] = args.bind([("default", Some(zero))])?;
            let (whole, number) = match value {
                Value::Str(_) => {
                    let text = value.str(meter)?.trim();
                    let is_numeral = |c: char| c.is_numeric() || "_+-.eE".contains(c);
                    if text.chars().all(is_numeral) && (!text.is_ascii() || text.contains('_')) {
                        return refuse("a number with underscores or digits beyond ASCII");
                    }
                    (text.parse().ok(), text.parse().ok())
                }
                _ => (value.as_int(), value.as_float()),
            };
            match (name, whole, number) {
                ("float", _, Some(number)) => Ok(Value::Float(number)),
                (_, Some(whole), _) => Ok(Value::Int(whole)),
                (_, _, Some(number)) if !number.is_nan() => operators::truncate(number),
                _ => Ok(default),
            }
        }
    }
}

fn of_text(name: &str, value: &Value, args: Args, meter: &Meter) -> Result<Value> {
    let text = || value.to_text(meter);
    match name {
        "upper" | "lower" | "capitalize" => methods::of_string(&text()?, name, args, meter),
        "trim" => methods::of_string(&text()?, "strip", args, meter),
        "center" => {
            let width = args.bind([("width", Some(Value::Int(80)))])?;
            methods::of_string(&text()?, name, Args::of(width), meter)
        }
        "replace" => {
            let [old, new, count] =
                args.bind([("old", NEEDED), ("new", NEEDED), ("count", NONE)])?;
            let as_text = |value: Value| meter.text(&value.to_text(meter)?);
            let count = Value::Int(operators::bound(&count)?.unwrap_or(-1));
            methods::of_string(
                &text()?,
                name,
                Args::of([as_text(old)?, as_text(new)?, count]),
                meter,
            )
        }
        "title" => {
            let mut out = String::new();
            for word in text()?.split_inclusive(|c| methods::is_space(c) || "-({[<".contains(c)) {
                meter.spend(STEP + 4 * word.len())?;
                let (first, rest) = word.split_at(word.ceil_char_boundary(1));
                out.extend([first.to_uppercase(), rest.to_lowercase()]);
            }
            args.bind([]).and(meter.text(&out))
        }
        "format" if args.named.is_empty() => {
            format::percent(&text()?, &Value::seq(Kind::Tuple, args.listed, meter)?, meter)
        }
        "format" if args.listed.is_empty() => {
            let pairs = args.named.into_iter().map(|(name, value)| (Value::Str(name), value));
            format::percent(&text()?, &Value::dict(pairs, meter)?, meter)
        }
        "indent" => {
            let [width, first, blank] =
                args.bind([("width", Some(Value::Int(4))), ("first", FALSE), ("blank", FALSE)])?;
            let (indent, mut out) = (print::indentation(&width, meter)?, String::new());
            for (at, line) in methods::lines(&format!("{}\n", value.str(meter)?), false).enumerate()
            {
                let indents =
                    if at == 0 { first.is_true() } else { blank.is_true() || !line.is_empty() };
                meter.spend(STEP)?;
                for part in
                    [if at > 0 { "\n" } else { "" }, if indents { &indent } else { "" }, line]
                {
                    meter.push(&mut out, part)?;
                }
            }
            Ok(Value::Str(out.into()))
        }
        _ => refuse(format_args!("the filter {name:?}")),
    }
}
