//! Jinja's tests, as in `value is defined`.

use minijinja::machinery::ast::BinOpKind as Op;

use super::args::{Args, NEEDED};
use super::binary::apply;
use super::operators::has_case;
use super::{Kind, Meter, Result, Value, refuse};

/// `value is name(args)`.
pub(super) fn test(name: &str, value: &Value, args: Args, meter: &Meter) -> Result<bool> {
    use Value::*;
    let divides = |by: &Value, rest| apply(Op::Rem, value, by, meter)?.equals(&Int(rest), meter);
    if !args.listed.is_empty() {
        let [other] = args.bind([("other", NEEDED)])?;
        let op = match (name, value, &other) {
            ("eq" | "equalto" | "==", ..) => Op::Eq,
            ("ne" | "!=", ..) => Op::Ne,
            ("lt" | "lessthan" | "<", ..) => Op::Lt,
            ("le" | "<=", ..) => Op::Lte,
            ("gt" | "greaterthan" | ">", ..) => Op::Gt,
            ("ge" | ">=", ..) => Op::Gte,
            ("in", ..) => Op::In,
            ("divisibleby", ..) => return divides(&other, 0),
            ("sameas", Bool(_), Bool(_)) | ("sameas", None, _) | ("sameas", _, None) => Op::Eq,
            ("sameas", Bool(_), _) | ("sameas", _, Bool(_)) => return Ok(false),
            _ => return refuse(format_args!("the test {name:?} with {}", other.describe())),
        };
        return Ok(apply(op, value, &other, meter)?.is_true());
    }
    let is_sequence = matches!(value, Undefined | Str(_) | Markup(_) | Dict(_))
        || matches!(value, Seq(Kind::List | Kind::Tuple | Kind::Range, _));
    Ok(match name {
        "defined" => !matches!(value, Undefined),
        "undefined" => matches!(value, Undefined),
        "none" => matches!(value, None),
        "boolean" => matches!(value, Bool(_)),
        "true" => matches!(value, Bool(true)),
        "false" => matches!(value, Bool(false)),
        "integer" => matches!(value, Int(_)),
        "float" => matches!(value, Float(_)),
        "number" => value.as_float().is_some(),
        "string" => value.as_str().is_some(),
        "escaped" => matches!(value, Markup(_)),
        "mapping" => matches!(value, Dict(_)),
        "sequence" => is_sequence,
        "iterable" => is_sequence || matches!(value, Seq(..) | Loop(_)),
        "callable" => matches!(value, Undefined | Function(_) | Method | Macro(_) | Loop(_)),
        "even" => divides(&Int(2), 0)?,
        "odd" => divides(&Int(2), 1)?,
        "lower" | "upper" => has_case(&value.to_text(meter)?, name == "upper"),
        _ => return refuse(format_args!("the test {name:?}")),
    })
}
