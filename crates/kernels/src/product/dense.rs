//! The kernel for a dense left side: a tile of the product stays in registers.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::PANEL;
use super::panels::{DEPTH_BLOCK, Panels};
use crate::cpu;

pub(super) const TILE_ROWS: usize = 6;

/// The rows of each tile. They are even, since a short tile would run slowly.
pub(super) fn tiles(rows: usize) -> Vec<Range<usize>> {
    let count = rows.div_ceil(TILE_ROWS);
    (0..count).map(|tile| tile * rows / count..(tile + 1) * rows / count).collect()
}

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
        let (width, depth) = (panels.len() * PANEL, right.depth);
        let step = depth.div_ceil(depth.div_ceil(DEPTH_BLOCK));
        let share = step.div_ceil(tiles.len());
        for part in cpu::ranges(depth, step) {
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
                        let ahead = right.panel(panel).get(next_start + index * share..);
                        for line in ahead.unwrap_or_default().iter().take(share) {
                            isa.f32().prefetch(line.as_ptr());
                        }
                    }
                    let values = &left.panel(first_tile + index)[part.clone()];
                    let tile = Tile { values, factors, width, accumulate: part.start > 0 };
                    let corner =
                        (rows.start - tiles[0].start) * width + (first - panels.start) * PANEL;
                    let sums = &mut sums[corner..];
                    match rows.len() {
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

struct Tile<'a, const PANELS: usize> {
    values: &'a [[f32; TILE_ROWS]],
    factors: [&'a [[f32; PANEL]]; PANELS],
    width: usize,
    accumulate: bool,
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
        for (row, totals) in totals.into_iter().enumerate() {
            let sums = &mut sums[row * self.width..][..VECTORS * lanes];
            for (sums, total) in sums.chunks_exact_mut(lanes).zip(totals) {
                ops.store(
                    if self.accumulate { ops.add(ops.load(sums), total) } else { total },
                    sums,
                );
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
