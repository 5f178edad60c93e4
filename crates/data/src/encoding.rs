//! How an array's numbers stand for pixel values.

use crate::Depth;

/// The element type of an array, and the values in it that mean 0 and 1.
///
/// [`Clip::encoding`](crate::Clip::encoding) gives a clip's, so that frames can be written back in
/// the same units.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Encoding {
    pub(crate) element: Element,
    pub(crate) range: [f64; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F32,
    F64,
}

/// Evaluates `$body` with `$T` as the element's Rust type.
macro_rules! with_element {
    ($element:expr, |$T:ident| $body:expr) => {
        with_element!($element, $T, $body, Bool bool, U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64, F32 f32, F64 f64)
    };
    ($element:expr, $T:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $element {$(
            $crate::encoding::Element::$variant => { type $T = $type; $body }
        )*}
    };
}
pub(crate) use with_element;

impl Element {
    /// From NumPy's code without the byte order, such as `u2`.
    pub fn parse(code: &str) -> Option<Self> {
        use Element::*;
        let codes = [
            ("b1", Bool),
            ("u1", U8),
            ("i1", I8),
            ("u2", U16),
            ("i2", I16),
            ("u4", U32),
            ("i4", I32),
            ("u8", U64),
            ("i8", I64),
            ("f4", F32),
            ("f8", F64),
        ];
        codes.into_iter().find(|(name, _)| *name == code).map(|(_, element)| element)
    }

    /// What the type spans. Wide integers hold no convention: they are what NumPy makes by accident.
    pub fn range(self) -> Option<[f64; 2]> {
        match self {
            Self::Bool | Self::F32 | Self::F64 => Some([0.0, 1.0]),
            Self::U8 => Some([0.0, u8::MAX.into()]),
            Self::I8 => Some([i8::MIN.into(), i8::MAX.into()]),
            Self::U16 => Some([0.0, u16::MAX.into()]),
            Self::I16 => Some([i16::MIN.into(), i16::MAX.into()]),
            Self::U32 | Self::I32 | Self::U64 | Self::I64 => None,
        }
    }
}

impl From<Depth> for Encoding {
    fn from(depth: Depth) -> Self {
        let element = match depth {
            Depth::U8 => Element::U8,
            Depth::U16 => Element::U16,
            Depth::F32 => Element::F32,
        };
        Self { element, range: element.range().unwrap_or([0.0, 1.0]) }
    }
}

/// A number that an array can hold.
pub(crate) trait Number: Copy {
    fn to_f64(self) -> f64;
    fn nearest(value: f64) -> Self;
}

macro_rules! numbers {
    ($($type:ty: $round:expr),*) => {$(
        impl Number for $type {
            fn to_f64(self) -> f64 {
                self as f64
            }

            fn nearest(value: f64) -> Self {
                $round(value) as Self
            }
        }
    )*};
}

numbers!(u8: f64::round, i8: f64::round, u16: f64::round, i16: f64::round, u32: f64::round, i32: f64::round, u64: f64::round, i64: f64::round, f32: f64::from, f64: f64::from);

impl Number for bool {
    fn to_f64(self) -> f64 {
        self.into()
    }

    fn nearest(value: f64) -> Self {
        value >= 0.5
    }
}
