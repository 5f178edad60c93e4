//! The kernel that reads only the weights of inputs that are not zero, a row at a time.

use std::ops::Range;

use nextframe_kernels::cpu::{self, Matrix};
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::panels::Panels;
use super::{GROUP, PANEL};

/// This kernel wins where at most one value in this many is not zero.
const SPARSITY: usize = 6;

/// The places and values in a row that are not zero.
pub(super) type Row = Vec<(u32, f32)>;

/// A single row has no tile to share its weights with, so it is faster here too.
pub(super) fn is_faster(left: Matrix) -> bool {
    let [rows, depth] = left.shape();
    let (mut count, most) = (0, rows * depth / SPARSITY);
    // A sample is enough, as both kernels are right on any input.
    rows == 1
        || left.values().iter().step_by(13).all(|&value| {
            count += 13 * usize::from(value != 0.0);
            count <= most
        })
}

pub(super) fn rows(left: Matrix) -> Vec<Row> {
    let ([rows, depth], [row_stride, step], values) = (left.shape(), left.strides(), left.values());
    let scan = |band: Range<usize>| {
        let mut rows = vec![Row::new(); band.len()];
        if step == 1 {
            for (index, row) in band.zip(&mut rows) {
                let values = values[index * row_stride..][..depth].iter().copied();
                row.extend((0..).zip(values).filter(|(_, value)| *value != 0.0));
            }
        } else {
            for k in 0..depth {
                let values = values[k * step..][band.clone()].iter().copied();
                for (row, value) in rows.iter_mut().zip(values).filter(|(_, value)| *value != 0.0) {
                    row.push((k as u32, value));
                }
            }
        }
        rows
    };
    let bands = cpu::ranges(rows, cpu::TASK_LEN.div_ceil(depth).next_multiple_of(16));
    cpu::map(bands, scan).into_iter().flatten().collect()
}

/// Overwrites `sums` with the product's rows for `left`, in the columns of `panels`.
pub(super) struct SparseBlock<'a> {
    pub left: &'a [Row],
    pub right: &'a Panels<PANEL>,
    pub panels: Range<usize>,
    pub sums: &'a mut [f32],
}

impl SimdOp for SparseBlock<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        match isa.f32().len() {
            16 => self.run::<I, 1>(isa),
            8 => self.run::<I, 2>(isa),
            _ => self.run::<I, 4>(isa),
        }
    }
}

impl SparseBlock<'_> {
    /// A panel is `VECTORS` vectors wide.
    #[inline(always)]
    fn run<I: Isa, const VECTORS: usize>(self, isa: I) {
        let (Self { left, right, panels, sums }, ops) = (self, isa.f32());
        let (lanes, width) = (ops.len(), panels.len() * PANEL);
        for first in panels.clone().step_by(GROUP) {
            let group: [_; GROUP] = std::array::from_fn(|index| right.panel(first + index));
            for (row, sums) in left.iter().zip(sums.chunks_mut(width)) {
                let mut totals = [[ops.zero(); VECTORS]; GROUP];
                for &(k, value) in row {
                    let value = ops.splat(value);
                    for (panel, totals) in group.iter().zip(&mut totals) {
                        for (vector, total) in totals.iter_mut().enumerate() {
                            let factor = ops.load(&panel[k as usize][vector * lanes..]);
                            *total = ops.mul_add(value, factor, *total);
                        }
                    }
                }
                let sums = &mut sums[(first - panels.start) * PANEL..][..GROUP * PANEL];
                for (sums, total) in sums.chunks_exact_mut(lanes).zip(totals.as_flattened()) {
                    ops.store(*total, sums);
                }
            }
        }
    }
}
