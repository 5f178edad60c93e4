//! The warp's forward pass. Neighbouring pixels that move by the same whole number read whole vectors.

use rten_simd::ops::{BitOps, FloatOps, MaskOps, NumOps};
use rten_simd::{Isa, Mask, Simd, SimdOp};

use super::{CUBIC, Frame};
use crate::cpu::Row;

/// The widest vector, and the three pixels past it that its taps reach.
const MOST_READ: usize = 16 + 3;

/// Fills row `y` of each of an image's planes, which starts as zeros.
pub(super) struct WarpedRow<'a, 'b> {
    pub frame: Frame,
    pub planes: &'a [f32],
    /// The row's flow, x first.
    pub shifts: [&'a [f32]; 2],
    pub y: usize,
    pub rows: &'a mut [&'b mut [f32]],
}

impl SimdOp for WarpedRow<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, ints, Frame { height, width, .. }) = (isa.f32(), isa.i32(), self.frame);
        let (lanes, mut spare) = (ops.len(), [0.0; MOST_READ]);
        for (x, chunk) in (0..width).step_by(lanes).zip(Row::new(isa, width)) {
            let (across, x_weights) = split(isa, chunk.load(self.shifts[0]), width);
            let (down, y_weights) = split(isa, chunk.load(self.shifts[1]), height);
            let (lefts, tops, mut waiting) = (across.to_array(), down.to_array(), ints.one());
            // The first lane that is still waiting, and all that move as it does, are done together.
            while let Some(lane) =
                ints.eq(waiting, ints.one()).to_array().as_ref().iter().position(|is| *is)
            {
                let alike = isa.m32().and(
                    ints.eq(across, ints.splat(lefts[lane])),
                    ints.eq(down, ints.splat(tops[lane])),
                );
                waiting = ints.select(ints.zero(), waiting, alike);
                let (left, top) = (
                    x as isize + lefts[lane] as isize - 1,
                    self.y as isize + tops[lane] as isize - 1,
                );
                let is_inside = left >= 0 && left as usize + lanes + 3 <= width;
                for (plane, row) in self.planes.chunks_exact(height * width).zip(&mut *self.rows) {
                    let mut sum = ops.zero();
                    for (y, y_weight) in (top..).zip(y_weights) {
                        let line =
                            &plane[y.max(0).min(height as isize - 1) as usize * width..][..width];
                        let pixels = if is_inside {
                            &line[left as usize..][..lanes + 3]
                        } else {
                            for (x, pixel) in (left..).zip(&mut spare[..lanes + 3]) {
                                *pixel = line[x.max(0).min(width as isize - 1) as usize];
                            }
                            &spare[..lanes + 3]
                        };
                        let mut blend = ops.mul(x_weights[0], ops.load(pixels));
                        for tap in 1..4 {
                            blend = ops.mul_add(x_weights[tap], ops.load(&pixels[tap..]), blend);
                        }
                        sum = ops.mul_add(y_weight, blend, sum);
                    }
                    // A selection here would become a masked store, which some CPUs are slow with.
                    chunk.store(ops.add(chunk.load(row), ops.select(sum, ops.zero(), alike)), row);
                }
                if isa.m32().all(alike) {
                    break;
                }
            }
        }
    }
}

/// Each shift's whole part, and the weights of its four taps. Past `size`, every tap reads the border.
#[inline(always)]
fn split<I: Isa>(isa: I, shift: I::F32, size: usize) -> (I::I32, [I::F32; 4]) {
    let ops = isa.f32();
    let nearest = ops.round_ties_even(shift);
    let whole = ops.select(ops.sub(nearest, ops.one()), nearest, ops.gt(nearest, shift));
    let (fraction, mut weights) = (ops.sub(shift, whole), [ops.zero(); 4]);
    for (tap, weight) in weights.iter_mut().enumerate() {
        *weight = ops.splat(CUBIC[3][tap]);
        for power in (0..3).rev() {
            *weight = ops.mul_add(*weight, fraction, ops.splat(CUBIC[power][tap]));
        }
    }
    let far = size as f32 + 2.0;
    (ops.to_int_trunc(ops.clamp(whole, ops.splat(-far), ops.splat(far))), weights)
}
