//! Laying a matrix out in the order that the kernels read it.

use std::ops::Range;

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use crate::cpu::transpose::{self, SIDE};
use crate::cpu::{self, Matrix, Scratch};

/// The depth that is worked on at once, so that a panel's part stays in the first cache.
pub(super) const DEPTH_BLOCK: usize = 256;
/// How many floats ahead of those being transposed the next are fetched.
const AHEAD: usize = 4 * SIDE;

/// A `[rows, depth]` matrix as `[panel, depth, WIDTH]`. Places past a panel's last row hold any of
/// the matrix's values.
pub(super) struct Panels<const WIDTH: usize> {
    values: Scratch,
    pub depth: usize,
    /// From one panel to the next, in steps of `WIDTH`.
    stride: usize,
}

impl<const WIDTH: usize> Panels<WIDTH> {
    /// `panels` has each one's rows of the matrix, which may be none.
    pub fn new(matrix: Matrix, panels: &[Range<usize>]) -> Self {
        let depth = matrix.shape()[1];
        // Panels a power of two apart would compete for the same sets of the cache.
        let stride = if depth.is_multiple_of(DEPTH_BLOCK) { depth + 24 } else { depth };
        let mut values = Scratch::new(panels.len() * stride * WIDTH);
        // Where rows lie side by side, a task takes enough of them to read whole runs of memory.
        let least = if matrix.strides()[0] == 1 { 256 / WIDTH } else { 1 };
        let per_task = cpu::TASK_LEN.div_ceil(stride * WIDTH).max(least);
        let tasks = values.as_chunks_mut::<WIDTH>().0.chunks_mut(per_task * stride);
        cpu::map(tasks.zip(panels.chunks(per_task)), |(lines, panels)| {
            Packing { matrix, panels, lines }.dispatch();
        });
        Self { values, depth, stride }
    }

    #[inline(always)]
    pub fn panel(&self, index: usize) -> &[[f32; WIDTH]] {
        &self.values.as_chunks().0[index * self.stride..][..self.depth]
    }
}

/// Fills `lines` with some panels.
struct Packing<'a, const WIDTH: usize> {
    matrix: Matrix<'a>,
    panels: &'a [Range<usize>],
    lines: &'a mut [[f32; WIDTH]],
}

impl<const WIDTH: usize> SimdOp for Packing<'_, WIDTH> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { matrix, panels, lines } = self;
        let (depth, stride) = (matrix.shape()[1], lines.len() / panels.len());
        // The matrix is read in the order of its memory.
        for run in cpu::ranges(depth, if matrix.strides()[0] == 1 { 8 } else { depth }) {
            for (panel, rows) in lines.chunks_mut(stride).zip(panels) {
                fill(isa, matrix, rows.clone(), run.start, &mut panel[run.clone()]);
            }
        }
    }
}

/// Fills `part` with the columns of `rows`, from `left` on.
#[inline(always)]
fn fill<I: Isa, const WIDTH: usize>(
    isa: I,
    matrix: Matrix,
    rows: Range<usize>,
    left: usize,
    part: &mut [[f32; WIDTH]],
) {
    if rows.is_empty() {
        return part.fill([0.0; WIDTH]);
    }
    let [row_stride, step] = matrix.strides();
    let (values, mut done) = (&matrix.values()[rows.start * row_stride + left * step..], 0);
    if row_stride == 1 && rows.start + WIDTH <= matrix.shape()[0] {
        let part_len = part.len();
        for (k, line) in part.iter_mut().enumerate() {
            isa.f32().prefetch(values.as_ptr().wrapping_add((k + part_len) * step));
            line.copy_from_slice(&values[k * step..][..WIDTH]);
        }
        return;
    }
    let starts: [_; WIDTH] = std::array::from_fn(|row| row.min(rows.len() - 1) * row_stride);
    if step == 1 {
        for square in part.as_chunks_mut::<SIDE>().0 {
            for start in starts {
                isa.f32().prefetch(values.as_ptr().wrapping_add(start + done + AHEAD));
            }
            transpose::columns(&values[done..], starts, square);
            done += SIDE;
        }
    }
    for (k, line) in part.iter_mut().enumerate().skip(done) {
        for (value, start) in line.iter_mut().zip(starts) {
            *value = values[start + k * step];
        }
    }
}
