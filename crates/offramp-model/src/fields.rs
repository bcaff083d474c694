//! Typed access to a JSON object, with messages that name the field.

use serde_json::{Map, Value};

use crate::Error;

/// A field that is `null` counts as absent.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fields(pub(crate) Map<String, Value>);

impl Fields {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map(Self).map_err(Error::invalid)
    }

    pub(crate) fn get(&self, field: &str) -> Option<&Value> {
        self.0.get(field).filter(|value| !value.is_null())
    }

    pub(crate) fn is_set(&self, field: &str) -> bool {
        self.get(field).is_some_and(is_true)
    }

    fn typed<'a, T>(
        &'a self,
        field: &str,
        wanted: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let wrong = || Error::invalid(format_args!("{field} must be {wanted}"));
        self.get(field).map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    pub(crate) fn flag(&self, field: &str, default: bool) -> Result<bool, Error> {
        Ok(self.typed(field, "true or false", Value::as_bool)?.unwrap_or(default))
    }

    pub(crate) fn text(&self, field: &str) -> Result<Option<&str>, Error> {
        self.typed(field, "a string", Value::as_str)
    }

    pub(crate) fn number(&self, field: &str) -> Result<Option<f32>, Error> {
        self.typed(field, "a number", |value| Some(value.as_f64()? as f32))
    }

    pub(crate) fn list(&self, field: &str) -> Result<Option<&Vec<Value>>, Error> {
        self.typed(field, "a list", Value::as_array)
    }

    /// An empty object counts as absent too.
    pub(crate) fn object(&self, field: &str) -> Result<Option<Self>, Error> {
        let object = self.typed(field, "an object", Value::as_object)?;
        Ok(object.filter(|object| !object.is_empty()).cloned().map(Self))
    }

    pub(crate) fn count(&self, field: &str) -> Result<Option<u64>, Error> {
        self.typed(field, "a whole number", Value::as_u64)
    }

    /// Any two of these multiply without overflow.
    pub(crate) fn optional_size(&self, field: &str) -> Result<Option<u64>, Error> {
        self.typed(field, "a whole number from 1 to 4294967295", |value| {
            value.as_u64().filter(|size| (1..1 << 32).contains(size))
        })
    }

    pub(crate) fn size(&self, field: &str) -> Result<u64, Error> {
        self.optional_size(field)?.ok_or_else(|| Error::invalid(format_args!("{field} is missing")))
    }
}

/// Whether Python would take `value` as true.
pub(crate) fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
        _ => *value != false && *value != 0.0 && *value != "",
    }
}
