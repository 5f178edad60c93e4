//! Single-threaded matrix products.
#![allow(unsafe_code)]

use rten_simd::SimdOp;

use super::tile::{Finish, PatchSums, Pattern, Sums};
use crate::cpu::Matrix;

/// Writes `left * right` to the row-major `product`, or adds it when `accumulate` is set.
pub(super) type Matmul = fn(Matrix, Matrix, &mut [f32], bool);

/// For matrices that lie in the cache, where the `gemm` crate takes longer to start than to multiply.
/// The right one is row-major, in whole vectors.
pub(super) fn small_matmul(left: Matrix, right: Matrix, product: &mut [f32], accumulate: bool) {
    let ([rows, depth], [row_stride, step]) = (left.shape(), left.strides());
    PatchSums {
        image: left.values(),
        starts: &(0..rows).map(|row| row * row_stride).collect::<Vec<_>>(),
        pattern: Pattern { runs: 1, run_stride: 0, run_len: depth, step },
        factors: right.values(),
        factor_stride: right.strides()[0],
        columns: right.shape()[1],
        sums: Sums::new(product, if accumulate { Finish::Add } else { Finish::Replace }),
    }
    .dispatch();
}

pub(super) fn large_matmul(left: Matrix, right: Matrix, product: &mut [f32], accumulate: bool) {
    let ([rows, depth], [_, columns]) = (left.shape(), right.shape());
    assert!(right.shape()[0] == depth && rows * columns <= product.len());
    // SAFETY: `Matrix::new` and the assertion keep every element inside its slice.
    unsafe {
        gemm::gemm(
            rows,
            columns,
            depth,
            product.as_mut_ptr(),
            1,
            columns as isize,
            accumulate,
            left.values().as_ptr(),
            left.strides()[1] as isize,
            left.strides()[0] as isize,
            right.values().as_ptr(),
            right.strides()[1] as isize,
            right.strides()[0] as isize,
            1.0,
            1.0,
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}
