//! The `for` tag and its `loop` variable.

use std::vec;

use minijinja::machinery::ast::ForLoop;

use super::{Flow, KEPT, Machine};
use crate::text::jinja::args::Args;
use crate::text::jinja::{Result, STEP, Value, fail, refuse};

pub(in super::super) struct Loop<'t> {
    node: &'t ForLoop<'t>,
    scope: usize,
    /// How many calls of `loop(...)` are around this one.
    depth: usize,
    /// Items are tested only when they are needed, since the body may change the condition.
    untested: vec::IntoIter<Value>,
    accepted: Vec<Value>,
    index: usize,
}

impl<'t> Machine<'t> {
    pub(super) fn run_loop(
        &mut self,
        node: &'t ForLoop<'t>,
        over: &Value,
        scope: usize,
        depth: usize,
    ) -> Result<Flow> {
        self.meter.spend(KEPT)?;
        self.descend()?;
        let (id, untested) = (self.loops.len(), over.items(self.meter)?.into_iter());
        self.loops.push(Loop { node, scope, depth, untested, accepted: Vec::new(), index: 0 });
        let (mut index, mut has_finished_once) = (0, false);
        while let Some(item) = self.loop_item(id, index)? {
            self.loops[id].index = index;
            let flow = self.within(scope, |machine| {
                machine.assign(&node.target, item)?;
                machine.set(machine.scope, "loop", Value::Loop(id))?;
                machine.run(&node.body)
            })?;
            has_finished_once |= flow == Flow::Next;
            if flow == Flow::Break {
                break;
            }
            index += 1;
        }
        // Jinja runs `else` unless some pass reached the end of the body.
        let flow = match has_finished_once {
            true => Ok(Flow::Next),
            false => self.within(scope, |machine| machine.run(&node.else_body)),
        };
        self.ascend(flow)
    }

    fn loop_item(&mut self, id: usize, index: usize) -> Result<Option<Value>> {
        let Loop { node, scope, .. } = self.loops[id];
        while self.loops[id].accepted.len() <= index {
            let Some(item) = self.loops[id].untested.next() else { break };
            self.meter.spend(STEP)?;
            let passes = node.filter_expr.as_ref().map_or(Ok(true), |condition| {
                self.within(scope, |machine| {
                    machine.assign(&node.target, item.clone())?;
                    Ok(machine.eval(condition)?.is_true())
                })
            })?;
            self.loops[id].accepted.extend(passes.then_some(item));
        }
        Ok(self.loops[id].accepted.get(index).cloned())
    }

    pub(in super::super) fn loop_field(&mut self, id: usize, name: &str) -> Result<Value> {
        let Loop { index, depth, .. } = self.loops[id];
        let mut length = || self.loop_item(id, usize::MAX).map(|_| self.loops[id].accepted.len());
        let count = match name {
            "index0" => index,
            "index" => index + 1,
            "depth0" => depth,
            "depth" => depth + 1,
            "length" => length()?,
            "revindex" => length()? - index,
            "revindex0" => length()? - index - 1,
            "first" => return Ok(Value::Bool(index == 0)),
            "last" => return Ok(Value::Bool(self.loop_item(id, index + 1)?.is_none())),
            "previtem" if index > 0 => return Ok(self.loops[id].accepted[index - 1].clone()),
            "nextitem" => return Ok(self.loop_item(id, index + 1)?.unwrap_or(Value::Undefined)),
            "cycle" | "changed" => return Ok(Value::Method),
            _ => return Ok(Value::Undefined),
        };
        Ok(Value::Int(count as i64))
    }

    pub(in super::super) fn loop_method(&self, id: usize, name: &str, args: Args) -> Result<Value> {
        match (name, args.listed.len()) {
            ("cycle", count @ 1..) => Ok(args.listed[self.loops[id].index % count].clone()),
            _ => refuse(format_args!("the method {name:?} of a loop")),
        }
    }

    pub(in super::super) fn recurse(&mut self, id: usize, args: Args) -> Result<Value> {
        let Loop { node, scope, depth, .. } = self.loops[id];
        if !node.recursive {
            return fail("a loop that is called must be marked \"recursive\"");
        }
        let [over] = args.bind([("iterable", None)])?;
        self.capture(|machine| machine.run_loop(node, &over, scope, depth + 1))
    }
}
