//! The arguments of a call.

use std::rc::Rc;

use super::{Meter, Result, STEP, Value, fail};

#[derive(Default)]
pub(super) struct Args {
    pub(super) listed: Vec<Value>,
    pub(super) named: Vec<(Rc<str>, Value)>,
}

impl Args {
    pub(super) fn of(listed: impl Into<Vec<Value>>) -> Self {
        Self { listed: listed.into(), named: Vec::new() }
    }

    pub(super) fn copy(&self, meter: &Meter) -> Result<Self> {
        meter.spend(STEP * (self.listed.len() + self.named.len()))?;
        Ok(Self { listed: self.listed.clone(), named: self.named.clone() })
    }

    pub(super) fn take(&mut self, name: &str) -> Option<Value> {
        let at = self.named.iter().position(|(given, _)| **given == *name)?;
        Some(self.named.remove(at).1)
    }

    pub(super) fn take_first(&mut self) -> Option<Value> {
        (!self.listed.is_empty()).then(|| self.listed.remove(0))
    }

    /// The value of each parameter. One without a default must be given.
    pub(super) fn bind<const N: usize>(
        mut self,
        parameters: [(&str, Option<Value>); N],
    ) -> Result<[Value; N]> {
        let mut values = [const { Value::None }; N];
        for (value, (name, default)) in values.iter_mut().zip(parameters) {
            match self.take_first().or_else(|| self.take(name)).or(default) {
                Some(given) => *value = given,
                None => return fail(format_args!("the argument {name:?} is missing")),
            }
        }
        match (self.listed.is_empty(), self.named.first()) {
            (true, None) => Ok(values),
            (_, Some((name, _))) => fail(format_args!("the argument {name:?} is not expected")),
            (false, _) => fail("a call has too many arguments"),
        }
    }
}

// Defaults for `bind`.
pub(super) const NEEDED: Option<Value> = None;
pub(super) const NONE: Option<Value> = Some(Value::None);
pub(super) const FALSE: Option<Value> = Some(Value::Bool(false));
