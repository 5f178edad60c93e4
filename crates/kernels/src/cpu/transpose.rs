//! Transposing values, four by four.
#![allow(unsafe_code)]

/// The side of the squares that are transposed at once: a cache line, so each is fetched once.
#[cfg(feature = "conv")]
pub(crate) const SIDE: usize = 16;

/// The first [`SIDE`] columns of the rows that begin at `starts` in `values`.
#[cfg(feature = "conv")]
#[inline(always)]
pub(crate) fn columns<const ROWS: usize>(
    values: &[f32],
    starts: [usize; ROWS],
    columns: &mut [[f32; ROWS]; SIDE],
) {
    // The last four rows may overlap the four before them.
    for top in (0..ROWS).step_by(4).map(|top| top.min(ROWS - 4)) {
        let mut rows = [&[][..]; 4];
        for (row, start) in rows.iter_mut().zip(&starts[top..]) {
            *row = values[*start..][..SIDE].as_chunks::<4>().0;
        }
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

/// Writes the transpose of a matrix of `[rows, columns]`. Each side has its own stride between rows.
#[inline(always)]
pub(crate) fn matrix(
    source: &[f32],
    source_stride: usize,
    [rows, columns]: [usize; 2],
    target: &mut [f32],
    target_stride: usize,
) {
    if rows.min(columns) < 4 {
        // The inner loop takes the longer axis.
        let (mut sizes, mut from, mut to) =
            ([rows, columns], [source_stride, 1], [1, target_stride]);
        if rows > columns {
            [&mut sizes, &mut from, &mut to].into_iter().for_each(|pair| pair.reverse());
        }
        for outer in 0..sizes[0] {
            let (source, target) = (&source[outer * from[0]..], &mut target[outer * to[0]..]);
            (0..sizes[1]).for_each(|inner| target[inner * to[1]] = source[inner * from[1]]);
        }
        return;
    }
    // The last square along each axis may overlap the one before it.
    for top in (0..rows).step_by(4).map(|top| top.min(rows - 4)) {
        for left in (0..columns).step_by(4).map(|left| left.min(columns - 4)) {
            let (mut square, source) = ([[0.0; 4]; 4], &source[top * source_stride + left..]);
            for (row, part) in square.iter_mut().enumerate() {
                part.copy_from_slice(&source[row * source_stride..][..4]);
            }
            for (column, part) in (left..).zip(transposed(square)) {
                target[column * target_stride + top..][..4].copy_from_slice(&part);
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
