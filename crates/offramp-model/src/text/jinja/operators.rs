//! Python's operators, and Jinja's tests.

use std::cmp::Ordering;
use std::rc::Rc;

use super::{Kind, Meter, Result, STEP, Value, fail, refuse};

pub(super) fn integer(number: Option<i64>) -> Result<Value> {
    number.map_or_else(|| refuse("an integer of more than 64 bits"), |n| Ok(Value::Int(n)))
}

impl Value {
    pub(super) fn equals(&self, other: &Self, meter: &Meter) -> Result<bool> {
        meter.spend(STEP / 4)?;
        Ok(match (self, other) {
            (Self::Undefined, Self::Undefined) | (Self::None, Self::None) => true,
            (Self::Str(a) | Self::Markup(a), Self::Str(b) | Self::Markup(b)) => {
                a.len() == b.len() && meter.spend(a.len()).map(|()| a == b)?
            }
            (Self::Seq(Kind::View, _), Self::Seq(Kind::View, _)) | (Self::Method, Self::Method) => {
                return refuse(format_args!("comparing {} with another", self.describe()));
            }
            (Self::Seq(Kind::Generator, a), Self::Seq(_, b)) => Rc::ptr_eq(a, b),
            (Self::Seq(kind, a), Self::Seq(other, b)) => {
                kind == other
                    && a.all.len() == b.all.len()
                    && first_difference(&a.all, &b.all, meter)?.is_none()
            }
            (Self::Dict(a), Self::Dict(b)) if a.all.len() == b.all.len() => {
                for (key, value) in a.pairs() {
                    if !b.get(key, meter)?.map_or(Ok(false), |found| found.equals(value, meter))? {
                        return Ok(false);
                    }
                }
                true
            }
            (Self::Function(a), Self::Function(b)) => a == b,
            (Self::Namespace(a), Self::Namespace(b))
            | (Self::Macro(a), Self::Macro(b))
            | (Self::Loop(a), Self::Loop(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            _ => self.as_float().is_some_and(|number| Some(number) == other.as_float()),
        })
    }

    /// `None` when one is not a number.
    pub(super) fn compare(&self, other: &Self, meter: &Meter) -> Result<Option<Ordering>> {
        meter.spend(STEP)?;
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Ok(Some(a.cmp(b))),
            (Self::Str(a) | Self::Markup(a), Self::Str(b) | Self::Markup(b)) => {
                meter.spend(a.len().min(b.len())).map(|()| Some(a.cmp(b)))
            }
            (Self::Seq(kind @ (Kind::List | Kind::Tuple), a), Self::Seq(same, b))
                if kind == same =>
            {
                match first_difference(&a.all, &b.all, meter)? {
                    Some(at) => a.all[at].compare(&b.all[at], meter),
                    None => Ok(Some(a.all.len().cmp(&b.all.len()))),
                }
            }
            _ => match self.as_float().zip(other.as_float()) {
                Some((a, b)) => Ok(a.partial_cmp(&b)),
                None => fail(format!("{} and {} have no order", self.describe(), other.describe())),
            },
        }
    }

    pub(super) fn contains(&self, item: &Self, meter: &Meter) -> Result<bool> {
        match self {
            Self::Str(_) | Self::Markup(_) => Ok(self.str(meter)?.contains(item.str(meter)?)),
            Self::Dict(items) => Ok(items.get(item, meter)?.is_some()),
            _ => Ok(position(&self.items(meter)?, item, meter)?.is_some()),
        }
    }
}

fn first_difference(a: &[Value], b: &[Value], meter: &Meter) -> Result<Option<usize>> {
    for (at, (a, b)) in a.iter().zip(b).enumerate() {
        if !a.equals(b, meter)? {
            return Ok(Some(at));
        }
    }
    Ok(None)
}

pub(super) fn position(items: &[Value], wanted: &Value, meter: &Meter) -> Result<Option<usize>> {
    for (at, item) in items.iter().enumerate() {
        if item.equals(wanted, meter)? {
            return Ok(Some(at));
        }
    }
    Ok(None)
}

pub(super) fn index(owner: &Value, key: &Value, meter: &Meter) -> Result<Option<Value>> {
    let place = |length: usize| {
        let at = key.as_int()?;
        usize::try_from(if at < 0 { at + length as i64 } else { at }).ok()
    };
    match (owner, key) {
        (Value::Dict(_), Value::Dict(_) | Value::Seq(Kind::List | Kind::View, _)) => Ok(None),
        (Value::Dict(items), _) => Ok(items.get(key, meter)?.cloned()),
        (Value::Seq(Kind::List | Kind::Tuple | Kind::Range, items), _) => {
            Ok(place(items.all.len()).and_then(|at| items.all.get(at)).cloned())
        }
        (Value::Str(text), Value::Int(_) | Value::Bool(_)) => {
            let found = place(owner.len(meter)?).and_then(|at| text.chars().nth(at));
            found.map(|c| meter.text(c.encode_utf8(&mut [0; 4]))).transpose()
        }
        (Value::Markup(_), Value::Int(_) | Value::Bool(_)) => owner.is_not("a plain string"),
        _ => Ok(None),
    }
}

pub(super) fn bound(value: &Value) -> Result<Option<i64>> {
    if matches!(value, Value::None) { Ok(None) } else { value.int().map(Some) }
}

pub(super) fn slice(owner: &Value, bounds: [Option<i64>; 3], meter: &Meter) -> Result<Value> {
    fn pick<T>(
        items: impl DoubleEndedIterator<Item = T>,
        length: usize,
        [start, stop, step]: [Option<i64>; 3],
    ) -> impl Iterator<Item = T> {
        let (length, step) = (length as i64, step.unwrap_or(1));
        // Counted from the end that the slice starts at.
        let place = |at: i64| {
            let at = if at < 0 { at + length } else { at };
            (if step < 0 { (length - 1).saturating_sub(at) } else { at }).clamp(0, length) as usize
        };
        let (start, stop) = (start.map_or(0, place), stop.map_or(length as usize, place));
        let mut items = items;
        let items =
            std::iter::from_fn(move || if step < 0 { items.next_back() } else { items.next() });
        items.take(stop).skip(start).step_by(step.unsigned_abs() as usize)
    }
    match owner {
        _ if bounds[2] == Some(0) => fail("a slice's step is zero"),
        Value::Str(text) => {
            meter.text(&pick(text.chars(), owner.len(meter)?, bounds).collect::<String>())
        }
        Value::Seq(kind @ (Kind::List | Kind::Tuple | Kind::Range), items) => {
            meter.spend(items.all.len())?;
            Value::seq(*kind, pick(items.all.iter(), items.all.len(), bounds).cloned(), meter)
        }
        _ => owner.is_not("a list or a plain string"),
    }
}

pub(super) fn truncate(number: f64) -> Result<Value> {
    integer((number.abs() < i64::MAX as f64).then_some(number as i64))
}

/// A stable sort by insertion, since a comparison may fail, which the library's sorts cannot take.
pub(super) fn sorted(
    items: Vec<Value>,
    keys: Vec<Value>,
    reverse: bool,
    meter: &Meter,
) -> Result<Vec<Value>> {
    let before = Some(if reverse { Ordering::Greater } else { Ordering::Less });
    let mut order: Vec<usize> = Vec::new();
    for (index, key) in keys.iter().enumerate() {
        let (mut low, mut high) = (0, order.len());
        while low < high {
            let middle = low.midpoint(high);
            match key.compare(&keys[order[middle]], meter)? == before {
                true => high = middle,
                false => low = middle + 1,
            }
        }
        meter.spend(order.len() - low)?;
        order.insert(low, index);
    }
    Ok(order.into_iter().map(|at| items[at].clone()).collect())
}

pub(super) fn has_case(text: &str, upper: bool) -> bool {
    (text.contains(char::is_uppercase), text.contains(char::is_lowercase)) == (upper, !upper)
}
