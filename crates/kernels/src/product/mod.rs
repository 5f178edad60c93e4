//! Matrix products whose right side can be packed once and used many times.
//!
//! A product is `left · rightᵀ`: both sides are `[rows, depth]`, as a layer's inputs and weights are.
//! It is computed in blocks, by a dense kernel, or by one that skips the left side's zeros.

mod dense;
pub(crate) mod linear;
mod output;
mod panels;
mod sparse;

use std::ops::Range;

use rten_simd::SimdOp;

use crate::cpu::{self, Matrix};
use dense::DenseBlock;
use output::Output;
use panels::Panels;
use sparse::SparseBlock;

/// The product's columns in one panel of the right side: a cache line.
const PANEL: usize = 16;
/// The panels that the widest kernel reads at once.
const GROUP: usize = 4;
/// The most tiles in a dense block, and rows in a sparse one, which uses each weight for few of them.
const DENSE_TILES: usize = 16;
const SPARSE_ROWS: usize = 480;

/// The right side of many products, such as a dense layer's `[outputs, inputs]` weights.
pub struct Packed {
    panels: Panels<PANEL>,
    /// The product's columns, and its depth.
    shape: [usize; 2],
}

impl Packed {
    /// [`multiply_parts`](Self::multiply_parts) takes columns in multiples of this.
    pub const COLUMN_GROUP: usize = GROUP * PANEL;

    /// Copies `right`.
    pub fn new(right: Matrix) -> Self {
        Self::of_columns(right, 0..right.shape()[0].next_multiple_of(Self::COLUMN_GROUP))
    }

    /// The product's `columns` are rows of `right`, in whole groups that may run past its last.
    fn of_columns(right: Matrix, columns: Range<usize>) -> Self {
        let end = right.shape()[0];
        let rows = columns.step_by(PANEL).map(|start| end.min(start)..end.min(start + PANEL));
        Self { panels: Panels::new(right, &rows.collect::<Vec<_>>()), shape: right.shape() }
    }

    /// The row-major product with `rows`, which lie end to end. It panics on a partial row.
    pub fn multiply(&self, rows: &[f32]) -> Vec<f32> {
        assert!(rows.len().is_multiple_of(self.shape[1]));
        product(Matrix::of_rows(rows, self.shape[1]), Right::Packed(self), None)
    }

    /// Two rows' products in some `columns`, which are whole groups. Each row is zero outside its range.
    pub fn multiply_parts(
        &self,
        rows: [(&[f32], Range<usize>); 2],
        columns: &[Range<usize>],
    ) -> [Vec<f32>; 2] {
        let left = &rows.map(|(values, part)| part.map(|k| (k as u32, values[k])).collect());
        let firsts = columns.iter().flat_map(|part| part.clone().step_by(Self::COLUMN_GROUP));
        let groups = cpu::map(firsts, |first| {
            let (mut sums, panels) =
                ([[0.0; Self::COLUMN_GROUP]; 2], first / PANEL..first / PANEL + GROUP);
            SparseBlock { left, right: &self.panels, panels, sums: sums.as_flattened_mut() }
                .dispatch();
            sums
        });
        [0, 1].map(|row| groups.iter().flat_map(|sums| sums[row]).collect())
    }
}

/// A product's right side.
#[derive(Clone, Copy)]
enum Right<'a> {
    Packed(&'a Packed),
    /// For one product. Each task packs its own columns, which then stay in its cache.
    Once(Matrix<'a>),
}

impl Right<'_> {
    fn shape(self) -> [usize; 2] {
        match self {
            Self::Packed(packed) => packed.shape,
            Self::Once(matrix) => matrix.shape(),
        }
    }

    /// `sum` overwrites a numbered block, given the right side and the panels of its columns.
    fn run(
        self,
        blocks: &[Range<usize>],
        (bias, transpose): (Option<&[f32]>, bool),
        sum: impl Fn(usize, &Panels<PANEL>, Range<usize>, &mut [f32]) + Sync,
    ) -> Vec<f32> {
        let [columns, depth] = self.shape();
        Output { blocks, columns, depth, bias, transpose }.fill(
            |columns| match self {
                Self::Packed(packed) => Part::Shared(packed, columns),
                Self::Once(matrix) => {
                    Part::Own(Packed::of_columns(matrix, columns.clone()), columns.len())
                }
            },
            |part, block, sums| match part {
                Part::Shared(all, at) => {
                    sum(block, &all.panels, at.start / PANEL..at.end / PANEL, sums)
                }
                Part::Own(own, columns) => sum(block, &own.panels, 0..columns / PANEL, sums),
            },
        )
    }
}

/// A task's columns of the right side.
enum Part<'a> {
    Shared(&'a Packed, Range<usize>),
    Own(Packed, usize),
}

/// The row-major product, with any `bias` added to each row.
fn product(left: Matrix, right: Right, bias: Option<&[f32]>) -> Vec<f32> {
    assert_eq!(left.shape()[1], right.shape()[1]);
    if sparse::is_faster(left) {
        return sparse_product(left, right, (bias, false));
    }
    let tiles = dense::tiles(left.shape()[0]);
    let left = &Panels::new(left, &tiles);
    // Where the columns are too few to go round the threads, the rows are split more finely.
    let wanted = cpu::threads() / right.shape()[0].div_ceil(Packed::COLUMN_GROUP);
    let step = tiles.len().div_ceil(tiles.len().div_ceil(DENSE_TILES).max(wanted));
    let blocks: Vec<_> = tiles.chunks(step).collect();
    let rows: Vec<_> =
        blocks.iter().map(|tiles| tiles[0].start..tiles[tiles.len() - 1].end).collect();
    right.run(&rows, (bias, false), |block, right, panels, sums| {
        DenseBlock { left, first_tile: block * step, tiles: blocks[block], right, panels, sums }
            .dispatch();
    })
}

fn sparse_product(left: Matrix, right: Right, finish: (Option<&[f32]>, bool)) -> Vec<f32> {
    let left = sparse::rows(left);
    let step = left.len().div_ceil(left.len().div_ceil(SPARSE_ROWS));
    let blocks: Vec<_> = cpu::ranges(left.len(), step).collect();
    right.run(&blocks, finish, |block, right, panels, sums| {
        SparseBlock { left: &left[blocks[block].clone()], right, panels, sums }.dispatch();
    })
}

/// A dense layer's `gradientᵀ · inputs`, as `[outputs, inputs]`. Both have a row for each sample.
pub fn weight_gradient(inputs: Matrix, gradient: Matrix) -> Vec<f32> {
    let (inputs, gradient) = (inputs.transposed(), gradient.transposed());
    if sparse::is_faster(inputs) {
        sparse_product(inputs, Right::Once(gradient), (None, true))
    } else {
        product(gradient, Right::Once(inputs), None)
    }
}

#[cfg(test)]
mod tests {
    use nextframe_testing::{assert_close, random, seeded, values};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(seeded(60))]

        #[test]
        fn products_match_loops(
            rows in prop_oneof![1usize..8, 90usize..210],
            depth in prop_oneof![1usize..9, 250usize..1100],
            columns in prop_oneof![1usize..70, 250usize..330],
            threshold in prop_oneof![Just(0.0), Just(0.95)],
        ) {
            let draw = |len: usize, seed| random(len, seed).to_vec1::<f32>().unwrap();
            let mut inputs = draw(rows * depth, 1);
            inputs.iter_mut().filter(|value| value.abs() < threshold).for_each(|value| *value = 0.0);
            let (weights, bias, slopes) = (draw(columns * depth, 2), draw(columns, 3), draw(rows * columns, 4));
            let (mut outputs, mut to_inputs, mut to_weights) =
                (values(&random(columns, 3)).repeat(rows), vec![0.0; inputs.len()], vec![0.0; weights.len()]);
            for (row, column, k) in (0..rows).flat_map(|r| (0..columns).flat_map(move |c| (0..depth).map(move |k| (r, c, k)))) {
                let [input, weight, slope] =
                    [inputs[row * depth + k], weights[column * depth + k], slopes[row * columns + column]].map(f64::from);
                outputs[row * columns + column] += input * weight;
                to_inputs[row * depth + k] += slope * weight;
                to_weights[column * depth + k] += slope * input;
            }
            let [inputs, weights, slopes] =
                [(&inputs, depth), (&weights, depth), (&slopes, columns)].map(|(values, width)| Matrix::of_rows(values, width));
            let (packed, once) = (Packed::new(weights), Right::Once(weights));
            for (name, got, expected) in [
                ("outputs", product(inputs, Right::Packed(&packed), Some(&bias)), &outputs),
                ("outputs once", product(inputs, once, Some(&bias)), &outputs),
                ("to inputs", Packed::new(weights.transposed()).multiply(slopes.values()), &to_inputs),
                ("to inputs once", product(slopes, Right::Once(weights.transposed()), None), &to_inputs),
                ("to weights", weight_gradient(inputs, slopes), &to_weights),
            ] {
                assert_close(name, &got.into_iter().map(f64::from).collect::<Vec<_>>(), expected, 2e-6);
            }
        }
    }
}
