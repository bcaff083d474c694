/// Converts the errors of lower crates into the `Error` that is in scope, keeping their messages.
///
/// In `offramp_plan: BudgetTooSmall, else InvalidData;` the listed kinds keep their names, and all others become the last.
#[macro_export]
macro_rules! convert_errors {
    ($($(#[$condition:meta])? $layer:ident: $($same:ident)*, else $rest:ident;)*) => {$(
        $(#[$condition])?
        impl From<$layer::Error> for Error {
            fn from(cause: $layer::Error) -> Self {
                let kind = match cause.kind() {
                    $($layer::ErrorKind::$same => ErrorKind::$same,)*
                    _ => ErrorKind::$rest,
                };
                Self::new(kind, cause)
            }
        }
    )*};
}
