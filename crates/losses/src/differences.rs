//! The kernel for lp, GDL and their sum.

use nextframe_kernels::cpu::{Chunk, Row, Sum};
use rten_simd::ops::{BitOps, FloatOps, MaskOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::formula::{Band, Gradient, Penalty, Sums};
use crate::power::{Power, times_sign, weigh};

pub(crate) struct Differences<'a> {
    pub lp: Option<Penalty>,
    pub gdl: Option<Penalty>,
    pub band: Band<'a>,
    pub gradient: Option<Gradient<'a>>,
}

impl SimdOp for Differences<'_> {
    type Output = Sums;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Sums {
        let (lp, gdl) = (self.lp.map(|term| term.power), self.gdl.map(|term| term.power));
        // The usual losses get loops of their own, with every choice made at compile time.
        use Power::{One, Two};
        match (lp, gdl, self.band.weights) {
            (None, Some(One), None) => self.run(isa, None, Some(One), None),
            (None, Some(Two), None) => self.run(isa, None, Some(Two), None),
            (Some(One), Some(One), None) => self.run(isa, Some(One), Some(One), None),
            (Some(Two), Some(One), None) => self.run(isa, Some(Two), Some(One), None),
            (Some(Two), Some(Two), None) => self.run(isa, Some(Two), Some(Two), None),
            (lp, gdl, weights) => self.run(isa, lp, gdl, weights),
        }
    }
}

/// The band's values from some position on.
#[derive(Clone, Copy)]
struct Line<'a> {
    prediction: &'a [f32],
    target: &'a [f32],
    weights: Option<&'a [f32]>,
}

impl Line<'_> {
    #[inline(always)]
    fn part(self, start: usize, len: usize) -> Self {
        Self {
            prediction: &self.prediction[start..][..len],
            target: &self.target[start..][..len],
            weights: self.weights.map(|weights| &weights[start..][..len]),
        }
    }

    #[inline(always)]
    #[expect(clippy::manual_map, reason = "a closure would lose the vector instructions")]
    fn load<I: Isa>(self, chunk: Chunk<I>) -> Pixels<I> {
        let weight = match self.weights {
            Some(weights) => Some(chunk.load(weights)),
            None => None,
        };
        Pixels { prediction: chunk.load(self.prediction), target: chunk.load(self.target), weight }
    }
}

#[derive(Clone, Copy)]
struct Pixels<I: Isa> {
    prediction: I::F32,
    target: I::F32,
    weight: Option<I::F32>,
}

impl<I: Isa> Pixels<I> {
    /// The lp term, and its slope for the prediction.
    #[inline(always)]
    fn lp(self, isa: I, power: Power) -> (I::F32, I::F32) {
        let (value, slope) =
            power.value_and_slope(isa, isa.f32().sub(self.prediction, self.target));
        (weigh(isa, value, self.weight), weigh(isa, slope, self.weight))
    }

    /// The GDL term of a pair, and its slope for `next`'s prediction. This one's is the negative.
    #[inline(always)]
    fn gdl(self, isa: I, next: Self, power: Power) -> (I::F32, I::F32) {
        let ops = isa.f32();
        let (predicted, wanted) =
            (ops.sub(next.prediction, self.prediction), ops.sub(next.target, self.target));
        let mut excess = ops.sub(ops.abs(predicted), ops.abs(wanted));
        let tied = ops.eq(excess, ops.zero());
        if power == Power::One && isa.m32().any(tied) {
            // Edges that only round to the same size still have a slope of ±1. In frames made from
            // bytes, many do.
            let predicted_rest =
                times_sign(isa, rounding(isa, next.prediction, self.prediction), predicted);
            let wanted_rest = times_sign(isa, rounding(isa, next.target, self.target), wanted);
            excess = ops.select(ops.sub(predicted_rest, wanted_rest), excess, tied);
        }
        let (value, slope) = power.value_and_slope(isa, excess);
        let weight = match (self.weight, next.weight) {
            (Some(first), Some(second)) => Some(ops.min(first, second)),
            _ => None,
        };
        (weigh(isa, value, weight), weigh(isa, times_sign(isa, slope, predicted), weight))
    }
}

/// What rounding drops from `a - b`, exactly (Knuth's two-sum).
#[inline(always)]
fn rounding<I: Isa>(isa: I, a: I::F32, b: I::F32) -> I::F32 {
    let ops = isa.f32();
    let difference = ops.sub(a, b);
    let b_part = ops.sub(a, difference);
    ops.add(ops.sub(a, ops.add(difference, b_part)), ops.sub(b_part, b))
}

impl Differences<'_> {
    #[inline(always)]
    fn run<I: Isa>(
        self,
        isa: I,
        lp: Option<Power>,
        gdl: Option<Power>,
        weights: Option<&[f32]>,
    ) -> Sums {
        let (ops, Band { prediction, target, width, rows_above, rows, .. }) =
            (isa.f32(), self.band);
        let all = Line { prediction, target, weights };
        let scale = self.gradient.as_ref().map_or(0.0, |gradient| gradient.scale);
        let [lp_scale, gdl_scale] =
            [self.lp, self.gdl].map(|term| term.map_or(0.0, |term| scale * term.weight as f32));
        let (lp_scale, gdl_scale) = (ops.splat(lp_scale), ops.splat(gdl_scale));
        let mut gradient = self.gradient.map(|gradient| gradient.rows);
        let (mut lp_sum, mut gdl_sum) = (Sum::<I>::new(isa), Sum::<I>::new(isa));

        let Some(gdl) = gdl else {
            for chunk in Row::new(isa, prediction.len()) {
                let Some(lp) = lp else { break };
                let (value, slope) = all.load(chunk).lp(isa, lp);
                lp_sum.add(value);
                if let Some(gradient) = &mut gradient {
                    chunk.store(ops.mul(lp_scale, slope), gradient);
                }
            }
            return [lp_sum.total(), 0.0];
        };

        // The slopes of each pixel's pair with the one above, and with the one to its left.
        let mut slopes = vec![0.0; 2 * width + 1];
        let (up, left) = slopes.split_at_mut(width);
        let (pixels, pairs) = (Row::new(isa, width), Row::new(isa, width - 1));
        if rows_above > 0 {
            let (above, row) = (all.part(0, width), all.part(width, width));
            for chunk in pixels {
                chunk.store(above.load(chunk).gdl(isa, row.load(chunk), gdl).1, up);
            }
        }
        for y in 0..rows {
            let start = (rows_above + y) * width;
            let (firsts, seconds) = (all.part(start, width - 1), all.part(start + 1, width - 1));
            for chunk in pairs {
                let (value, slope) = firsts.load(chunk).gdl(isa, seconds.load(chunk), gdl);
                gdl_sum.add(value);
                chunk.store(slope, &mut left[1..]);
            }
            let row = all.part(start, width);
            let below = (start + width < prediction.len()).then(|| all.part(start + width, width));
            let mut gradient =
                gradient.as_mut().map(|gradient| &mut gradient[y * width..][..width]);
            for chunk in pixels {
                let here = row.load(chunk);
                let (value, down) = match below {
                    Some(below) => here.gdl(isa, below.load(chunk), gdl),
                    None => (ops.zero(), ops.zero()),
                };
                gdl_sum.add(value);
                let across = ops.sub(chunk.load(left), chunk.load(&left[1..]));
                let mut slope = ops.mul(gdl_scale, ops.add(across, ops.sub(chunk.load(up), down)));
                chunk.store(down, up);
                if let Some(lp) = lp {
                    let (value, lp_slope) = here.lp(isa, lp);
                    lp_sum.add(value);
                    slope = ops.mul_add(lp_scale, lp_slope, slope);
                }
                if let Some(gradient) = &mut gradient {
                    chunk.store(slope, gradient);
                }
            }
        }
        [lp_sum.total(), gdl_sum.total()]
    }
}
