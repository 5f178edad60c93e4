//! How an array's numbers stand for pixel values.

use half::f16;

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

/// Declares each element type: its name, NumPy's code, its Rust type, and how to round to that.
macro_rules! elements {
    ($($name:ident $code:literal $type:ty, $to_f64:expr, $nearest:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Element {
            $($name),*
        }

        impl Element {
            /// From NumPy's code without the byte order, such as `u2`.
            pub fn parse(code: &str) -> Option<Self> {
                [$(Self::$name),*].into_iter().find(|element| element.code() == code)
            }

            pub fn code(self) -> &'static str {
                match self {
                    $(Self::$name => $code),*
                }
            }

            pub fn size(self) -> usize {
                match self {
                    $(Self::$name => size_of::<$type>()),*
                }
            }

            /// Converts each number in little-endian `bytes`.
            pub fn decode(self, bytes: &[u8], mut convert: impl FnMut(f64) -> f32) -> Vec<f32> {
                match self {$(
                    Self::$name => {
                        let numbers = bytes.as_chunks().0.iter().map(|one| <$type>::from_le_bytes(*one));
                        numbers.map($to_f64).map(&mut convert).collect()
                    }
                )*}
            }

            /// The nearest number to each value, as little-endian bytes.
            pub fn encode(self, values: impl Iterator<Item = f64>) -> Vec<u8> {
                match self {
                    $(Self::$name => values.map($nearest).flat_map(<$type>::to_le_bytes).collect()),*
                }
            }
        }
    };
}

elements! {
    Bool "b1" u8, f64::from, |value| u8::from(value >= 0.5);
    U8 "u1" u8, f64::from, |value| value.round() as u8;
    I8 "i1" i8, f64::from, |value| value.round() as i8;
    U16 "u2" u16, f64::from, |value| value.round() as u16;
    I16 "i2" i16, f64::from, |value| value.round() as i16;
    U32 "u4" u32, f64::from, |value| value.round() as u32;
    I32 "i4" i32, f64::from, |value| value.round() as i32;
    U64 "u8" u64, |number| number as f64, |value| value.round() as u64;
    I64 "i8" i64, |number| number as f64, |value| value.round() as i64;
    F16 "f2" f16, f64::from, f16::from_f64;
    F32 "f4" f32, f64::from, |value| value as f32;
    F64 "f8" f64, f64::from, f64::from;
}

impl Element {
    /// What the type spans. Wide integers hold no convention: they are what NumPy makes by accident.
    pub fn range(self) -> Option<[f64; 2]> {
        match self {
            Self::Bool | Self::F16 | Self::F32 | Self::F64 => Some([0.0, 1.0]),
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
