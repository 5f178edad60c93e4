//! Squared, absolute and edge errors, from one pass over memory.

use nextframe_kernels::cpu::{self, Row, Sum};
use rten_simd::ops::{FloatOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::Result;
use crate::pair::Pair;
use crate::tally::Mean;

/// One frame's mean errors, in the pixels' own units.
pub(crate) struct PixelErrors {
    pub squared: Mean,
    pub absolute: Mean,
    pub edge: Mean,
}

/// Without `edges`, the edge error has no pixels.
pub(crate) fn measure(pair: &Pair, frame: usize, edges: bool) -> Result<PixelErrors> {
    let rows = (pair.height, cpu::TASK_LEN.div_ceil(pair.width).max(8));
    let [squared, absolute, pixels, edge, edge_pixels] =
        pair.sum_bands(frame, rows, |plane, own| {
            // A band read as one long row has no neighbours above, and no ragged ends.
            let (width, above) = if edges { (pair.width, 1) } else { (own.len() * pair.width, 0) };
            let rows = own.start.saturating_sub(above)..own.end;
            let (prediction, target) = (
                pair.prediction.rows(plane, rows.clone())?,
                pair.target.rows(plane, rows.clone())?,
            );
            let (mask, first_row) = (pair.selected(plane, rows.clone())?, own.start - rows.start);
            Ok(Band {
                prediction: &prediction,
                target: &target,
                mask: mask.as_deref(),
                width,
                first_row,
            }
            .dispatch())
        })?;
    Ok(PixelErrors {
        squared: Mean { sum: squared, count: pixels },
        absolute: Mean { sum: absolute, count: pixels },
        edge: Mean { sum: edge, count: edge_pixels },
    })
}

/// Rows of one plane. Those before `first_row` are only neighbours.
struct Band<'a> {
    prediction: &'a [f32],
    target: &'a [f32],
    mask: Option<&'a [f32]>,
    width: usize,
    first_row: usize,
}

impl SimdOp for Band<'_> {
    type Output = [f64; 5];

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> [f64; 5] {
        let (ops, Self { prediction, target, mask, width, first_row }) = (isa.f32(), self);
        let height = prediction.len() / width;
        let (row, inner) = (Row::new(isa, width), Row::new(isa, width - 1));
        let [mut squared, mut absolute, mut pixels, mut edge, mut edge_pixels] = [Sum::new(isa); 5];
        for y in first_row..height {
            let start = y * width;
            for chunk in row {
                let mut error =
                    ops.sub(chunk.load(&prediction[start..]), chunk.load(&target[start..]));
                if let Some(mask) = mask {
                    let selected = chunk.load(&mask[start..]);
                    error = ops.mul(error, selected);
                    pixels.add(selected);
                }
                squared.add(ops.mul(error, error));
                absolute.add(ops.abs(error));
            }
            if y == 0 {
                continue;
            }
            for chunk in inner {
                let mut strengths = [ops.one(); 2];
                for (strength, image) in strengths.iter_mut().zip([prediction, target]) {
                    let here = chunk.load(&image[start + 1..]);
                    let (left, above) =
                        (chunk.load(&image[start..]), chunk.load(&image[start + 1 - width..]));
                    *strength =
                        ops.add(ops.abs(ops.sub(here, left)), ops.abs(ops.sub(here, above)));
                }
                let mut error = ops.abs(ops.sub(strengths[0], strengths[1]));
                if let Some(mask) = mask {
                    let selected = chunk.load(&mask[start + 1..]);
                    error = ops.mul(error, selected);
                    edge_pixels.add(selected);
                }
                edge.add(error);
            }
        }
        let [pixels, edge_pixels] = match mask {
            Some(_) => [pixels.total(), edge_pixels.total()],
            None => [((height - first_row) * width) as f64, ((height - 1) * (width - 1)) as f64],
        };
        [squared.total(), absolute.total(), pixels, edge.total(), edge_pixels]
    }
}
