//! Laying a matrix out in the order that the kernels read it.

use nextframe_kernels::cpu::{self, Matrix, Scratch};

use super::transpose::{self, SIDE};

/// The depth that is worked on at once, so that a panel's part stays in the first cache.
pub(super) const DEPTH_BLOCK: usize = 256;

/// A `[rows, depth]` matrix as `[panel, depth, WIDTH]`, with zeros past its last row.
pub(super) struct Panels<const WIDTH: usize> {
    values: Scratch,
    depth: usize,
    /// From one panel to the next, in steps of `WIDTH`.
    stride: usize,
}

impl<const WIDTH: usize> Panels<WIDTH> {
    /// The number of panels is a multiple of `group`.
    pub fn new(matrix: Matrix, group: usize) -> Self {
        let [rows, depth] = matrix.shape();
        // Panels a power of two apart would compete for the same sets of the cache.
        let stride = if depth.is_multiple_of(DEPTH_BLOCK) { depth + 24 } else { depth };
        let mut values =
            Scratch::new(rows.div_ceil(WIDTH).next_multiple_of(group) * stride * WIDTH);
        // Where rows lie side by side, a task takes enough of them to read whole runs of memory.
        let side_by_side = matrix.strides()[0] == 1;
        let least = if side_by_side { 128 / WIDTH } else { 1 };
        let per_task = cpu::TASK_LEN.div_ceil(stride * WIDTH).max(least);
        let tasks = values.as_chunks_mut::<WIDTH>().0.chunks_mut(per_task * stride);
        cpu::map(tasks.enumerate(), |(task, panels)| {
            cpu::vectorized(
                #[inline(always)]
                || {
                    let step = if side_by_side { 8 } else { depth };
                    for part in cpu::ranges(depth, step) {
                        for (index, panel) in panels.chunks_mut(stride).enumerate() {
                            let corner = [(task * per_task + index) * WIDTH, part.start];
                            fill(matrix, corner, &mut panel[part.clone()]);
                        }
                    }
                },
            );
        });
        Self { values, depth, stride }
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    #[inline(always)]
    pub fn panel(&self, index: usize) -> &[[f32; WIDTH]] {
        &self.values.as_chunks().0[index * self.stride..][..self.depth]
    }
}

/// Fills part of a panel with the elements from `corner` on.
#[inline(always)]
fn fill<const WIDTH: usize>(matrix: Matrix, [top, left]: [usize; 2], part: &mut [[f32; WIDTH]]) {
    let (values, [row_stride, step]) = (matrix.values(), matrix.strides());
    let (start, rows) = (top * row_stride + left * step, matrix.shape()[0].saturating_sub(top));
    if rows < WIDTH {
        for (k, line) in part.iter_mut().enumerate() {
            *line = [0.0; WIDTH];
            for (row, value) in line[..rows].iter_mut().enumerate() {
                *value = values[start + row * row_stride + k * step];
            }
        }
    } else if row_stride == 1 {
        for (k, line) in part.iter_mut().enumerate() {
            line.copy_from_slice(&values[start + k * step..][..WIDTH]);
        }
    } else {
        let (squares, rest) = part.as_chunks_mut::<SIDE>();
        for (index, square) in squares.iter_mut().enumerate() {
            transpose::columns(&values[start + SIDE * index..], row_stride, square);
        }
        for (k, line) in (SIDE * squares.len()..).zip(rest) {
            *line = std::array::from_fn(|row| values[start + row * row_stride + k]);
        }
    }
}
