use std::ops::Range;

use candle_core::{DType, Device, Tensor};
use ndarray::{ArrayBase, ArrayView, ArrayViewD, Axis, Data, Dimension, Ix2, Slice};
use nextframe_kernels::cpu::{self, Floats};

use crate::Result;

/// Frames to score: a `&Tensor`, or an ndarray array or view of `u8`, `u16`, `f32`, `f64` or `bool`.
///
/// The last axes are `[channel, height, width]`, and any before them count the frames. Two axes are
/// one grey frame. Strides do not matter, so view channels-last data through `permuted_axes`.
/// Values are read as `f32`, and a tensor on another device is copied to the CPU.
#[derive(Clone)]
pub struct Frames<'a>(Source<'a>);

#[derive(Clone)]
enum Source<'a> {
    Tensor(Tensor),
    U8(ArrayViewD<'a, u8>),
    U16(ArrayViewD<'a, u16>),
    F32(ArrayViewD<'a, f32>),
    F64(ArrayViewD<'a, f64>),
    Bool(ArrayViewD<'a, bool>),
}

impl From<&Tensor> for Frames<'_> {
    fn from(tensor: &Tensor) -> Self {
        Self(Source::Tensor(tensor.detach()))
    }
}

macro_rules! from_views {
    ($($element:ty => $variant:ident),*) => {$(
        impl<'a, D: Dimension> From<ArrayView<'a, $element, D>> for Frames<'a> {
            fn from(view: ArrayView<'a, $element, D>) -> Self {
                Self(Source::$variant(view.into_dyn()))
            }
        }
    )*};
}

from_views!(u8 => U8, u16 => U16, f32 => F32, f64 => F64, bool => Bool);

impl<'a, S: Data, D: Dimension> From<&'a ArrayBase<S, D>> for Frames<'a>
where
    ArrayView<'a, S::Elem, D>: Into<Self>,
{
    fn from(array: &'a ArrayBase<S, D>) -> Self {
        array.view().into()
    }
}

impl Frames<'_> {
    pub(crate) fn shape(&self) -> &[usize] {
        match &self.0 {
            Source::Tensor(tensor) => tensor.dims(),
            Source::U8(view) => view.shape(),
            Source::U16(view) => view.shape(),
            Source::F32(view) => view.shape(),
            Source::F64(view) => view.shape(),
            Source::Bool(view) => view.shape(),
        }
    }

    /// The data range that the type fixes, if it fixes one.
    pub(crate) fn range(&self) -> Option<f64> {
        match &self.0 {
            Source::Tensor(tensor) => (tensor.dtype() == DType::U8).then_some(u8::MAX.into()),
            Source::U8(_) => Some(u8::MAX.into()),
            Source::U16(_) => Some(u16::MAX.into()),
            Source::Bool(_) => Some(1.0),
            Source::F32(_) | Source::F64(_) => None,
        }
    }

    /// These frames on the CPU, repeated to fill `shape`, if they can be.
    pub(crate) fn broadcast(&self, shape: &[usize]) -> Result<Option<Frames<'_>>> {
        let source = match &self.0 {
            Source::Tensor(tensor) => {
                tensor.to_device(&Device::Cpu)?.broadcast_as(shape).ok().map(Source::Tensor)
            }
            Source::U8(view) => view.broadcast(shape).map(Source::U8),
            Source::U16(view) => view.broadcast(shape).map(Source::U16),
            Source::F32(view) => view.broadcast(shape).map(Source::F32),
            Source::F64(view) => view.broadcast(shape).map(Source::F64),
            Source::Bool(view) => view.broadcast(shape).map(Source::Bool),
        };
        Ok(source.map(Frames))
    }

    /// Some rows of one plane, counted through the leading axes.
    pub(crate) fn rows(&self, plane: usize, rows: Range<usize>) -> Result<Floats<'_>> {
        Ok(match &self.0 {
            Source::Tensor(tensor) => cpu::read_rows(tensor, plane, rows)?,
            Source::U8(view) => convert(band(view, plane, rows), f32::from),
            Source::U16(view) => convert(band(view, plane, rows), f32::from),
            Source::F64(view) => convert(band(view, plane, rows), |value| value as f32),
            Source::Bool(view) => convert(band(view, plane, rows), f32::from),
            Source::F32(view) => {
                let band = band(view, plane, rows);
                band.to_slice().map_or_else(|| convert(band, |value| value), Floats::from)
            }
        })
    }
}

fn band<'a, T>(
    view: &'a ArrayViewD<T>,
    mut plane: usize,
    rows: Range<usize>,
) -> ArrayView<'a, T, Ix2> {
    let mut view = view.view();
    for axis in (0..view.ndim() - 2).rev().map(Axis) {
        let size = view.len_of(axis);
        view.index_axis_inplace(axis, plane % size);
        plane /= size;
    }
    view.into_dimensionality()
        .expect("two axes are left")
        .slice_axis_move(Axis(0), Slice::from(rows))
}

fn convert<T: Copy>(band: ArrayView<T, Ix2>, to_f32: impl Fn(T) -> f32) -> Floats<'static> {
    let mut values = vec![0.0; band.len()];
    cpu::vectorized(
        #[inline(always)]
        || {
            for (values, row) in values.chunks_exact_mut(band.ncols()).zip(band.rows()) {
                match row.as_slice() {
                    Some(row) => {
                        values.iter_mut().zip(row).for_each(|(to, from)| *to = to_f32(*from))
                    }
                    None => values.iter_mut().enumerate().for_each(|(x, to)| *to = to_f32(row[x])),
                }
            }
        },
    );
    values.into()
}
