//! A JSON value that knows where it is, so that every error can say so.

use std::ops::RangeInclusive;

use serde_json::Value;

/// A definition that cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct DefinitionError {
    pub(super) place: String,
    pub(super) problem: String,
}

impl DefinitionError {
    /// A JSON pointer, such as `/States/Save/Retry/0`, or a line and column where the text is not JSON or YAML.
    pub fn place(&self) -> &str {
        &self.place
    }
}

pub(super) type Read<T> = Result<T, DefinitionError>;

/// An absent field is `null`.
pub(super) struct Place<'a> {
    pub(super) value: &'a Value,
    pub(super) pointer: String,
}

impl<'a> Place<'a> {
    pub(super) fn root(value: &'a Value) -> Self {
        Self { value, pointer: String::new() }
    }

    pub(super) fn field(&self, name: &str) -> Self {
        let pointer = format!("{}/{}", self.pointer, name.replace('~', "~0").replace('/', "~1"));
        Self { value: &self.value[name], pointer }
    }

    pub(super) fn is_present(&self) -> bool {
        !self.value.is_null()
    }

    pub(super) fn text(&self) -> Read<&'a str> {
        self.value.as_str().ok_or_else(|| self.must_be("a string"))
    }

    pub(super) fn names(&self) -> Read<Vec<&'a str>> {
        Ok(self
            .value
            .as_object()
            .ok_or_else(|| self.must_be("an object"))?
            .keys()
            .map(String::as_str)
            .collect())
    }

    /// None if it is absent.
    pub(super) fn members(&self) -> Read<Vec<Self>> {
        let members = match self.value {
            Value::Null => &[][..],
            Value::Array(members) => members,
            _ => return Err(self.must_be("an array")),
        };
        let place =
            |(at, value): (usize, &'a Value)| Self { value, pointer: format!("{}/{at}", self.pointer) };
        Ok(members.iter().enumerate().map(place).collect())
    }

    /// `None` if it is absent.
    pub(super) fn whole_number(&self, range: RangeInclusive<u64>) -> Read<Option<u64>> {
        let number = self.value.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0);
        match number.map(|number| number as u64).filter(|number| range.contains(number)) {
            None if self.is_present() => {
                Err(self.must_be(&format!("a whole number from {} to {}", range.start(), range.end())))
            }
            number => Ok(number),
        }
    }

    pub(super) fn must_be(&self, what: &str) -> DefinitionError {
        let missing = if self.is_present() { "" } else { "is missing, and " };
        DefinitionError { place: self.pointer.clone(), problem: format!("{missing}must be {what}") }
    }
}
