//! Expressions: literals, look-ups and calls.

use minijinja::machinery::ast::{
    BinOp, BinOpKind, Call, CallArg, Compare, CompareOpKind, Expr, Filter, IfExpr, Map, Slice,
    Test, UnaryOp, UnaryOpKind,
};
use minijinja::value::ValueKind;

use super::args::Args;
use super::machine::Machine;
use super::{Kind, Result, STEP, Value, binary, fail, methods, operators, predicates, refuse};

impl<'t> Machine<'t> {
    pub(super) fn eval(&mut self, expr: &'t Expr<'t>) -> Result<Value> {
        self.line = expr.span().start_line as usize;
        self.descend()?;
        let value = match expr {
            Expr::Var(node) => self.variable(node.id),
            Expr::Const(node) => self.constant(&node.value),
            Expr::List(node) => self.sequence(Kind::List, &node.items),
            Expr::Tuple(node) => self.sequence(Kind::Tuple, &node.items),
            Expr::Map(node) => self.dictionary(node),
            Expr::UnaryOp(node) => self.unary(node),
            Expr::BinOp(node) => self.binary(node),
            Expr::Compare(node) => self.comparisons(node),
            Expr::IfExpr(node) => self.choice(node),
            Expr::Filter(node) => self.filter(node, None),
            Expr::Test(node) => self.test(node),
            Expr::GetAttr(node) => {
                self.eval(&node.expr).and_then(|owner| self.attribute(&owner, node.name))
            }
            Expr::GetItem(node) => self.subscript(&node.expr, &node.subscript_expr),
            Expr::Slice(node) => self.slice(node),
            Expr::Call(node) => self.call(node, None),
        };
        self.ascend(value)
    }

    fn constant(&self, value: &minijinja::Value) -> Result<Value> {
        match value.kind() {
            ValueKind::String => self.meter.text(value.as_str().unwrap_or_default()),
            ValueKind::Bool => Ok(Value::Bool(value.is_true())),
            ValueKind::Number if value.is_integer() => operators::integer(value.as_i64()),
            _ => Ok(f64::try_from(value.clone()).map_or(Value::None, Value::Float)),
        }
    }

    fn sequence(&mut self, kind: Kind, items: &'t [Expr<'t>]) -> Result<Value> {
        let mut values = Vec::new();
        for item in items {
            values.push(self.eval(item)?);
        }
        Value::seq(kind, values, self.meter)
    }

    fn dictionary(&mut self, node: &'t Map<'t>) -> Result<Value> {
        let mut pairs = Vec::new();
        for (key, value) in node.keys.iter().zip(&node.values) {
            pairs.push((self.eval(key)?, self.eval(value)?));
        }
        Value::dict(pairs, self.meter)
    }

    fn unary(&mut self, node: &'t UnaryOp<'t>) -> Result<Value> {
        match (&node.op, self.eval(&node.expr)?) {
            (UnaryOpKind::Not, value) => Ok(Value::Bool(!value.is_true())),
            (UnaryOpKind::Neg, Value::Float(number)) => Ok(Value::Float(-number)),
            (UnaryOpKind::Neg, value) => operators::integer(value.int()?.checked_neg()),
        }
    }

    fn binary(&mut self, node: &'t BinOp<'t>) -> Result<Value> {
        let left = self.eval(&node.left)?;
        match (node.op, left.is_true()) {
            (BinOpKind::ScAnd, false) | (BinOpKind::ScOr, true) => Ok(left),
            (BinOpKind::ScAnd | BinOpKind::ScOr, _) => self.eval(&node.right),
            (op, _) => binary::apply(op, &left, &self.eval(&node.right)?, self.meter),
        }
    }

    fn comparisons(&mut self, node: &'t Compare<'t>) -> Result<Value> {
        let mut left = self.eval(&node.expr)?;
        for next in &node.ops {
            let right = self.eval(&next.expr)?;
            let op = match next.op {
                CompareOpKind::Eq => BinOpKind::Eq,
                CompareOpKind::Ne => BinOpKind::Ne,
                CompareOpKind::Lt => BinOpKind::Lt,
                CompareOpKind::Lte => BinOpKind::Lte,
                CompareOpKind::Gt => BinOpKind::Gt,
                CompareOpKind::Gte => BinOpKind::Gte,
                CompareOpKind::In | CompareOpKind::NotIn => BinOpKind::In,
            };
            let holds = binary::apply(op, &left, &right, self.meter)?.is_true();
            if holds == matches!(next.op, CompareOpKind::NotIn) {
                return Ok(Value::Bool(false));
            }
            left = right;
        }
        Ok(Value::Bool(true))
    }

    fn choice(&mut self, node: &'t IfExpr<'t>) -> Result<Value> {
        match (self.eval(&node.test_expr)?.is_true(), &node.false_expr) {
            (true, _) => self.eval(&node.true_expr),
            (false, Some(otherwise)) => self.eval(otherwise),
            (false, None) => Ok(Value::Undefined),
        }
    }

    /// `block` is the text of a `filter` or `set` block, which the first filter of a chain takes.
    pub(super) fn filter(&mut self, node: &'t Filter<'t>, block: Option<Value>) -> Result<Value> {
        let value = match (&node.expr, block) {
            (Some(Expr::Filter(inner)), block @ Some(_)) => {
                self.descend()?;
                let value = self.filter(inner, block);
                self.ascend(value)?
            }
            (Some(expr), _) => self.eval(expr)?,
            (None, block) => block.unwrap_or(Value::Undefined),
        };
        let args = self.args(&node.args)?;
        self.apply_filter(node.name, value, args)
    }

    fn test(&mut self, node: &'t Test<'t>) -> Result<Value> {
        let (value, args) = (self.eval(&node.expr)?, self.args(&node.args)?);
        predicates::test(node.name, &value, args, self.meter).map(Value::Bool)
    }

    /// `owner.name`: an attribute, or else an item.
    pub(super) fn attribute(&mut self, owner: &Value, name: &str) -> Result<Value> {
        self.meter.spend(name.len())?;
        if let Some(method) = methods::attribute(owner, name)? {
            return Ok(method);
        }
        let found = match *owner {
            Value::Undefined => return fail(format_args!("{name:?} of an undefined value")),
            Value::Dict(ref items) => items.get(&name.into(), self.meter)?.cloned(),
            Value::Namespace(scope) => self.get(scope, name)?.map(|(_, value)| value),
            Value::Loop(id) => Some(self.loop_field(id, name)?),
            _ => None,
        };
        Ok(found.unwrap_or(Value::Undefined))
    }

    fn subscript(&mut self, owner: &'t Expr<'t>, key: &'t Expr<'t>) -> Result<Value> {
        let (owner, key) = (self.eval(owner)?, self.eval(key)?);
        self.item(&owner, &key)
    }

    /// `owner[key]`: an item, or else an attribute.
    pub(super) fn item(&mut self, owner: &Value, key: &Value) -> Result<Value> {
        match (operators::index(owner, key, self.meter)?, key.as_str()) {
            (Some(item), _) => Ok(item),
            (None, Some(name)) => self.attribute(owner, name),
            (None, None) if matches!(owner, Value::Undefined) => owner.is_not("a list"),
            (None, None) => Ok(Value::Undefined),
        }
    }

    fn slice(&mut self, node: &'t Slice<'t>) -> Result<Value> {
        let (owner, mut bounds) = (self.eval(&node.expr)?, [None; 3]);
        for (bound, expr) in bounds.iter_mut().zip([&node.start, &node.stop, &node.step]) {
            if let Some(expr) = expr {
                *bound = operators::bound(&self.eval(expr)?)?;
            }
        }
        operators::slice(&owner, bounds, self.meter)
    }

    fn args(&mut self, given: &'t [CallArg<'t>]) -> Result<Args> {
        let mut args = Args::default();
        for arg in given {
            let (CallArg::Pos(expr)
            | CallArg::Kwarg(_, expr)
            | CallArg::PosSplat(expr)
            | CallArg::KwargSplat(expr)) = arg;
            let value = self.eval(expr)?;
            self.add_arg(&mut args, arg, value)?;
        }
        Ok(args)
    }

    fn add_arg(&self, args: &mut Args, arg: &CallArg, value: Value) -> Result<()> {
        match (arg, &value) {
            (CallArg::Pos(_), _) => args.listed.push(value),
            (CallArg::PosSplat(_), _) => args.listed.extend(value.items(self.meter)?),
            (&CallArg::Kwarg(name, _), _) => {
                self.meter.spend(STEP + name.len())?;
                args.named.push((name.into(), value));
            }
            (CallArg::KwargSplat(_), Value::Dict(items)) => {
                for (name, value) in items.pairs() {
                    self.meter.spend(2 * STEP)?;
                    args.named.push((name.str(self.meter)?.into(), value.clone()));
                }
            }
            (CallArg::KwargSplat(_), _) => return value.is_not("a dictionary"),
        }
        Ok(())
    }

    /// `caller` is the body of a `call` block.
    pub(super) fn call(&mut self, node: &'t Call<'t>, caller: Option<Value>) -> Result<Value> {
        let (target, method) = match &node.expr {
            Expr::GetAttr(field) => (self.eval(&field.expr)?, Some(field.name)),
            expr => (self.eval(expr)?, None),
        };
        let mut args = self.args(&node.args)?;
        args.named.extend(caller.map(|caller| ("caller".into(), caller)));
        let callee = match method {
            Some(name) => self.attribute(&target, name)?,
            None => target.clone(),
        };
        match (callee, method, &node.expr) {
            (Value::Macro(index), ..) => self.call_macro(index, args),
            (Value::Loop(id), ..) => self.recurse(id, args),
            (Value::Function(name), ..) => self.call_function(name, args),
            (Value::Method, Some(name), _) => match target {
                Value::Loop(id) => self.loop_method(id, name, args),
                _ => methods::call(&target, name, args, self.meter),
            },
            (Value::Method, ..) => refuse("calling a method apart from its object"),
            (_, Some(name), _) => fail(format!("{} cannot call {name:?}", target.describe())),
            (_, _, Expr::Var(name)) => fail(format!("{:?} is not a function", name.id)),
            (other, ..) => other.is_not("a function"),
        }
    }
}
