//! Moving between tensors and slices.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::{Deref, Range};

use candle_core::{CpuStorage, DType, Device, InplaceOp1, Layout, Result, Shape, Storage, StorageRef, Tensor};
use rayon::prelude::*;

/// About how many elements of light work repay waking another thread.
pub const TASK_LEN: usize = 1 << 15;

/// Whether the fused kernels serve these tensors: all are `f32` on the CPU.
pub fn is_fused<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> bool {
    tensors.into_iter().all(|tensor| tensor.device().is_cpu() && tensor.dtype() == DType::F32)
}

/// A tensor's elements as a row-major slice. See [`read`].
pub struct Floats<'a>(Elements<'a>);

enum Elements<'a> {
    Borrowed(StorageRef<'a>, Range<usize>),
    Copied(Vec<f32>),
}

impl Deref for Floats<'_> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match &self.0 {
            Elements::Copied(values) => values,
            Elements::Borrowed(storage, range) => match &**storage {
                Storage::Cpu(CpuStorage::F32(values)) => &values[range.clone()],
                _ => unreachable!("`read` borrows only f32 CPU storage"),
            },
        }
    }
}

/// Borrows a contiguous `f32` CPU tensor's elements, and copies any other's.
pub fn read(tensor: &Tensor) -> Result<Floats<'_>> {
    Ok(Floats(match tensor.layout().contiguous_offsets() {
        Some((start, end)) if is_fused([tensor]) => {
            Elements::Borrowed(tensor.storage_and_layout().0, start..end)
        }
        _ => Elements::Copied(tensor.detach().to_dtype(DType::F32)?.flatten_all()?.to_vec1()?),
    }))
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

/// The least multiple of `unit` elements that is worth a task.
pub fn chunk_len(unit: usize) -> usize {
    TASK_LEN.next_multiple_of(unit.max(1))
}

/// Builds `len` floats in parallel, and returns them with each task's result in order.
///
/// `fill` gets an offset and the zeroed chunk that starts there. Each chunk is zeroed by the thread
/// about to write it, which saves the trip through main memory that `vec![0.0; len]` makes.
pub fn fill_chunks<T: Send>(
    len: usize,
    chunk_len: usize,
    fill: impl Fn(usize, &mut [f32]) -> T + Sync,
) -> (Vec<f32>, Vec<T>) {
    let mut values = Vec::with_capacity(len);
    let results = values.spare_capacity_mut()[..len]
        .par_chunks_mut(chunk_len)
        .enumerate()
        .map(|(index, chunk)| {
            chunk.fill(MaybeUninit::new(0.0));
            // SAFETY: the line above initialised the whole chunk.
            fill(index * chunk_len, unsafe { chunk.assume_init_mut() })
        })
        .collect();
    // SAFETY: the chunks cover the first `len` elements, and each was initialised.
    unsafe { values.set_len(len) };
    (values, results)
}
