//! Statements, scopes and macros.

mod functions;
mod loops;

use std::collections::HashMap;
use std::rc::Rc;

use loops::Loop;
use minijinja::machinery::ast::{Expr, Macro, Spanned, Stmt};

use super::args::Args;
use super::{Kind, Meter, Result, STEP, Value, fail, refuse};
use crate::Error;

/// Statements, expressions and calls within each other. This many fit a thread's 2 MiB stack.
const MAX_DEPTH: usize = 300;

/// The price of an entry that stays in one of the machine's tables.
pub(super) const KEPT: usize = 8 * STEP;

/// The scope of a template's outermost level. The given variables are in the one before it.
const TOP: usize = 1;

pub(super) struct Machine<'t> {
    source: &'t str,
    pub(super) meter: &'t Meter,
    /// The given variables, the template's and its blocks', and namespaces, which have no parent.
    scopes: Vec<Scope>,
    pub(super) scope: usize,
    /// For each given variable that was read, whether that was only ever inside a loop or a macro.
    read_inside: HashMap<&'t str, bool>,
    macros: Vec<(&'t Spanned<Macro<'t>>, usize)>,
    pub(super) loops: Vec<Loop<'t>>,
    out: String,
    depth: usize,
    pub(super) line: usize,
}

struct Scope {
    parent: Option<usize>,
    variables: Vec<(Rc<str>, Value)>,
}

#[derive(PartialEq)]
pub(super) enum Flow {
    Next,
    Continue,
    Break,
}

impl<'t> Machine<'t> {
    pub(super) fn render(
        source: &'t str,
        template: &'t Stmt<'t>,
        variables: Vec<(&str, Value)>,
        meter: &'t Meter,
    ) -> Result<String> {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let scopes = vec![Scope { parent: None, variables }];
        let (read_inside, macros, loops, out) = Default::default();
        let mut machine = Self {
            source,
            meter,
            scopes,
            scope: 0,
            read_inside,
            macros,
            loops,
            out,
            depth: 0,
            line: 1,
        };
        machine.scope = machine.open_scope(Some(0));
        match machine.statement(template) {
            Ok(_) => Ok(machine.out),
            Err(cause) => {
                // The cause may quote a value of any size.
                let message = format!("line {}: {:.1000}", machine.line, cause.to_string());
                Err(Error::new(cause.kind(), message))
            }
        }
    }

    /// Pays for a step, one level further down the stack.
    pub(super) fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return fail(format_args!("it passed the limit of {MAX_DEPTH} levels of nesting"));
        }
        self.meter.spend(STEP)
    }

    pub(super) fn ascend<T>(&mut self, result: T) -> T {
        self.depth -= 1;
        result
    }

    pub(super) fn run(&mut self, body: &'t [Stmt<'t>]) -> Result<Flow> {
        for statement in body {
            self.descend()?;
            let flow = self.statement(statement);
            match self.ascend(flow)? {
                Flow::Next => {}
                jump => return Ok(jump),
            }
        }
        Ok(Flow::Next)
    }

    fn statement(&mut self, statement: &'t Stmt<'t>) -> Result<Flow> {
        let done = match statement {
            Stmt::Template(node) => return self.run(&node.children),
            Stmt::IfCond(node) => {
                let holds = self.eval(&node.expr)?.is_true();
                return self.run(if holds { &node.true_body } else { &node.false_body });
            }
            Stmt::ForLoop(node) => {
                let over = self.eval(&node.iter)?;
                return self.run_loop(node, &over, self.scope, 0);
            }
            Stmt::WithBlock(node) => return self.with(&node.assignments, &node.body),
            Stmt::Continue(_) => return Ok(Flow::Continue),
            Stmt::Break(_) => return Ok(Flow::Break),
            Stmt::EmitRaw(node) => self.meter.push(&mut self.out, node.raw),
            Stmt::EmitExpr(node) => self.eval(&node.expr).and_then(|value| self.emit(&value)),
            Stmt::Set(node) => self.eval(&node.expr).and_then(|it| self.assign(&node.target, it)),
            Stmt::SetBlock(node) => self
                .filtered(&node.body, node.filter.as_ref())
                .and_then(|text| self.assign(&node.target, text)),
            Stmt::FilterBlock(node) => {
                self.filtered(&node.body, Some(&node.filter)).and_then(|text| self.emit(&text))
            }
            Stmt::Macro(node) => {
                self.define(node).and_then(|value| self.set(self.scope, node.name, value))
            }
            Stmt::CallBlock(node) => self
                .define(&node.macro_decl)
                .and_then(|caller| self.call(&node.call, Some(caller)))
                .and_then(|text| self.emit(&text)),
            Stmt::AutoEscape(_) => refuse("the tag \"autoescape\""),
            _ => refuse("the tag \"do\""),
        };
        done.map(|()| Flow::Next)
    }

    fn emit(&mut self, value: &Value) -> Result<()> {
        value.print(&mut self.out, self.meter)
    }

    fn with(&mut self, pairs: &'t [(Expr<'t>, Expr<'t>)], body: &'t [Stmt<'t>]) -> Result<Flow> {
        let values = pairs.iter().map(|(_, value)| self.eval(value)).collect::<Result<Vec<_>>>()?;
        self.within(self.scope, |machine| {
            for ((target, _), value) in pairs.iter().zip(values) {
                machine.assign(target, value)?;
            }
            machine.run(body)
        })
    }

    fn filtered(&mut self, body: &'t [Stmt<'t>], filter: Option<&'t Expr<'t>>) -> Result<Value> {
        self.within(self.scope, |machine| {
            let text = machine.capture(|machine| machine.run(body))?;
            match filter {
                Some(Expr::Filter(filter)) => machine.filter(filter, Some(text)),
                _ => Ok(text),
            }
        })
    }

    /// What `body` writes, as a string.
    pub(super) fn capture(
        &mut self,
        body: impl FnOnce(&mut Self) -> Result<Flow>,
    ) -> Result<Value> {
        let outer = std::mem::take(&mut self.out);
        if body(self)? != Flow::Next {
            return refuse("\"break\" or \"continue\" out of a captured block");
        }
        self.meter.text(&std::mem::replace(&mut self.out, outer))
    }

    /// Runs `body` in a new scope inside `parent`.
    pub(super) fn within<T>(
        &mut self,
        parent: usize,
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (outer, inner) = (self.scope, self.open_scope(Some(parent)));
        let holders = self.macros.len() + self.loops.len();
        self.scope = inner;
        let result = body(self)?;
        self.scope = outer;
        // A macro or a loop that was made meanwhile may still look at this scope.
        if self.scopes.len() == inner + 1 && self.macros.len() + self.loops.len() == holders {
            self.scopes.pop();
        } else {
            self.meter.spend(KEPT)?;
        }
        Ok(result)
    }

    pub(super) fn open_scope(&mut self, parent: Option<usize>) -> usize {
        self.scopes.push(Scope { parent, variables: Vec::new() });
        self.scopes.len() - 1
    }

    fn place(&self, scope: usize, name: &str) -> Result<Option<usize>> {
        let variables = &self.scopes[scope].variables;
        self.meter.spend((2 + name.len() / 16) * (1 + variables.len()))?;
        Ok(variables.iter().position(|(known, _)| **known == *name))
    }

    /// The nearest scope from `scope` outwards that has `name`, and the value there.
    pub(super) fn get(&self, scope: usize, name: &str) -> Result<Option<(usize, Value)>> {
        for scope in std::iter::successors(Some(scope), |&scope| self.scopes[scope].parent) {
            if let Some(at) = self.place(scope, name)? {
                return Ok(Some((scope, self.scopes[scope].variables[at].1.clone())));
            }
        }
        Ok(None)
    }

    pub(super) fn variable(&mut self, name: &'t str) -> Result<Value> {
        let Some((scope, value)) = self.get(self.scope, name)? else {
            return Ok(functions::named(name));
        };
        if scope < TOP {
            *self.read_inside.entry(name).or_insert(true) &= self.scope != TOP;
        }
        Ok(value)
    }

    pub(super) fn set(&mut self, scope: usize, name: &str, value: Value) -> Result<()> {
        if name.starts_with('_') && self.scopes[scope].parent.is_none() {
            return fail(format_args!("a namespace cannot hold {name:?}, for its underscore"));
        }
        match self.place(scope, name)? {
            Some(at) => self.scopes[scope].variables[at].1 = value,
            None => {
                self.meter.spend(2 * STEP + name.len())?;
                self.scopes[scope].variables.push((name.into(), value));
            }
        }
        Ok(())
    }

    pub(super) fn assign(&mut self, target: &'t Expr<'t>, value: Value) -> Result<()> {
        match target {
            // Jinja sees such an assignment coming, and leaves the name undefined until then.
            Expr::Var(name)
                if (self.scope, self.depth) == (TOP, 1)
                    && self.read_inside.get(name.id) == Some(&true)
                    && self.place(TOP, name.id)?.is_none() =>
            {
                refuse(format_args!(
                    "setting {:?} after only a loop or a macro has read it",
                    name.id
                ))
            }
            Expr::Var(name) => self.set(self.scope, name.id, value),
            Expr::GetAttr(field) => match self.eval(&field.expr)? {
                Value::Namespace(scope) => self.set(scope, field.name, value),
                other => other.is_not("a namespace"),
            },
            Expr::List(targets) => {
                let (values, wanted) = (value.items(self.meter)?, targets.items.len());
                if values.len() != wanted {
                    return fail(format_args!("{} values for {wanted} names", values.len()));
                }
                targets.items.iter().zip(values).try_for_each(|(to, value)| self.assign(to, value))
            }
            _ => refuse(format_args!("assigning to a {}", target.description())),
        }
    }

    fn define(&mut self, node: &'t Spanned<Macro<'t>>) -> Result<Value> {
        self.meter.spend(KEPT)?;
        self.macros.push((node, self.scope));
        Ok(Value::Macro(self.macros.len() - 1))
    }

    pub(super) fn call_macro(&mut self, index: usize, args: Args) -> Result<Value> {
        let (node, scope) = self.macros[index];
        self.descend()?;
        let text = self.within(scope, |machine| {
            machine.bind(node, args)?;
            machine.capture(|machine| machine.run(&node.body))
        });
        self.ascend(text)
    }

    fn bind(&mut self, node: &'t Spanned<Macro<'t>>, mut args: Args) -> Result<()> {
        let mut defaults = Vec::new();
        self.meter.spend(node.args.len() * (args.listed.len() + args.named.len()))?;
        for (at, parameter) in node.args.iter().enumerate() {
            let Expr::Var(name) = parameter else { continue };
            let given = args.take_first().or_else(|| args.take(name.id));
            let default = (at + node.defaults.len()).checked_sub(node.args.len());
            defaults.extend(default.filter(|_| given.is_none()).map(|at| (name.id, at)));
            self.set(self.scope, name.id, given.unwrap_or(Value::Undefined))?;
        }
        for (name, at) in defaults {
            let value = self.eval(&node.defaults[at])?;
            self.set(self.scope, name, value)?;
        }
        // A macro takes further arguments only if it names the variable that holds them.
        let (meter, span) = (self.meter, node.span());
        let text = self.source.get(span.start_offset as usize..span.end_offset as usize);
        let text = text.unwrap_or_default();
        meter.spend(text.len() / 4)?;
        if let Some(caller) = args.take("caller") {
            self.set(self.scope, "caller", caller)?;
        }
        if text.contains("varargs") {
            self.set(
                self.scope,
                "varargs",
                Value::seq(Kind::Tuple, args.listed.drain(..), meter)?,
            )?;
        }
        if text.contains("kwargs") {
            let pairs = args.named.drain(..).map(|(name, value)| (Value::Str(name), value));
            self.set(self.scope, "kwargs", Value::dict(pairs, meter)?)?;
        }
        args.bind([]).map(drop)
    }
}
