//! How a product is built from smaller ones.

use std::ops::Range;

use super::dense::TILE_ROWS;

/// With fewer rows, columns or depth than these, Strassen's sums cost more than they save.
const LEAST_SIZES: [usize; 3] = [32, 256, 256];

/// The arithmetic of a dense product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scheme {
    Plain,
    /// Both sides are halved both ways, and seven products of their sums do the work of eight.
    /// Nearby rows then share their rounding errors, and any NaN.
    Strassen,
}

/// Which factor a matrix is.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Left,
    Right,
}

/// A quarter of the whole that one of the smaller products is added to.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub row_half: usize,
    pub column_half: usize,
    pub sign: f32,
    /// Whether no earlier product has written to that quarter.
    pub is_first: bool,
}

const fn first(row_half: usize, column_half: usize) -> Share {
    Share { row_half, column_half, sign: 1.0, is_first: true }
}

const fn then(row_half: usize, column_half: usize, sign: f32) -> Share {
    Share { row_half, column_half, sign, is_first: false }
}

const PLAIN: [&[Share]; 1] = [&[first(0, 0)]];
const STRASSEN: [&[Share]; 7] = [
    &[first(0, 0), first(1, 1)],
    &[first(1, 0), then(1, 1, -1.0)],
    &[first(0, 1), then(1, 1, 1.0)],
    &[then(0, 0, 1.0), then(1, 0, 1.0)],
    &[then(0, 0, -1.0), then(0, 1, 1.0)],
    &[then(1, 1, 1.0)],
    &[then(0, 0, 1.0)],
];

impl Scheme {
    /// The faster one for these rows, columns and depth.
    pub fn fastest(sizes: [usize; 3]) -> Self {
        let is_large = sizes.iter().zip(LEAST_SIZES).all(|(size, least)| *size >= least);
        if is_large && sizes[2].is_multiple_of(2) { Self::Strassen } else { Self::Plain }
    }

    /// The parts that each axis is cut into.
    #[inline(always)]
    pub fn split(self) -> usize {
        if self == Self::Plain { 1 } else { 2 }
    }

    /// Where each of the smaller products goes.
    #[inline(always)]
    pub fn products(self) -> &'static [&'static [Share]] {
        if self == Self::Plain { &PLAIN } else { &STRASSEN }
    }

    /// The rows of each of the kernel's tiles. They are even, since a short one would run slowly.
    pub fn tiles(self, rows: usize) -> Vec<Range<usize>> {
        let groups = rows.div_ceil(self.split());
        let count = groups.div_ceil(TILE_ROWS);
        let start = |tile: usize| rows.min(tile * groups / count * self.split());
        (0..count).map(|tile| start(tile)..start(tile + 1)).collect()
    }
}

impl Side {
    /// This side's factor in each of Strassen's products, from its quarters in row-major order.
    #[inline(always)]
    pub fn factors(self) -> [[(usize, f32); 2]; 7] {
        let (sum, difference) = (|a, b| [(a, 1.0), (b, 1.0)], |a, b| [(a, 1.0), (b, -1.0)]);
        let alone = |a| [(a, 1.0), (a, 0.0)];
        match self {
            Self::Left => [
                sum(0, 3),
                sum(2, 3),
                alone(0),
                alone(3),
                sum(0, 1),
                difference(2, 0),
                difference(1, 3),
            ],
            Self::Right => [
                sum(0, 3),
                alone(0),
                difference(2, 3),
                difference(1, 0),
                alone(3),
                sum(0, 2),
                sum(1, 3),
            ],
        }
    }
}
