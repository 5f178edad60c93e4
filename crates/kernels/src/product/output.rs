//! Sharing a product among threads, and writing its blocks.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;

use super::Packed;
use crate::cpu::transpose::{self, SIDE};
use crate::cpu::{self, Scratch};

/// With fewer multiply-adds than this, waking another thread costs more than it saves.
const TASK_WORK: usize = 1 << 17;
/// The most columns in a task.
const MOST_COLUMNS: usize = 256;

/// A product that is computed in blocks.
pub(super) struct Output<'a> {
    /// The rows of each block, in order.
    pub blocks: &'a [Range<usize>],
    pub columns: usize,
    pub depth: usize,
    pub bias: Option<&'a [f32]>,
    pub transpose: bool,
}

/// Some blocks, their columns, and their pieces of the output's rows.
struct Task<'a> {
    blocks: Range<usize>,
    columns: Range<usize>,
    pieces: Vec<&'a mut [MaybeUninit<f32>]>,
}

impl Output<'_> {
    /// `start` gets a task's columns, in whole groups that may run past the product's last. With what
    /// that returns, `sum` overwrites each of the task's numbered blocks.
    pub fn fill<T>(
        &self,
        start: impl Fn(Range<usize>) -> T + Sync,
        sum: impl Fn(&T, usize, &mut [f32]) + Sync,
    ) -> Vec<f32> {
        let len = self.rows(&(0..self.blocks.len())).len() * self.columns;
        let mut product = Vec::with_capacity(len);
        cpu::map(self.tasks(&mut product.spare_capacity_mut()[..len]), |mut task| {
            let width = task.columns.len().next_multiple_of(Packed::COLUMN_GROUP);
            let part = start(task.columns.start..task.columns.start + width);
            for block in task.blocks.clone() {
                let mut sums = Scratch::new(self.blocks[block].len() * width);
                sum(&part, block, &mut sums);
                let top = self.blocks[block].start - self.blocks[task.blocks.start].start;
                cpu::vectorized(
                    #[inline(always)]
                    || self.write(&mut sums, width, top, &mut task),
                );
            }
        });
        // SAFETY: the pieces cover the first `len` elements, and their blocks fill each one whole.
        unsafe { product.set_len(len) };
        product
    }

    fn rows(&self, blocks: &Range<usize>) -> Range<usize> {
        self.blocks[blocks.start].start..self.blocks[blocks.end - 1].end
    }

    /// Columns are split first, since each task packs or fetches its own part of the right side.
    fn tasks<'a>(&self, mut output: &'a mut [MaybeUninit<f32>]) -> Vec<Task<'a>> {
        let wanted = (output.len() * self.depth / TASK_WORK).clamp(1, 2 * cpu::threads());
        let across = self.columns.div_ceil(MOST_COLUMNS).max(wanted);
        let step = self.columns.div_ceil(across).next_multiple_of(Packed::COLUMN_GROUP);
        let bands: Vec<_> = cpu::ranges(self.columns, step).collect();
        let down = self.blocks.len().div_ceil(wanted.div_ceil(bands.len()));
        let mut tasks: Vec<Vec<_>> = cpu::ranges(self.blocks.len(), down)
            .map(|blocks| {
                let task = |columns: &Range<_>| Task {
                    blocks: blocks.clone(),
                    columns: columns.clone(),
                    pieces: Vec::new(),
                };
                bands.iter().map(task).collect()
            })
            .collect();
        if self.transpose {
            for column in 0..self.columns {
                for task in tasks.iter_mut().map(|tasks| &mut tasks[column / step]) {
                    task.pieces.extend(output.split_off_mut(..self.rows(&task.blocks).len()));
                }
            }
        } else {
            for tasks in &mut tasks {
                for _ in self.rows(&tasks[0].blocks) {
                    for task in tasks.iter_mut() {
                        task.pieces.extend(output.split_off_mut(..task.columns.len()));
                    }
                }
            }
        }
        assert!(output.is_empty());
        tasks.into_iter().flatten().collect()
    }

    /// Writes a block that starts `top` rows into its task.
    #[inline(always)]
    fn write(&self, sums: &mut [f32], width: usize, top: usize, task: &mut Task) {
        if let Some(bias) = self.bias {
            for row in sums.chunks_mut(width) {
                row.iter_mut()
                    .zip(&bias[task.columns.clone()])
                    .for_each(|(sum, bias)| *sum += bias);
            }
        }
        if !self.transpose {
            for (piece, row) in task.pieces[top..].iter_mut().zip(sums.chunks(width)) {
                piece.write_copy_of_slice(&row[..piece.len()]);
            }
            return;
        }
        let (mut square, rows) = ([[0.0; SIDE]; SIDE], sums.len() / width);
        for (left, pieces) in (0..).step_by(SIDE).zip(task.pieces.chunks_mut(SIDE)) {
            for first in (0..rows).step_by(SIDE) {
                let starts = std::array::from_fn(|row| (first + row).min(rows - 1) * width);
                transpose::columns(&sums[left..], starts, &mut square);
                for (piece, column) in pieces.iter_mut().zip(&square) {
                    match piece[top + first..top + rows].first_chunk_mut::<SIDE>() {
                        Some(whole) => whole.write_copy_of_slice(column),
                        None => piece[top + first..top + rows]
                            .write_copy_of_slice(&column[..rows - first]),
                    };
                }
            }
        }
    }
}
