//! Inference on one sequence, through weights that do not fit the cache. Each is fetched every other step.
//!
//! A step works through its units a block at a time. The weights from the blocks that are already done
//! serve both this step and the next, whose values there are known. The next step goes the other way,
//! and reads only the rest.

use std::ops::Range;

use nextframe_kernels::cpu::{self, Packed};
use rten_simd::SimdOp;

use super::gates::Forward;

const BLOCKS: usize = 16;
/// With fewer units, the weights stay in the cache anyway.
const LEAST_UNITS: usize = 1024;

/// Whether a dense layer with this shape of state can run here, and gains by it.
pub(super) fn suits(state: &[usize], steps: usize) -> bool {
    matches!(*state, [1, units] if units >= LEAST_UNITS && units % Packed::COLUMN_GROUP == 0 && steps > 1)
}

/// `hidden` holds the first state, and gets each step's after it. `cells` becomes the last.
pub(super) fn run(
    weights: &Packed,
    peepholes: &[f32],
    drive: &[f32],
    hidden: &mut [f32],
    cells: &mut [f32],
) {
    let units = cells.len();
    let mut blocks: Vec<_> =
        cpu::ranges(units, (units / BLOCKS).next_multiple_of(Packed::COLUMN_GROUP)).collect();
    let parts = |block: &Range<usize>, count: usize| -> Vec<_> {
        (0..count).map(|part| part * units + block.start..part * units + block.end).collect()
    };
    let gather = |row: &[f32], block: &Range<usize>| -> Vec<_> {
        parts(block, row.len() / units).into_iter().flat_map(|part| &row[part]).copied().collect()
    };
    // For each block, what the last step has already summed for this one.
    let mut begun: Vec<_> = blocks.iter().map(|block| vec![0.0; 4 * block.len()]).collect();
    for (step, drive) in (0..hidden.len() / units - 1).zip(drive.chunks(4 * units).cycle()) {
        let (before, now) = hidden[step * units..][..2 * units].split_at_mut(units);
        for (block, begun) in blocks.iter().zip(&mut begun) {
            let (done, unread) = match step {
                0 => (0..block.start, 0..units),
                _ if step % 2 == 0 => (0..block.start, 0..block.end),
                _ => (block.end..units, block.start..units),
            };
            let [mut gates, next] =
                weights.multiply_parts([(before, unread), (now, done)], &parts(block, 4));
            gates
                .iter_mut()
                .zip(std::mem::replace(begun, next))
                .for_each(|(sum, begun)| *sum += begun);
            Forward {
                peepholes: &gather(peepholes, block),
                drive: &gather(drive, block),
                gates: &mut gates,
                cells_before: &gather(cells, block),
                cells: &mut cells[block.clone()],
                hidden: &mut now[block.clone()],
            }
            .dispatch();
        }
        blocks.reverse();
        begun.reverse();
    }
}
