//! Winograd convolution: square kernels from 2x2 to 7x7.
//!
//! Tiles are transformed to points, where the convolution is one matrix product per point. The
//! backward pass is the transposed convolution of the output's gradient; the same transformed
//! tiles, multiplied by those of the layer's input, give the weight gradient.
#![allow(unsafe_code)]

use std::ops::Range;

use super::geometry::{Filter, Geometry, padded, staggered};
use super::matmul::{Matmul, large_matmul, small_matmul};
use super::transform::{INPUT, OUTPUT, Points, Shared, WEIGHT, Window, to_pixels, to_points};
use crate::cpu::{self, Matrix, Scratch};

/// Transformed weights of at most this many floats are cheap for every thread to stream by itself.
const SMALL_WEIGHTS: usize = 1 << 19;
/// Floats of transformed tiles that one thread works on at a time, to stay in cache.
const OWN_BLOCK: usize = 1 << 16;
/// Tiles that all threads work on together, enough to repay fetching large weights from memory.
const SHARED_BLOCK_TILES: usize = 256;
/// With fewer tiles than this, a matrix product is mostly overhead.
const FEWEST_TILES: usize = 24;
/// What transforming a float of a tile, and of the weights, costs in multiply-adds.
const TILE_COST: usize = 14;
const WEIGHT_COST: usize = 24;

/// Appends the convolution of the input with the filter, if there is one. Given the gradient of that
/// output, it returns the weight gradient, for a transposed geometry only.
type Run = fn(&Geometry, &[f32], Option<Filter>, Option<&[f32]>, &mut Vec<f32>) -> Vec<f32>;

pub(super) struct Algorithm {
    /// Transforms the weights, for [`Filter::weights`].
    pub prepare: fn(&Geometry, &[f32]) -> Scratch,
    pub run: Run,
    /// The side of a tile of the output.
    pub tile: usize,
    /// The work, in multiply-adds.
    pub cost: usize,
}

/// The algorithm for this geometry, if there is one.
pub(super) fn algorithm(g: &Geometry) -> Option<Algorithm> {
    match (g.kernel, g.stride) {
        ([2, 2], 1) => Some(Winograd::<6, 5, 2>::algorithm(g)),
        ([3, 3], 1) => Some(Winograd::<6, 4, 3>::algorithm(g)),
        ([4, 4], 1) => Some(Winograd::<8, 5, 4>::algorithm(g)),
        ([5, 5], 1) => Some(Winograd::<8, 4, 5>::algorithm(g)),
        ([6, 6], 1) => Some(Winograd::<8, 3, 6>::algorithm(g)),
        ([7, 7], 1) => Some(Winograd::<8, 2, 7>::algorithm(g)),
        _ => None,
    }
}

/// A `[point, row, channel]` buffer: one matrix for each point.
struct Matrices {
    values: Scratch,
    row_stride: usize,
    point_stride: usize,
}

impl Matrices {
    fn new(points: usize, rows: usize, channels: usize) -> Self {
        let point_stride = Self::point_stride(rows, channels);
        Self {
            values: Scratch::new(points * point_stride),
            row_stride: padded(channels),
            point_stride,
        }
    }

    fn point_stride(rows: usize, channels: usize) -> usize {
        staggered(rows * padded(channels))
    }

    fn matrix(&self, point: usize, rows: usize, columns: usize) -> Matrix<'_> {
        Matrix::new(&self.values[point * self.point_stride..], rows, columns, self.row_stride)
    }

    fn row(&self, row: usize) -> Points {
        Points { first: row * self.row_stride, stride: self.point_stride }
    }
}

/// F(`M`x`M`, `K`x`K`), on `P`x`P` points.
struct Winograd<'a, const P: usize, const M: usize, const K: usize> {
    g: &'a Geometry,
    input: &'a [f32],
    gradient: Option<&'a [f32]>,
    /// The transformed weights, the padded bias and the floor.
    filter: Option<(&'a [f32], Vec<f32>, f32)>,
    output: Shared<'a>,
    /// Whether threads work together on each block of tiles, or each on blocks of its own.
    together: bool,
}

impl<const P: usize, const M: usize, const K: usize> Winograd<'_, P, M, K> {
    fn algorithm(g: &Geometry) -> Algorithm {
        let (tiles, weights) = (Self::tiles(g), g.in_channels * padded(g.out_channels));
        let transforms = tiles * (padded(g.in_channels) + padded(g.out_channels)) * TILE_COST
            + weights * WEIGHT_COST;
        // The products are less efficient than direct convolution, much less when one vector wide.
        let products = tiles * g.in_channels * padded(g.out_channels).max(32) * 5 / 4;
        Algorithm {
            prepare: |g, weights| Self::transform_weights(g, weights).values,
            run: |g, input, filter, gradient, output| Self::run(g, input, filter, gradient, output),
            tile: M,
            cost: P * P * (products + transforms),
        }
    }

    fn tiles(g: &Geometry) -> usize {
        g.batch * g.output[0].div_ceil(M) * g.output[1].div_ceil(M)
    }

    fn run(
        g: &Geometry,
        input: &[f32],
        filter: Option<Filter>,
        gradient: Option<&[f32]>,
        output: &mut Vec<f32>,
    ) -> Vec<f32> {
        let output_len = filter.map_or(0, |_| g.output_pixels() * g.out_channels);
        output.reserve_exact(output_len);
        let together = P * P * g.in_channels * padded(g.out_channels) > SMALL_WEIGHTS;
        let pass = Winograd::<P, M, K> {
            g,
            input,
            gradient,
            filter: filter.map(|filter| {
                let mut bias = filter.bias.to_vec();
                bias.resize(padded(g.out_channels), 0.0);
                (filter.weights, bias, filter.floor)
            }),
            output: Shared::uninit(output.spare_capacity_mut()),
            together,
        };
        // A fixed share for each thread, so that the order of the sums never varies.
        let tiles = Self::tiles(g);
        let share = if together { tiles } else { tiles.div_ceil(cpu::threads()).max(FEWEST_TILES) };
        let sums = cpu::map(cpu::ranges(tiles, share), |tiles| pass.run_share(tiles));
        // SAFETY: with a filter, every tile has been written, and the tiles cover the output.
        unsafe { output.set_len(output.len() + output_len) };
        gradient.map_or_else(Vec::new, |_| Self::weight_gradient(g, &sums))
    }

    /// Where a tile is read from the input, and where it lies in the output.
    fn windows(&self, tile: usize) -> (Window, Window) {
        let g = self.g;
        let [rows, columns] = g.output.map(|size| size.div_ceil(M));
        let (image, corner) = (
            tile / columns / rows,
            [tile / columns % rows, tile % columns].map(|at| (at * M) as isize),
        );
        let read_from = [corner[0] - g.padding[0], corner[1] - g.padding[1]];
        (
            Window { image, size: g.input, channels: g.in_channels, corner: read_from },
            Window { image, size: g.output, channels: g.out_channels, corner },
        )
    }

    /// Works through `tiles` a block at a time, and returns their transformed weight gradient.
    fn run_share(&self, tiles: Range<usize>) -> Matrices {
        let g = self.g;
        let tile_len = P * P * (padded(g.in_channels) + padded(g.out_channels));
        let most = if self.together {
            SHARED_BLOCK_TILES
        } else {
            (OWN_BLOCK / tile_len).max(FEWEST_TILES)
        };
        // Even blocks, in whole rows of the matrix product's kernel.
        let block = tiles.len().div_ceil(tiles.len().div_ceil(most)).next_multiple_of(6);
        let mut inputs = Matrices::new(P * P, block, g.in_channels);
        let mut outputs = Matrices::new(P * P, block, g.out_channels);
        let mut sums =
            Matrices::new(P * P, self.gradient.map_or(0, |_| g.in_channels), g.out_channels);
        for first in tiles.clone().step_by(block) {
            let count = block.min(tiles.end - first);
            self.transform_tiles(first, count, &mut inputs, &mut outputs);
            self.multiply(count, &inputs, &mut outputs, &mut sums, first > tiles.start);
            let Some((_, bias, floor)) = &self.filter else { continue };
            self.for_each(0..count, |row| {
                let window = self.windows(first + row).1;
                // SAFETY: tiles do not overlap in the output, and each belongs to one task.
                unsafe {
                    to_pixels::<OUTPUT, P, M>(
                        &outputs.values,
                        outputs.row(row),
                        (bias, *floor),
                        self.output,
                        window,
                    )
                };
            });
        }
        sums
    }

    /// Fills `inputs` from the input and, if there is a gradient, `outputs` from it.
    fn transform_tiles(
        &self,
        first: usize,
        count: usize,
        inputs: &mut Matrices,
        outputs: &mut Matrices,
    ) {
        let (inputs, outputs) = (Rows::new(inputs), Rows::new(outputs));
        self.for_each(0..count, |row| {
            let (input_window, output_window) = self.windows(first + row);
            // SAFETY: each task writes its own row.
            unsafe {
                to_points::<INPUT, P, P>(self.input, input_window, inputs.values, inputs.row(row));
                if let Some(gradient) = self.gradient {
                    to_points::<OUTPUT, P, M>(
                        gradient,
                        output_window,
                        outputs.values,
                        outputs.row(row),
                    );
                }
            }
        });
    }

    /// For each point, moves the gradient in `outputs` into `sums`, then overwrites it with the output.
    fn multiply(
        &self,
        count: usize,
        inputs: &Matrices,
        outputs: &mut Matrices,
        sums: &mut Matrices,
        accumulate: bool,
    ) {
        let (depth, columns) = (self.g.in_channels, outputs.row_stride);
        let matmul: Matmul = if self.together { large_matmul } else { small_matmul };
        let multiply = |(point, (outputs, sums)): (usize, (&mut [f32], &mut [f32]))| {
            let inputs = inputs.matrix(point, count, depth);
            if self.gradient.is_some() {
                matmul(
                    inputs.transposed(),
                    Matrix::new(outputs, count, columns, columns),
                    sums,
                    accumulate,
                );
            }
            if let Some((weights, ..)) = &self.filter {
                let weights = &weights[point * Matrices::point_stride(depth, columns)..];
                matmul(inputs, Matrix::new(weights, depth, columns, columns), outputs, false);
            }
        };
        let sums = sums.values.chunks_mut(sums.point_stride);
        self.for_each(
            outputs.values.chunks_mut(outputs.point_stride).zip(sums).enumerate(),
            multiply,
        );
    }

    fn for_each<T: Send>(&self, items: impl Iterator<Item = T>, task: impl Fn(T) + Sync) {
        if self.together { drop(cpu::map(items, task)) } else { items.for_each(task) }
    }

    fn transform_weights(g: &Geometry, weights: &[f32]) -> Matrices {
        let columns = padded(g.out_channels);
        let mut transformed = Matrices::new(P * P, g.in_channels, columns);
        let rows = Rows::new(&mut transformed);
        cpu::map(
            cpu::ranges(g.in_channels, (cpu::TASK_LEN / 4).div_ceil(K * K * columns)),
            |channels| {
                let (mut kernel, window) =
                    (Scratch::zeroed(K * K * columns), Window::whole(K, columns));
                for channel in channels {
                    for (tap, column) in kernel.chunks_mut(columns).enumerate() {
                        g.gather(weights, channel, tap, column);
                    }
                    // SAFETY: each task writes its own rows.
                    unsafe {
                        to_points::<WEIGHT, P, K>(&kernel, window, rows.values, rows.row(channel))
                    };
                }
            },
        );
        transformed
    }

    fn weight_gradient(g: &Geometry, shares: &[Matrices]) -> Vec<f32> {
        assert!(g.transposed, "only then do an input channel's weights lie together");
        let (columns, channel_len) = (padded(g.out_channels), g.out_channels * K * K);
        let no_bias = vec![0.0; columns];
        let fill = |start: usize, weights: &mut [f32]| {
            let mut kernel = Scratch::new(K * K * columns);
            for (channel, weights) in (start / channel_len..).zip(weights.chunks_mut(channel_len)) {
                for sums in shares {
                    let (target, window) = (Shared::new(&mut kernel), Window::whole(K, columns));
                    // SAFETY: `kernel` is this task's own.
                    unsafe {
                        to_pixels::<WEIGHT, P, K>(
                            &sums.values,
                            sums.row(channel),
                            (&no_bias, f32::NEG_INFINITY),
                            target,
                            window,
                        )
                    };
                    for (tap, column) in kernel.chunks(columns).enumerate() {
                        g.scatter(column, 0, tap, weights);
                    }
                }
            }
        };
        cpu::fill_chunks(g.weight_len(), cpu::chunk_len(channel_len), fill).0
    }
}

/// [`Matrices`] whose rows are being written by several threads.
struct Rows<'a> {
    values: Shared<'a>,
    second: Points,
}

impl<'a> Rows<'a> {
    fn new(matrices: &'a mut Matrices) -> Self {
        Self { second: matrices.row(1), values: Shared::new(&mut matrices.values) }
    }

    fn row(&self, row: usize) -> Points {
        Points { first: row * self.second.first, ..self.second }
    }
}
