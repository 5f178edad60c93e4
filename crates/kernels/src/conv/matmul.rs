//! A checked, single-threaded call to the `gemm` crate.
#![allow(unsafe_code)]

/// A strided view of a matrix.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    values: &'a [f32],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    pub fn new(values: &'a [f32], rows: usize, columns: usize, row_stride: usize) -> Self {
        assert!(rows > 0 && (rows - 1) * row_stride + columns <= values.len());
        Self { values, shape: [rows, columns], strides: [row_stride, 1] }
    }

    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }
}

/// Writes `left * right` to the row-major `product`, or adds it when `accumulate` is set.
pub(super) fn matmul(left: Matrix, right: Matrix, product: &mut [f32], accumulate: bool) {
    let ([rows, depth], [_, columns]) = (left.shape, right.shape);
    assert!(right.shape[0] == depth && rows * columns <= product.len());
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
            left.values.as_ptr(),
            left.strides[1] as isize,
            left.strides[0] as isize,
            right.values.as_ptr(),
            right.strides[1] as isize,
            right.strides[0] as isize,
            1.0,
            1.0,
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}
