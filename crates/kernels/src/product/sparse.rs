//! The kernel that reads only the weights of inputs that are not zero, a row at a time.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::panels::Panels;
use super::{GROUP, PANEL};
use crate::cpu::{self, Matrix};

/// This kernel wins where at most one value in this many is not zero.
const SPARSITY: usize = 6;

/// The depth that is worked on at once. Many rows keep its weights in the second cache. One or two
/// wait on main memory, and keep them in the first.
const DEPTH_BLOCK: usize = 1024;
const STREAMING_BLOCK: usize = 32;
/// How far ahead of the weights in use the next are fetched.
const AHEAD: usize = 24;

/// The places and values in a row that are not zero.
pub(super) type Row = Vec<(u32, f32)>;

/// A single row has no tile to share its weights with, so it is faster here too.
pub(super) fn is_faster(left: Matrix) -> bool {
    // A sample is enough, as both kernels are right on any input. An odd step crosses every column.
    let sample = left.values().iter().step_by((left.values().len() / 1000) | 1);
    left.shape()[0] == 1
        || sample.clone().filter(|value| **value != 0.0).count() * SPARSITY <= sample.len()
}

pub(super) fn rows(left: Matrix) -> Vec<Row> {
    let ([rows, depth], [row_stride, step], values) = (left.shape(), left.strides(), left.values());
    let scan = |band: Range<usize>| {
        if step == 1 {
            let row =
                |index: usize| (0..).zip(values[index * row_stride..][..depth].iter().copied());
            return band
                .map(|index| row(index).filter(|(_, value)| *value != 0.0).collect())
                .collect();
        }
        let mut rows = vec![Row::new(); band.len()];
        for k in 0..depth {
            let values = values[k * step..][band.clone()].iter().copied();
            for (row, value) in rows.iter_mut().zip(values).filter(|(_, value)| *value != 0.0) {
                row.push((k as u32, value));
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
        let is_streaming = left.len() <= 2;
        let step = if is_streaming { STREAMING_BLOCK } else { DEPTH_BLOCK };
        sums.fill(0.0);
        for first in panels.clone().step_by(GROUP) {
            let group: [_; GROUP] = std::array::from_fn(|index| right.panel(first + index));
            let mut unread: Vec<_> = left.iter().map(Vec::as_slice).collect();
            for part in cpu::ranges(right.depth, step) {
                for (unread, sums) in unread.iter_mut().zip(sums.chunks_mut(width)) {
                    let mut totals = [[ops.zero(); VECTORS]; GROUP];
                    while let [(k, value), rest @ ..] = unread
                        && (*k as usize) < part.end
                    {
                        let (k, value) = (*k as usize, ops.splat(*value));
                        for (panel, totals) in group.iter().zip(&mut totals) {
                            if is_streaming {
                                ops.prefetch(panel.as_ptr().wrapping_add(k + AHEAD).cast());
                            }
                            for (vector, total) in totals.iter_mut().enumerate() {
                                *total = ops.mul_add(
                                    value,
                                    ops.load(&panel[k][vector * lanes..]),
                                    *total,
                                );
                            }
                        }
                        *unread = rest;
                    }
                    let sums = &mut sums[(first - panels.start) * PANEL..][..GROUP * PANEL];
                    for (sums, total) in sums.chunks_exact_mut(lanes).zip(totals.as_flattened()) {
                        ops.store(ops.add(ops.load(sums), *total), sums);
                    }
                }
            }
        }
    }
}
