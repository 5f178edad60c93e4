//! Matrix products whose right side is packed once and used many times.
//!
//! A product is `left · rightᵀ`: both sides are `[rows, depth]`, as a layer's inputs and weights are.
//! It is computed in blocks, by a dense kernel, or by one that skips the left side's zeros.
#![allow(unsafe_code)]

mod dense;
mod panels;
mod sparse;
mod transpose;

use std::mem::MaybeUninit;
use std::ops::Range;

use nextframe_kernels::cpu::{self, Matrix, Scratch};
use rten_simd::SimdOp;

use dense::{DenseBlock, TILE_ROWS};
use panels::Panels;
use sparse::SparseBlock;
use transpose::SIDE;

/// The product's columns in one panel of the right side: a cache line.
const PANEL: usize = 16;
/// The panels that the widest kernel reads at once.
const GROUP: usize = 4;
pub(crate) const COLUMN_GROUP: usize = GROUP * PANEL;
/// The most rows and columns in a task's block of the product. The sparse kernel uses each weight
/// for few of its rows, so it takes more of them.
const DENSE_BLOCK: [usize; 2] = [16 * TILE_ROWS, 4 * COLUMN_GROUP];
const SPARSE_BLOCK: [usize; 2] = [80 * TILE_ROWS, COLUMN_GROUP];
/// With fewer multiply-adds than this, waking another thread costs more than it saves.
const TASK_WORK: usize = 1 << 17;

/// The right side of products.
pub(crate) struct Packed {
    panels: Panels<PANEL>,
    columns: usize,
}

impl Packed {
    pub fn new(right: Matrix) -> Self {
        let (panels, columns) = (Panels::new(right, GROUP), right.shape()[0]);
        Self { panels, columns }
    }

    /// The row-major product, with any `bias` added to each row.
    pub fn multiply(&self, left: Matrix, bias: Option<&[f32]>) -> Vec<f32> {
        self.product(left, sparse::is_faster(left), bias, false)
    }

    /// Two rows' products in some `columns`, which are whole groups. Each row is zero outside its range.
    pub fn multiply_parts(
        &self,
        rows: [(&[f32], Range<usize>); 2],
        columns: &[Range<usize>],
    ) -> [Vec<f32>; 2] {
        let left = &rows.map(|(values, part)| part.map(|k| (k as u32, values[k])).collect());
        let groups =
            cpu::map(columns.iter().flat_map(|part| part.clone().step_by(COLUMN_GROUP)), |first| {
                let (mut sums, panels) =
                    ([[0.0; COLUMN_GROUP]; 2], first / PANEL..first / PANEL + GROUP);
                SparseBlock { left, right: &self.panels, panels, sums: sums.as_flattened_mut() }
                    .dispatch();
                sums
            });
        [0, 1].map(|row| groups.iter().flat_map(|sums| sums[row]).collect())
    }

    fn product(
        &self,
        left: Matrix,
        sparse: bool,
        bias: Option<&[f32]>,
        transpose: bool,
    ) -> Vec<f32> {
        let ([rows, depth], right) = (left.shape(), &self.panels);
        assert_eq!(depth, right.depth());
        let shape = [rows, self.columns];
        let block = block_shape(shape, depth, if sparse { SPARSE_BLOCK } else { DENSE_BLOCK });
        let plan = Plan { shape, block, bias, transpose };
        if sparse {
            let left = sparse::rows(left);
            plan.run(|rows, panels, sums| {
                SparseBlock { left: &left[rows], right, panels, sums }.dispatch();
            })
        } else {
            let left = &Panels::new(left, 1);
            plan.run(|rows, panels, sums| DenseBlock { left, rows, right, panels, sums }.dispatch())
        }
    }
}

/// `gradientᵀ · inputs`, as `[outputs, inputs]`. Both are row-major, with a row for each sample.
pub(crate) fn weight_gradient(inputs: Matrix, gradient: Matrix) -> Vec<f32> {
    let (inputs, gradient) = (inputs.transposed(), gradient.transposed());
    if sparse::is_faster(inputs) {
        Packed::new(gradient).product(inputs, true, None, true)
    } else {
        Packed::new(inputs).product(gradient, false, None, false)
    }
}

/// Even blocks, narrow enough to give every thread some if the work repays that.
fn block_shape([rows, columns]: [usize; 2], depth: usize, most: [usize; 2]) -> [usize; 2] {
    let down = rows.div_ceil(most[0]);
    let tasks = (rows * columns * depth / TASK_WORK).clamp(1, 2 * cpu::threads());
    let across = columns.div_ceil(most[1]).max(tasks.div_ceil(down));
    [
        rows.div_ceil(down).next_multiple_of(TILE_ROWS),
        columns.div_ceil(across).next_multiple_of(COLUMN_GROUP),
    ]
}

/// How a product is split among threads, and written.
struct Plan<'a> {
    shape: [usize; 2],
    block: [usize; 2],
    bias: Option<&'a [f32]>,
    transpose: bool,
}

/// A block's place in the product, and its pieces of the output's rows.
type Task<'a> = ([Range<usize>; 2], Vec<&'a mut [MaybeUninit<f32>]>);

impl Plan<'_> {
    /// `sum` overwrites a block, given its rows and the panels of its columns.
    fn run(&self, sum: impl Fn(Range<usize>, Range<usize>, &mut [f32]) + Sync) -> Vec<f32> {
        let len = self.shape[0] * self.shape[1];
        let mut product = Vec::with_capacity(len);
        let tasks = self.tasks(&mut product.spare_capacity_mut()[..len]);
        cpu::map(tasks, |([rows, columns], pieces)| {
            let width = columns.len().next_multiple_of(COLUMN_GROUP);
            let mut sums = Scratch::new(rows.len() * width);
            sum(rows, columns.start / PANEL..(columns.start + width) / PANEL, &mut sums);
            cpu::vectorized(
                #[inline(always)]
                || self.write(&mut sums, width, columns, pieces),
            );
        });
        // SAFETY: the pieces cover the first `len` elements, and `write` fills each one whole.
        unsafe { product.set_len(len) };
        product
    }

    fn tasks<'a>(&self, output: &'a mut [MaybeUninit<f32>]) -> Vec<Task<'a>> {
        let [outer, inner] = if self.transpose { [1, 0] } else { [0, 1] };
        let ranges = |axis: usize| cpu::ranges(self.shape[axis], self.block[axis]);
        let mut tasks: Vec<Task> = Vec::new();
        for (band, output) in
            ranges(outer).zip(output.chunks_mut(self.block[outer] * self.shape[inner]))
        {
            let first = tasks.len();
            tasks.extend(ranges(inner).map(|part| {
                let place =
                    if self.transpose { [part, band.clone()] } else { [band.clone(), part] };
                (place, Vec::with_capacity(band.len()))
            }));
            for row in output.chunks_mut(self.shape[inner]) {
                for (task, piece) in
                    tasks[first..].iter_mut().zip(row.chunks_mut(self.block[inner]))
                {
                    task.1.push(piece);
                }
            }
        }
        tasks
    }

    #[inline(always)]
    fn write(
        &self,
        sums: &mut [f32],
        width: usize,
        columns: Range<usize>,
        mut pieces: Vec<&mut [MaybeUninit<f32>]>,
    ) {
        if let Some(bias) = self.bias {
            for row in sums.chunks_mut(width) {
                row.iter_mut().zip(&bias[columns.clone()]).for_each(|(sum, bias)| *sum += bias);
            }
        }
        if !self.transpose {
            for (piece, row) in pieces.into_iter().zip(sums.chunks(width)) {
                piece.write_copy_of_slice(&row[..piece.len()]);
            }
            return;
        }
        let (mut square, whole) = ([[0.0; SIDE]; SIDE], sums.len() / width / SIDE * SIDE);
        for (left, pieces) in (0..).step_by(SIDE).zip(pieces.chunks_mut(SIDE)) {
            for top in (0..whole).step_by(SIDE) {
                transpose::columns(&sums[top * width + left..], width, &mut square);
                for (piece, column) in pieces.iter_mut().zip(&square) {
                    piece[top..top + SIDE].write_copy_of_slice(column);
                }
            }
            for (column, piece) in (left..).zip(pieces) {
                for (row, value) in piece.iter_mut().enumerate().skip(whole) {
                    value.write(sums[row * width + column]);
                }
            }
        }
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
            let packed = Packed::new(weights);
            for (name, got, expected) in [
                ("outputs", packed.multiply(inputs, Some(&bias)), &outputs),
                ("to inputs", Packed::new(weights.transposed()).multiply(slopes, None), &to_inputs),
                ("to weights", weight_gradient(inputs, slopes), &to_weights),
            ] {
                assert_close(name, &got.into_iter().map(f64::from).collect::<Vec<_>>(), expected, 2e-6);
            }
        }
    }
}
