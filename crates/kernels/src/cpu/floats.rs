//! Moving between tensors and slices.

use std::borrow::Cow;
use std::cell::Cell;
use std::ops::{Deref, Range};

use candle_core::{
    CpuStorage, DType, Device, InplaceOp1, Layout, Result, Shape, Storage, StorageRef, Tensor,
};
use half::f16;
use rten_simd::SimdOp;

use super::Scratch;
use super::convert::{Widening, convert_row};

/// Whether the fused kernels serve these tensors: all are `f32` on the CPU.
pub fn is_fused<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> bool {
    tensors.into_iter().all(|tensor| tensor.device().is_cpu() && tensor.dtype() == DType::F32)
}

/// Elements as a row-major slice, borrowed where they already lie that way.
pub struct Floats<'a>(Elements<'a>);

enum Elements<'a> {
    Stored(StorageRef<'a>, Range<usize>),
    Slice(Cow<'a, [f32]>),
    Converted(Scratch),
}

impl From<Vec<f32>> for Floats<'_> {
    fn from(values: Vec<f32>) -> Self {
        Self(Elements::Slice(values.into()))
    }
}

impl<'a> From<&'a [f32]> for Floats<'a> {
    fn from(values: &'a [f32]) -> Self {
        Self(Elements::Slice(values.into()))
    }
}

impl From<Scratch> for Floats<'_> {
    fn from(values: Scratch) -> Self {
        Self(Elements::Converted(values))
    }
}

impl Deref for Floats<'_> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match &self.0 {
            Elements::Slice(values) => values,
            Elements::Converted(values) => values,
            Elements::Stored(storage, range) => match &**storage {
                Storage::Cpu(CpuStorage::F32(values)) => &values[range.clone()],
                _ => unreachable!("only f32 CPU storage is borrowed"),
            },
        }
    }
}

/// All of a tensor's elements.
pub fn read(tensor: &Tensor) -> Result<Floats<'_>> {
    match tensor.layout().contiguous_offsets() {
        Some((start, end)) if is_fused([tensor]) => {
            Ok(Floats(Elements::Stored(tensor.storage_and_layout().0, start..end)))
        }
        _ => Ok(tensor.detach().to_dtype(DType::F32)?.flatten_all()?.to_vec1::<f32>()?.into()),
    }
}

/// Some rows of one plane of a `[.., height, width]` CPU tensor, of any strides.
///
/// `plane` counts through the leading axes. Only those rows are ever copied or converted.
pub fn read_rows(tensor: &Tensor, plane: usize, rows: Range<usize>) -> Result<Floats<'_>> {
    let (storage, layout) = tensor.storage_and_layout();
    let (Some((leading, &[height, width])), Some((strides, &[row_stride, step]))) =
        (layout.dims().split_last_chunk(), layout.stride().split_last_chunk())
    else {
        candle_core::bail!("read_rows: shape {:?} has no rows", layout.dims())
    };
    if rows.end > height || plane >= leading.iter().product() || width == 0 {
        candle_core::bail!(
            "read_rows: shape {:?} has no rows {rows:?} in plane {plane}",
            layout.dims()
        )
    }
    let (mut start, mut rest) = (layout.start_offset() + rows.start * row_stride, plane);
    for (size, stride) in leading.iter().zip(strides).rev() {
        start += rest % size * stride;
        rest /= size;
    }
    let block = Block { start, rows: rows.len(), row_stride, width, step };
    Ok(match &*storage {
        Storage::Cpu(CpuStorage::F32(_)) if block.is_dense() => {
            return Ok(Floats(Elements::Stored(storage, start..start + rows.len() * width)));
        }
        Storage::Cpu(CpuStorage::F32(values)) => block.copy(values, |value| value),
        Storage::Cpu(CpuStorage::F64(values)) => block.copy(values, |value| value as f32),
        Storage::Cpu(CpuStorage::U8(values)) => block.copy(values, f32::from),
        Storage::Cpu(CpuStorage::F16(values)) if block.is_dense() => {
            let mut copy = Scratch::new(rows.len() * width);
            Widening(&values[start..][..copy.len()], &mut copy).dispatch();
            copy
        }
        Storage::Cpu(CpuStorage::F16(values)) => block.copy(values, f16::to_f32),
        Storage::Cpu(CpuStorage::BF16(values)) => {
            block.copy(values, |value| f32::from_bits(u32::from(value.to_bits()) << 16))
        }
        _ => candle_core::bail!(
            "expected u8, f16, bf16, f32 or f64 values on the CPU, got {:?}",
            tensor.dtype()
        ),
    }
    .into())
}

/// Strided rows in a buffer.
struct Block {
    start: usize,
    rows: usize,
    row_stride: usize,
    width: usize,
    step: usize,
}

impl Block {
    fn is_dense(&self) -> bool {
        (self.step == 1 || self.width == 1) && (self.row_stride == self.width || self.rows == 1)
    }

    fn copy<T: Copy>(&self, values: &[T], convert: impl Fn(T) -> f32) -> Scratch {
        let mut copy = Scratch::new(self.rows * self.width);
        let width = if self.is_dense() { copy.len().max(1) } else { self.width };
        let step = if self.is_dense() { 1 } else { self.step };
        for (y, row) in copy.chunks_exact_mut(width).enumerate() {
            convert_row(&values[self.start + y * self.row_stride..], step, row, &convert);
        }
        copy
    }
}

/// `[.., channel, height, width]` images as `[.., height, width, channel]`, if they lie so in memory.
pub fn as_channels_last(images: &Tensor) -> Option<Tensor> {
    let channel = images.rank().checked_sub(3)?;
    let axes: Vec<_> = (0..channel).chain([channel + 1, channel + 2, channel]).collect();
    images.permute(axes).ok().filter(|view| view.is_contiguous() && !images.is_contiguous())
}

/// Changes a contiguous `f32` CPU tensor in place. `change` must not read the same storage.
pub fn write(tensor: &Tensor, change: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
    struct Change<F>(Cell<Option<F>>);

    impl<F: FnOnce(&mut [f32]) -> Result<()>> InplaceOp1 for Change<F> {
        fn name(&self) -> &'static str {
            "write"
        }

        fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
            match (storage, layout.contiguous_offsets(), self.0.take()) {
                (CpuStorage::F32(values), Some((start, end)), Some(change)) => {
                    change(&mut values[start..end])
                }
                _ => candle_core::bail!("write: expected a contiguous f32 tensor"),
            }
        }
    }

    tensor.inplace_op1(&Change(Cell::new(Some(change))))
}

/// Wraps a kernel's output without copying it.
pub fn tensor(values: Vec<f32>, shape: impl Into<Shape>) -> Result<Tensor> {
    Tensor::from_vec(values, shape.into(), &Device::Cpu)
}
