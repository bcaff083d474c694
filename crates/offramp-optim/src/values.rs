//! The caller's arrays, borrowed for one call.

use std::fmt::{self, Debug};

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};
use offramp_compute::DType;

#[cfg(feature = "candle")]
use crate::Error;

/// An array to read: a gradient, or a parameter that is being saved.
///
/// It is made from a reference to a slice, an array or a `Vec` of `f32`, `bf16` or `f16`, or from
/// an `Option` of one.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub(crate) dtype: DType,
    pub(crate) len: usize,
    pub(crate) source: Source<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Absent,
    Host(&'a [u8]),
    #[cfg(feature = "cuda")]
    Device(u64),
}

/// A parameter to write. It is made from a mutable reference, as [`Values`] is from a shared one.
pub struct ValuesMut<'a> {
    pub(crate) dtype: DType,
    pub(crate) len: usize,
    pub(crate) target: Target<'a>,
}

pub(crate) enum Target<'a> {
    Host(&'a mut [u8]),
    #[cfg(feature = "cuda")]
    Device(u64),
    #[cfg(feature = "candle")]
    Locked(&'a dyn Locked),
}

/// Host memory that can be written only inside a callback.
#[cfg(feature = "candle")]
pub(crate) trait Locked: Sync {
    fn with(&self, write: &mut dyn FnMut(&mut [u8]) -> Result<(), Error>) -> Result<(), Error>;
}

impl Values<'_> {
    /// No gradient. A step leaves that parameter and its state alone.
    pub const NONE: Self = Self { dtype: DType::F32, len: 0, source: Source::Absent };

    pub(crate) fn is_given(&self) -> bool {
        !matches!(self.source, Source::Absent)
    }
}

impl<'a, T: Into<Values<'a>>> From<Option<T>> for Values<'a> {
    fn from(values: Option<T>) -> Self {
        values.map_or(Self::NONE, Into::into)
    }
}

macro_rules! conversions {
    ($($element:ty: $dtype:ident),*) => {$(
        conversions!($dtype, [$element]);
        conversions!($dtype, Vec<$element>);
        conversions!($dtype, [$element; N], N);
    )*};
    ($dtype:ident, $array:ty $(, $len:ident)?) => {
        impl<'a $(, const $len: usize)?> From<&'a $array> for Values<'a> {
            fn from(array: &'a $array) -> Self {
                let source = Source::Host(cast_slice(&array[..]));
                Self { dtype: DType::$dtype, len: array.len(), source }
            }
        }

        impl<'a $(, const $len: usize)?> From<&'a mut $array> for ValuesMut<'a> {
            fn from(array: &'a mut $array) -> Self {
                let (len, target) = (array.len(), Target::Host(cast_slice_mut(&mut array[..])));
                Self { dtype: DType::$dtype, len, target }
            }
        }
    };
}

conversions!(f32: F32, bf16: BF16, f16: F16);

impl Debug for Values<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_given() {
            true => write!(f, "Values([{:?}; {}])", self.dtype, self.len),
            false => f.write_str("Values::NONE"),
        }
    }
}

impl Debug for ValuesMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ValuesMut([{:?}; {}])", self.dtype, self.len)
    }
}
