use serde::Serialize;

/// What was chosen, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Choice<T> {
    /// What was chosen.
    pub value: T,
    /// Why, as a clause for people.
    pub reason: String,
}

impl<T> Choice<T> {
    /// A choice made elsewhere, such as by the user.
    pub fn new(value: T, reason: impl Into<String>) -> Self {
        Self { value, reason: reason.into() }
    }
}

/// What each of several parts gets.
pub(crate) type Shares = Vec<Option<Choice<usize>>>;
