//! The kernel for binary cross-entropy with logits.

use nextframe_kernels::cpu::{Row, Sum};
use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath::{Exp, Ln1p};

use crate::formula::{Argument, Band, Gradient};
use crate::power::weigh;

/// Larger logits, infinite ones too, count as this, so that their sum stays inside `f32`.
pub(crate) const LARGEST_LOGIT: f32 = 1e30;

pub(crate) struct CrossEntropy<'a> {
    pub band: Band<'a>,
    pub gradient: Option<Gradient<'a>>,
}

impl SimdOp for CrossEntropy<'_> {
    type Output = f64;

    #[inline(always)]
    #[expect(clippy::manual_map, reason = "a closure would lose the vector instructions")]
    fn eval<I: Isa>(mut self, isa: I) -> f64 {
        let (ops, band, mut sum) = (isa.f32(), self.band, Sum::<I>::new(isa));
        let largest = ops.splat(LARGEST_LOGIT);
        for chunk in Row::new(isa, band.prediction.len()) {
            let (logit, target) = (chunk.load(band.prediction), chunk.load(band.target));
            let weight = match band.weights {
                Some(weights) => Some(chunk.load(weights)),
                None => None,
            };
            let positive = ops.gt(logit, ops.zero());
            let size = ops.select(largest, ops.abs(logit), ops.gt(ops.abs(logit), largest));
            // The odds against the likelier class, and how much of the target is the other one.
            let odds = Exp::apply(isa, ops.neg(size));
            let wrong = ops.select(ops.sub(ops.one(), target), target, positive);
            sum.add(chunk.trim(weigh(
                isa,
                ops.mul_add(size, wrong, Ln1p::apply(isa, odds)),
                weight,
            )));
            if let Some(gradient) = &mut self.gradient {
                let if_positive = match gradient.of {
                    Argument::Prediction => ops.sub(wrong, ops.div(odds, ops.add(ops.one(), odds))),
                    Argument::Target => ops.neg(size),
                };
                let slope = ops.select(if_positive, ops.neg(if_positive), positive);
                chunk.store(
                    ops.mul(ops.splat(gradient.scale), weigh(isa, slope, weight)),
                    gradient.rows,
                );
            }
        }
        sum.total()
    }
}
