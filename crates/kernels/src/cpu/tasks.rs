//! Splitting an output among threads.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use rayon::prelude::*;

/// About how many elements of light work repay waking another thread.
pub const TASK_LEN: usize = 1 << 15;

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
