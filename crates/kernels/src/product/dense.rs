//! The kernel for a dense left side: a tile of the product stays in registers.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::PANEL;
use super::panels::{DEPTH_BLOCK, Panels};
use super::scheme::Share;

pub(super) const TILE_ROWS: usize = 6;

/// Overwrites `sums` with the rows of some tiles, in the columns of `panels`.
pub(super) struct DenseBlock<'a> {
    pub left: &'a Panels<TILE_ROWS>,
    /// The first tile's panel of the left side, and each tile's rows.
    pub first_tile: usize,
    pub tiles: &'a [Range<usize>],
    pub right: &'a Panels<PANEL>,
    pub panels: Range<usize>,
    pub sums: &'a mut [f32],
}

impl SimdOp for DenseBlock<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        // The widest tile that fits the registers: AVX2 has 16, the others 32.
        match isa.f32().len() {
            16 => self.run::<I, 4, 4>(isa),
            8 => self.run::<I, 2, 1>(isa),
            _ => self.run::<I, 4, 1>(isa),
        }
    }
}

impl DenseBlock<'_> {
    /// A tile is `VECTORS` vectors wide, which is `PANELS` panels.
    #[inline(always)]
    fn run<I: Isa, const VECTORS: usize, const PANELS: usize>(self, isa: I) {
        let Self { left, first_tile, tiles, right, panels, sums } = self;
        let (scheme, depth) = (right.scheme, right.depth);
        let (span, step) = (PANEL * scheme.split(), depth.div_ceil(depth.div_ceil(DEPTH_BLOCK)));
        let (width, fetched) = (panels.len() * span, step.div_ceil(tiles.len()));
        for (product, shares) in scheme.products().iter().enumerate() {
            for start in (0..depth).step_by(step) {
                let part = product * depth + start..product * depth + depth.min(start + step);
                for first in panels.clone().step_by(PANELS) {
                    let (next, next_start) = match first + PANELS {
                        next if next < panels.end => (next, part.start),
                        _ => (panels.start, part.end),
                    };
                    let mut factors = [&[][..]; PANELS];
                    for (index, factors) in factors.iter_mut().enumerate() {
                        *factors = &right.panel(first + index)[part.clone()];
                    }
                    for (index, rows) in tiles.iter().enumerate() {
                        // Each tile fetches a share of the next panels, which hides the trip to memory.
                        for panel in next..next + PANELS {
                            let ahead = right.panel(panel).get(next_start + index * fetched..);
                            for line in ahead.unwrap_or_default().iter().take(fetched) {
                                isa.f32().prefetch(line.as_ptr());
                            }
                        }
                        let tile = Tile {
                            values: &left.panel(first_tile + index)[part.clone()],
                            factors,
                            shares,
                            span,
                            width,
                            column: (first - panels.start) * span,
                            is_begun: start > 0,
                        };
                        let sums = &mut sums[(rows.start - tiles[0].start) * width..];
                        let sums = &mut sums[..rows.len() * width];
                        match (rows.len() + scheme.split() - 1) >> (scheme.split() - 1) {
                            1 => tile.sum::<I, 1, VECTORS>(isa, sums),
                            2 => tile.sum::<I, 2, VECTORS>(isa, sums),
                            3 => tile.sum::<I, 3, VECTORS>(isa, sums),
                            4 => tile.sum::<I, 4, VECTORS>(isa, sums),
                            5 => tile.sum::<I, 5, VECTORS>(isa, sums),
                            _ => tile.sum::<I, TILE_ROWS, VECTORS>(isa, sums),
                        }
                    }
                }
            }
        }
    }
}

struct Tile<'a, const PANELS: usize> {
    values: &'a [[f32; TILE_ROWS]],
    factors: [&'a [[f32; PANEL]]; PANELS],
    shares: &'a [Share],
    /// The columns of the product that a panel serves.
    span: usize,
    width: usize,
    column: usize,
    /// Whether an earlier part of the depth has been summed.
    is_begun: bool,
}

impl<const PANELS: usize> Tile<'_, PANELS> {
    #[inline(always)]
    fn sum<I: Isa, const ROWS: usize, const VECTORS: usize>(self, isa: I, sums: &mut [f32]) {
        let ops = isa.f32();
        let (lanes, mut totals) = (ops.len(), [[ops.zero(); VECTORS]; ROWS]);
        // Four steps at a time share one bounds check.
        let (fours, rest) = self.values.as_chunks::<4>();
        for (index, four) in fours.iter().enumerate() {
            let factors = self.factors.map(|factors| &factors.as_chunks::<4>().0[index]);
            for (k, values) in four.iter().enumerate() {
                add_step(isa, values, factors.map(|factors| &factors[k]), &mut totals);
            }
        }
        for (k, values) in (4 * fours.len()..).zip(rest) {
            add_step(isa, values, self.factors.map(|factors| &factors[k]), &mut totals);
        }
        for share in self.shares {
            let corner =
                share.row_half * ROWS * self.width + self.column + share.column_half * PANEL;
            let (sign, is_first) = (ops.splat(share.sign), share.is_first && !self.is_begun);
            for (row, totals) in totals.iter().enumerate() {
                // The second half of an odd number of rows is one short.
                let Some(sums) =
                    sums.get_mut(corner + row * self.width..).filter(|sums| !sums.is_empty())
                else {
                    continue;
                };
                for (vector, total) in totals.iter().enumerate() {
                    let column = vector * lanes;
                    let sums = &mut sums[column / PANEL * self.span + column % PANEL..][..lanes];
                    let sum =
                        if is_first { *total } else { ops.mul_add(sign, *total, ops.load(sums)) };
                    ops.store(sum, sums);
                }
            }
        }
    }
}

#[inline(always)]
fn add_step<I: Isa, const ROWS: usize, const VECTORS: usize, const PANELS: usize>(
    isa: I,
    values: &[f32; TILE_ROWS],
    factors: [&[f32; PANEL]; PANELS],
    totals: &mut [[I::F32; VECTORS]; ROWS],
) {
    let ops = isa.f32();
    let mut line = [ops.zero(); VECTORS];
    for (vector, factor) in line.iter_mut().enumerate() {
        let column = vector * ops.len();
        *factor = ops.load(&factors[column / PANEL][column % PANEL..]);
    }
    for (value, totals) in values.iter().zip(totals) {
        let value = ops.splat(*value);
        for (total, factor) in totals.iter_mut().zip(line) {
            *total = ops.mul_add(value, factor, *total);
        }
    }
}
