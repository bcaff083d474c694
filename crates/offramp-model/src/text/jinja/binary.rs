//! The operators between two values.

use std::cmp::Ordering;

use minijinja::machinery::ast::BinOpKind as Op;

use super::operators::integer;
use super::{Kind, Meter, Result, Value, fail, format, print, refuse};

pub(super) fn apply(op: Op, left: &Value, right: &Value, meter: &Meter) -> Result<Value> {
    use Value::{Markup, Seq, Str};
    let ordered = |holds: fn(Ordering) -> bool| {
        left.compare(right, meter).map(|order| Value::Bool(order.is_some_and(holds)))
    };
    let times = |count: &Value| count.int().map(|count| count.max(0) as usize);
    match (op, left, right) {
        (Op::Eq, ..) => left.equals(right, meter).map(Value::Bool),
        (Op::Ne, ..) => left.equals(right, meter).map(|equal| Value::Bool(!equal)),
        (Op::Lt, ..) => ordered(Ordering::is_lt),
        (Op::Lte, ..) => ordered(Ordering::is_le),
        (Op::Gt, ..) => ordered(Ordering::is_gt),
        (Op::Gte, ..) => ordered(Ordering::is_ge),
        (Op::In, ..) => right.contains(left, meter).map(Value::Bool),
        (Op::Concat, ..) | (Op::Add, Str(_), Str(_)) => {
            let mut text = left.to_text(meter)?;
            right.print(&mut text, meter).map(|()| Str(text.into()))
        }
        (Op::Add, Str(_) | Markup(_), Str(_) | Markup(_)) => {
            Ok(Markup((print::html(left, meter)? + &print::html(right, meter)?).into()))
        }
        (Op::Add, Seq(kind @ (Kind::List | Kind::Tuple), a), Seq(same, b)) if kind == same => {
            Value::seq(*kind, a.all.iter().chain(&b.all).cloned(), meter)
        }
        (Op::Mul, Str(text), count) | (Op::Mul, count, Str(text)) => {
            Ok(Str(meter.repeat(text, times(count)?)?.into()))
        }
        (Op::Mul, Seq(kind @ (Kind::List | Kind::Tuple), items), count)
        | (Op::Mul, count, Seq(kind @ (Kind::List | Kind::Tuple), items)) => {
            let length = items.all.len().saturating_mul(times(count)?);
            Value::seq(*kind, items.all.iter().cycle().take(length).cloned(), meter)
        }
        (Op::Rem, Str(_), _) => format::percent(left.str(meter)?, right, meter),
        _ => arithmetic(op, left, right),
    }
}

fn arithmetic(op: Op, left: &Value, right: &Value) -> Result<Value> {
    let Some((x, y)) = left.as_float().zip(right.as_float()) else {
        return fail(format!("no such arithmetic on {} and {}", left.describe(), right.describe()));
    };
    if y == 0.0 && matches!(op, Op::Div | Op::FloorDiv | Op::Rem) {
        return fail("a division by zero");
    }
    // Python rounds a quotient down, so a remainder has the divisor's sign.
    match (op, left.as_int().zip(right.as_int())) {
        (Op::Add, Some((a, b))) => integer(a.checked_add(b)),
        (Op::Sub, Some((a, b))) => integer(a.checked_sub(b)),
        (Op::Mul, Some((a, b))) => integer(a.checked_mul(b)),
        (Op::Pow, Some((a, b @ 0..))) => integer(b.try_into().ok().and_then(|b| a.checked_pow(b))),
        (Op::FloorDiv | Op::Rem, Some((a, b))) => {
            let Some(rest) = a.checked_rem(b) else { return integer(None) };
            let over = i64::from(rest != 0 && (rest < 0) != (b < 0));
            Ok(Value::Int(if matches!(op, Op::Rem) { rest + over * b } else { a / b - over }))
        }
        (Op::Add, _) => Ok(Value::Float(x + y)),
        (Op::Sub, _) => Ok(Value::Float(x - y)),
        (Op::Mul, _) => Ok(Value::Float(x * y)),
        (Op::Div, _) => Ok(Value::Float(x / y)),
        (Op::Pow, _) if x.powf(y).is_finite() => Ok(Value::Float(x.powf(y))),
        (Op::Pow, _) => refuse("a power that is not a finite real number"),
        _ => {
            let rest = if x % y != 0.0 && (x < 0.0) != (y < 0.0) { x % y + y } else { x % y };
            Ok(Value::Float(match op {
                Op::Rem => rest.copysign(y),
                _ => ((x - rest) / y).round().copysign(x / y),
            }))
        }
    }
}
