//! Transposing a block of values, four by four.
#![allow(unsafe_code)]

/// The side of the squares that are transposed at once: a cache line, so each is fetched once.
pub(super) const SIDE: usize = 16;

/// The columns of the `ROWS` by [`SIDE`] block at the start of `values`, whose rows are `stride` apart.
#[inline(always)]
pub(super) fn columns<const ROWS: usize>(
    values: &[f32],
    stride: usize,
    columns: &mut [[f32; ROWS]; SIDE],
) {
    // The last four rows may overlap the four before them.
    for top in (0..ROWS).step_by(4).map(|top| top.min(ROWS - 4)) {
        let rows: [_; 4] =
            std::array::from_fn(|row| values[(top + row) * stride..][..SIDE].as_chunks::<4>().0);
        for (quarter, columns) in columns.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            let square = transposed([
                rows[0][quarter],
                rows[1][quarter],
                rows[2][quarter],
                rows[3][quarter],
            ]);
            for (column, part) in columns.iter_mut().zip(square) {
                column[top..top + 4].copy_from_slice(&part);
            }
        }
    }
}

/// The compiler does not find these shuffles by itself, and rten-simd has none for floats.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn transposed(square: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
    use std::arch::x86_64::{__m128, _MM_TRANSPOSE4_PS};
    // SAFETY: a vector is any four floats, and every x86-64 CPU has SSE.
    unsafe {
        let [mut a, mut b, mut c, mut d] =
            std::mem::transmute::<[[f32; 4]; 4], [__m128; 4]>(square);
        _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
        std::mem::transmute::<[__m128; 4], [[f32; 4]; 4]>([a, b, c, d])
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn transposed(square: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
    std::array::from_fn(|column| square.map(|row| row[column]))
}
