//! Offramp's errors as the exceptions of `offramp._errors`.

use offramp::ErrorKind;
use pyo3::{PyErr, import_exception};

import_exception!(offramp._errors, BudgetTooSmallError);
import_exception!(offramp._errors, DeviceError);
import_exception!(offramp._errors, Error);
import_exception!(offramp._errors, InvalidDataError);
import_exception!(offramp._errors, InvalidRequestError);
import_exception!(offramp._errors, NoSpaceError);
import_exception!(offramp._errors, TransferError);
import_exception!(offramp._errors, UnsupportedError);

pub(crate) fn raised(cause: impl Into<offramp::Error>) -> PyErr {
    let cause = cause.into();
    let message = cause.to_string();
    match cause.kind() {
        ErrorKind::BudgetTooSmall => BudgetTooSmallError::new_err(message),
        ErrorKind::Device | ErrorKind::DeviceLost => DeviceError::new_err(message),
        ErrorKind::InvalidData => InvalidDataError::new_err(message),
        ErrorKind::InvalidRequest => InvalidRequestError::new_err(message),
        ErrorKind::Io => TransferError::new_err(message),
        ErrorKind::NeedsRestore => {
            TransferError::new_err(format!("{message}. In Python, `load_state_dict` restores it"))
        }
        ErrorKind::NoSpace => NoSpaceError::new_err(message),
        ErrorKind::Unsupported => UnsupportedError::new_err(message),
        _ => Error::new_err(message),
    }
}

pub(crate) fn invalid(cause: impl ToString) -> PyErr {
    InvalidRequestError::new_err(cause.to_string())
}
