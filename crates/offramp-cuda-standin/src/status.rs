//! Result codes, and writing through the caller's pointers.

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;

pub(crate) type Code = c_int;

pub(crate) const INVALID_VALUE: Code = 1;
pub(crate) const OUT_OF_MEMORY: Code = 2;
pub(crate) const NOT_INITIALIZED: Code = 3;
pub(crate) const NO_DEVICE: Code = 100;
pub(crate) const INVALID_DEVICE: Code = 101;
pub(crate) const INVALID_CONTEXT: Code = 201;
pub(crate) const PEER_ACCESS_UNSUPPORTED: Code = 217;
pub(crate) const INVALID_PTX: Code = 218;
pub(crate) const INVALID_HANDLE: Code = 400;
pub(crate) const NOT_FOUND: Code = 500;
pub(crate) const NOT_READY: Code = 600;
pub(crate) const ILLEGAL_ADDRESS: Code = 700;
pub(crate) const PEER_ACCESS_ALREADY_ENABLED: Code = 704;
pub(crate) const ALREADY_REGISTERED: Code = 712;
pub(crate) const NOT_REGISTERED: Code = 713;
pub(crate) const MISALIGNED_ADDRESS: Code = 716;
pub(crate) const NOT_SUPPORTED: Code = 801;

#[derive(Debug)]
pub(crate) enum Refusal {
    /// An answer that a correct caller may get.
    Plain(Code),
    /// The caller broke this rule.
    Misuse(Code, &'static str),
}

pub(crate) type Status<T = ()> = Result<T, Refusal>;

pub(crate) fn require(kept: bool, code: Code, rule: &'static str) -> Status {
    if kept { Ok(()) } else { Err(Refusal::Misuse(code, rule)) }
}

pub(crate) fn refuse_if(refused: bool, code: Code) -> Status {
    if refused { Err(Refusal::Plain(code)) } else { Ok(()) }
}

/// A pointer to a result.
pub(crate) type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

pub(crate) fn give<T>(out: Out<T>, value: T) -> Status {
    out.ok_or(Refusal::Misuse(INVALID_VALUE, "the result pointer is null"))?.write(value);
    Ok(())
}

/// # Safety
///
/// `buffer` must be null or have `room` bytes.
pub(crate) unsafe fn give_text(buffer: *mut c_char, room: c_int, text: &str) -> Status {
    require(!buffer.is_null() && room > 0, INVALID_VALUE, "there is no buffer")?;
    let len = text.len().min(room as usize - 1);
    // SAFETY: the caller's promise, and `len` is less than `room`.
    unsafe {
        buffer.copy_from(text.as_ptr().cast(), len);
        buffer.add(len).write(0);
    }
    Ok(())
}

fn describe(code: Code) -> Option<&'static CStr> {
    Some(match code {
        0 => c"no error",
        INVALID_VALUE => c"invalid argument",
        OUT_OF_MEMORY => c"out of memory",
        NO_DEVICE => c"no CUDA-capable device is detected",
        ILLEGAL_ADDRESS => c"an illegal memory access was encountered",
        NOT_SUPPORTED => c"operation not supported",
        3..=999 => c"an error of the stand-in driver",
        _ => return None,
    })
}

#[unsafe(export_name = "cuGetErrorString")]
extern "C" fn error_string(code: Code, out: Out<*const c_char>) -> Code {
    let text = describe(code);
    let given = give(out, text.map_or(std::ptr::null(), CStr::as_ptr));
    if text.is_some() && given.is_ok() { 0 } else { INVALID_VALUE }
}

#[unsafe(export_name = "cuGetErrorName")]
extern "C" fn error_name(code: Code, out: Out<*const c_char>) -> Code {
    error_string(code, out)
}
