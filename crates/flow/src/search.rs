//! Inverse search: aligns overlapping patches, then blends their shifts.

use nextframe_kernels::cpu::{self, Row};
use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::patch::{Fit, PATCH, Patch, block, residual};
use crate::plane::Plane;

const STRIDE: usize = 3;
/// Rows of patches that pass shifts among themselves. Fixed, so that threads do not change the flow.
const STRIPE: usize = 10;

/// The flow from the first image to the second, starting from `guess`. It has a border of 1.
pub(crate) fn search(images: &[Plane; 2], guess: &[Plane; 2]) -> [Plane; 2] {
    let corners =
        |size: usize| (0..size - PATCH).step_by(STRIDE).chain([size - PATCH]).collect::<Vec<_>>();
    let (tops, lefts) = (corners(images[0].height), &corners(images[0].width));
    let slopes = &cpu::map(0..2, |axis| {
        cpu::vectorized(
            #[inline(always)]
            || images[0].slope(axis, 0.5),
        )
    });
    let votes = cpu::map(tops.chunks(STRIPE), |tops| {
        Stripe { images, slopes, guess, tops, lefts }.dispatch()
    });

    let total = |part: usize| {
        let mut sums = Plane::zeros(images[0].height, images[0].width, 1);
        for (votes, tops) in votes.iter().zip(tops.chunks(STRIPE)) {
            for y in 0..votes[part].height {
                let terms = sums.row_mut(tops[0] + y).iter_mut().zip(votes[part].row(y));
                terms.for_each(|(sum, vote)| *sum += vote);
            }
        }
        sums
    };
    let (mut flow, weights) = ([total(0), total(1)], total(2));
    cpu::map(&mut flow, |flow| {
        let terms = flow.values.iter_mut().zip(&weights.values);
        terms.for_each(|(sum, weight)| *sum /= weight.max(f32::MIN_POSITIVE));
    });
    flow
}

/// Some rows of patches.
struct Stripe<'a> {
    images: &'a [Plane; 2],
    slopes: &'a [Plane],
    guess: &'a [Plane; 2],
    tops: &'a [usize],
    lefts: &'a [usize],
}

impl SimdOp for Stripe<'_> {
    type Output = [Plane; 3];

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> [Plane; 3] {
        // A patch's row would fill only half of a wider vector.
        #[cfg(target_arch = "x86_64")]
        if isa.f32().len() > PATCH
            && let Some(isa) = rten_simd::isa::Avx2Isa::new()
        {
            return self.votes(isa, &self.align(isa));
        }
        self.votes(isa, &self.align(isa))
    }
}

impl Stripe<'_> {
    /// Sweeps forwards, then backwards, so that a good shift spreads in every direction.
    #[inline(always)]
    fn align<I: Isa>(&self, isa: I) -> Vec<Fit> {
        let (columns, count) = (self.lefts.len(), self.tops.len() * self.lefts.len());
        let mut fits: Vec<Fit> = Vec::with_capacity(count);
        for (row, &top) in self.tops.iter().enumerate() {
            for (column, &left) in self.lefts.iter().enumerate() {
                let patch = Patch::new(isa, self.images, self.slopes, [top, left]);
                let centre = self.guess[0].index(top + PATCH / 2, left + PATCH / 2);
                let guess = patch.fit([self.guess[0].values[centre], self.guess[1].values[centre]]);
                let beside = (column > 0).then(|| fits[fits.len() - 1].shift);
                let above = (row > 0).then(|| fits[fits.len() - columns].shift);
                fits.push(patch.descend(patch.choose(guess, [beside, above])));
            }
        }
        for (row, &top) in self.tops.iter().enumerate().rev() {
            for (column, &left) in self.lefts.iter().enumerate().rev() {
                let own = row * columns + column;
                let beside = (column + 1 < columns).then(|| fits[own + 1].shift);
                let neighbours = [beside, fits.get(own + columns).map(|fit| fit.shift)];
                if !fits[own].is_settled(neighbours) {
                    let patch = Patch::new(isa, self.images, self.slopes, [top, left]);
                    fits[own] = patch.descend(patch.choose(fits[own], neighbours));
                }
            }
        }
        fits
    }

    /// Weighted sums of x shift, y shift and 1 over the patches that cover each pixel. A patch
    /// counts for more at the pixels that it explains.
    #[inline(always)]
    fn votes<I: Isa>(&self, isa: I, fits: &[Fit]) -> [Plane; 3] {
        let (ops, [first, second]) = (isa.f32(), self.images);
        let height = self.tops[self.tops.len() - 1] + PATCH - self.tops[0];
        let mut votes = [(); 3].map(|()| Plane::zeros(height, first.width, 0));
        // Patches that overlap are kept apart, since a load waits long on a store that it straddles.
        let apart = PATCH.div_ceil(STRIDE);
        let columns: Vec<_> =
            (0..apart).flat_map(|at| (at..self.lefts.len()).step_by(apart)).collect();
        for (&top, fits) in self.tops.iter().zip(fits.chunks(self.lefts.len())) {
            for &column in &columns {
                let (left, [x, y]) = (self.lefts[column], fits[column].shift);
                let (pixels, at) = (block(first, [top, left]), [top as f32 + y, left as f32 + x]);
                for chunk in Row::new(isa, PATCH) {
                    let mut weights = residual(isa, chunk, &pixels, second, at);
                    for weight in &mut weights {
                        *weight = ops.div(ops.one(), ops.max(ops.abs(*weight), ops.one()));
                    }
                    for (votes, value) in votes.iter_mut().zip([x, y, 1.0]) {
                        let (start, stride) =
                            (votes.index(top - self.tops[0], left), votes.stride());
                        for (row, weight) in weights.into_iter().enumerate() {
                            let sums = &mut votes.values[start + row * stride..][..PATCH];
                            chunk.store(
                                ops.mul_add(weight, ops.splat(value), chunk.load(sums)),
                                sums,
                            );
                        }
                    }
                }
            }
        }
        votes
    }
}
