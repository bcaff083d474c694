//! Python's values, as far as a template can make them.

use std::cell::Cell;
use std::rc::Rc;

use super::{Meter, Result, STEP, fail, refuse};

/// Printing, comparing and dropping a value all recurse into it.
const MAX_DEPTH: usize = 64;

#[derive(Clone)]
pub(super) enum Value {
    Undefined,
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(Rc<str>),
    /// The result of `safe` or `escape`. Text that is added to it is escaped for HTML.
    Markup(Rc<str>),
    Seq(Kind, Rc<Items>),
    /// Keys and values in turn, in the order of insertion.
    Dict(Rc<Items>),
    Function(&'static str),
    /// A method that was named and not called.
    Method,
    // These three are positions in the machine's tables, so that no value can own itself.
    Namespace(usize),
    Macro(usize),
    Loop(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    List,
    Tuple,
    Range,
    /// A dictionary's keys, values or items.
    View,
    /// The result of a filter such as `map`. It is true even when empty, and has no length.
    Generator,
}

pub(super) struct Items {
    pub(super) all: Vec<Value>,
    depth: usize,
    is_used: Cell<bool>,
}

impl Items {
    fn new(all: Vec<Value>) -> Result<Rc<Self>> {
        let depths = all.iter().map(|item| match item {
            Value::Seq(_, items) | Value::Dict(items) => items.depth + 1,
            _ => 0,
        });
        match depths.max().unwrap_or(0) {
            MAX_DEPTH.. => fail(format_args!("a value passed the limit of {MAX_DEPTH} levels")),
            depth => Ok(Rc::new(Self { all, depth, is_used: Cell::new(false) })),
        }
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = (&Value, &Value)> {
        self.all.chunks_exact(2).map(|pair| (&pair[0], &pair[1]))
    }

    pub(super) fn get(&self, key: &Value, meter: &Meter) -> Result<Option<&Value>> {
        Ok(place(&self.all, key, meter)?.map(|at| &self.all[at + 1]))
    }
}

/// Where `key` is among keys and values in turn.
fn place(entries: &[Value], key: &Value, meter: &Meter) -> Result<Option<usize>> {
    if matches!(key, Value::Seq(Kind::List | Kind::View, _) | Value::Dict(_)) {
        return fail(format_args!("{} cannot be a key", key.describe()));
    }
    for at in (0..entries.len()).step_by(2) {
        if entries[at].equals(key, meter)? {
            return Ok(Some(at));
        }
    }
    Ok(None)
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Str(text.into())
    }
}

impl Value {
    pub(super) fn collect(
        kind: Kind,
        items: impl IntoIterator<Item = Result<Self>>,
        meter: &Meter,
    ) -> Result<Self> {
        meter.spend(2 * STEP)?;
        let paid = items.into_iter().map(|item| meter.spend(STEP).and(item));
        Ok(Self::Seq(kind, Items::new(paid.collect::<Result<_>>()?)?))
    }

    pub(super) fn seq(
        kind: Kind,
        items: impl IntoIterator<Item = Self>,
        meter: &Meter,
    ) -> Result<Self> {
        Self::collect(kind, items.into_iter().map(Ok), meter)
    }

    pub(super) fn dict(
        pairs: impl IntoIterator<Item = (Self, Self)>,
        meter: &Meter,
    ) -> Result<Self> {
        meter.spend(2 * STEP)?;
        let mut entries = Vec::new();
        for (key, value) in pairs {
            meter.spend(2 * STEP)?;
            match place(&entries, &key, meter)? {
                Some(at) => entries[at + 1] = value,
                None => entries.extend([key, value]),
            }
        }
        Items::new(entries).map(Self::Dict)
    }

    pub(super) fn describe(&self) -> &'static str {
        match self {
            Self::Undefined => "an undefined value",
            Self::None => "none",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a float",
            Self::Str(_) => "a string",
            Self::Markup(_) => "a string marked as safe",
            Self::Seq(Kind::List, _) => "a list",
            Self::Seq(Kind::Tuple, _) => "a tuple",
            Self::Seq(Kind::Range, _) => "a range",
            Self::Seq(Kind::View, _) => "a view of a dictionary",
            Self::Seq(Kind::Generator, _) => "a generator",
            Self::Dict(_) => "a dictionary",
            Self::Function(_) | Self::Method | Self::Macro(_) => "a function",
            Self::Namespace(_) => "a namespace",
            Self::Loop(_) => "a loop",
        }
    }

    pub(super) fn is_not<T>(&self, wanted: &str) -> Result<T> {
        fail(format_args!("{wanted} is needed, not {}", self.describe()))
    }

    pub(super) fn is_true(&self) -> bool {
        match self {
            Self::Undefined | Self::None => false,
            Self::Str(text) | Self::Markup(text) => !text.is_empty(),
            Self::Seq(Kind::Generator, _) => true,
            Self::Seq(_, items) | Self::Dict(items) => !items.all.is_empty(),
            _ => self.as_float() != Some(0.0),
        }
    }

    pub(super) fn as_int(&self) -> Option<i64> {
        match *self {
            Self::Bool(flag) => Some(flag.into()),
            Self::Int(number) => Some(number),
            _ => None,
        }
    }

    pub(super) fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Float(number) => Some(number),
            _ => self.as_int().map(|number| number as f64),
        }
    }

    pub(super) fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(text) | Self::Markup(text) => Some(text),
            _ => None,
        }
    }

    pub(super) fn int(&self) -> Result<i64> {
        self.as_int().map_or_else(|| self.is_not("an integer"), Ok)
    }

    /// A string's text, with one pass over it paid for.
    pub(super) fn str(&self, meter: &Meter) -> Result<&str> {
        let text = self.as_str().map_or_else(|| self.is_not("a string"), Ok)?;
        meter.spend(text.len()).map(|()| text)
    }

    pub(super) fn len(&self, meter: &Meter) -> Result<usize> {
        match self {
            Self::Undefined => Ok(0),
            Self::Str(_) | Self::Markup(_) => Ok(self.str(meter)?.chars().count()),
            Self::Seq(kind, items) if *kind != Kind::Generator => Ok(items.all.len()),
            Self::Dict(items) => Ok(items.all.len() / 2),
            _ => self.is_not("something with a length"),
        }
    }

    /// What a loop over this value sees.
    pub(super) fn items(&self, meter: &Meter) -> Result<Vec<Self>> {
        match self {
            Self::Undefined => Ok(Vec::new()),
            Self::Str(text) | Self::Markup(text) => {
                meter.spend(2 * STEP * text.chars().count())?;
                Ok(text.chars().map(|c| Self::from(&*c.encode_utf8(&mut [0; 4]))).collect())
            }
            Self::Seq(Kind::Generator, items) if items.is_used.replace(true) => {
                refuse("a second use of a generator")
            }
            Self::Seq(_, items) => meter.spend(STEP * items.all.len()).map(|()| items.all.clone()),
            Self::Dict(items) => {
                meter.spend(STEP * items.all.len())?;
                Ok(items.pairs().map(|(key, _)| key.clone()).collect())
            }
            _ => self.is_not("something to loop over"),
        }
    }

    /// A dictionary's items, as pairs.
    pub(super) fn entries(&self, kind: Kind, meter: &Meter) -> Result<Self> {
        let Self::Dict(items) = self else { return self.is_not("a dictionary") };
        let pairs = items.all.chunks(2).map(|pair| Self::seq(Kind::Tuple, pair.to_vec(), meter));
        Self::collect(kind, pairs, meter)
    }
}
