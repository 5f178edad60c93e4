//! A checked, single-threaded call to the `gemm` crate.
#![allow(unsafe_code)]

use crate::cpu::Matrix;

/// Writes `left * right` to the row-major `product`, or adds it when `accumulate` is set.
pub(super) fn matmul(left: Matrix, right: Matrix, product: &mut [f32], accumulate: bool) {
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
