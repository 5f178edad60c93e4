//! Inverse search: aligns overlapping patches by Gauss-Newton steps, then blends their shifts.

use nextframe_kernels::cpu;

use crate::plane::Plane;

pub(crate) const PATCH: usize = 8;
const STRIDE: usize = 3;
/// The most steps that a patch takes in each of the two sweeps.
const STEPS: usize = 12;
/// A step shorter than this, in pixels, ends the descent.
const SETTLED: f32 = 0.01;
/// Rows of patches that pass shifts among themselves. Fixed, so that threads do not change the flow.
const STRIPE: usize = 10;

/// A shift in pixels, x first.
type Shift = [f32; 2];
type Block = [[f32; PATCH]; PATCH];

/// The flow from the first image to the second, starting from `guess`. It has a border of 1.
pub(crate) fn search(images: &[Plane; 2], guess: &[Plane; 2]) -> [Plane; 2] {
    let corners =
        |size: usize| (0..size - PATCH).step_by(STRIDE).chain([size - PATCH]).collect::<Vec<_>>();
    let (tops, lefts) = (corners(images[0].height), corners(images[0].width));
    let slopes = cpu::vectorized(
        #[inline(always)]
        || [images[0].slope(0, 0.5), images[0].slope(1, 0.5)],
    );
    let search_stripe = |tops: &[usize]| {
        cpu::vectorized(
            #[inline(always)]
            || {
                let stripe = Stripe { images, slopes: &slopes, tops, lefts: &lefts };
                stripe.votes(&stripe.align(guess))
            },
        )
    };
    let votes = cpu::map(tops.chunks(STRIPE), search_stripe);

    let mut sums = [(); 3].map(|()| Plane::zeros(images[0].height, images[0].width, 1));
    for (votes, tops) in votes.iter().zip(tops.chunks(STRIPE)) {
        for (sum, vote) in sums.iter_mut().zip(votes) {
            for y in 0..vote.height {
                sum.row_mut(tops[0] + y)
                    .iter_mut()
                    .zip(vote.row(y))
                    .for_each(|(sum, vote)| *sum += vote);
            }
        }
    }
    let [x, y, weights] = sums;
    [x, y].map(|mut flow| {
        flow.values
            .iter_mut()
            .zip(&weights.values)
            .for_each(|(sum, weight)| *sum /= weight.max(f32::MIN_POSITIVE));
        flow
    })
}

#[inline(always)]
fn block(plane: &Plane, start: usize) -> Block {
    let mut block = [[0.0; PATCH]; PATCH];
    let values = &plane.values[start..][..(PATCH - 1) * plane.stride() + PATCH];
    for (y, row) in block.iter_mut().enumerate() {
        row.copy_from_slice(&values[y * plane.stride()..][..PATCH]);
    }
    block
}

/// The sum of `term(y, x)` over a patch, a column to each vector lane.
#[inline(always)]
fn sum(term: impl Fn(usize, usize) -> f32) -> f32 {
    let mut columns = [0.0; PATCH];
    for y in 0..PATCH {
        for (x, column) in columns.iter_mut().enumerate() {
            *column += term(y, x);
        }
    }
    let [a, b, c, d] = std::array::from_fn(|x| columns[x] + columns[x + 4]);
    (a + c) + (b + d)
}

/// What the second image, shifted, has in excess of the first on one patch.
#[inline(always)]
fn residual(images: &[Plane; 2], [top, left]: [usize; 2], shift: Shift) -> Block {
    let (start, weights) = images[1].locate(top as f32 + shift[1], left as f32 + shift[0], PATCH);
    let stride = images[1].stride();
    let (source, mut residual) = (
        &images[1].values[start..][..PATCH * stride + PATCH + 1],
        block(&images[0], images[0].index(top, left)),
    );
    for (y, row) in residual.iter_mut().enumerate() {
        let (upper, lower) =
            (&source[y * stride..][..=PATCH], &source[(y + 1) * stride..][..=PATCH]);
        for (x, value) in row.iter_mut().enumerate() {
            *value = (weights[0] * upper[x] + weights[1] * upper[x + 1])
                + (weights[2] * lower[x] + weights[3] * lower[x + 1])
                - *value;
        }
    }
    residual
}

/// A patch of the first image, with what its descent needs. Brightness offsets are ignored.
struct Patch<'a> {
    images: &'a [Plane; 2],
    corner: [usize; 2],
    /// The slopes along x and y, less their means.
    slopes: [Block; 2],
    /// The inverse Hessian's xx, xy and yy.
    inverse: [f32; 3],
}

/// A shift, how badly it fits, and the residual there.
struct Fit {
    shift: Shift,
    cost: f32,
    residual: Block,
}

impl<'a> Patch<'a> {
    #[inline(always)]
    fn new(images: &'a [Plane; 2], slopes: &[Plane; 2], corner: [usize; 2]) -> Self {
        let start = slopes[0].index(corner[0], corner[1]);
        let mut slopes = [block(&slopes[0], start), block(&slopes[1], start)];
        for slopes in &mut slopes {
            let mean = sum(|y, x| slopes[y][x]) / (PATCH * PATCH) as f32;
            slopes.as_flattened_mut().iter_mut().for_each(|slope| *slope -= mean);
        }
        let [along, down] = &slopes;
        // A little damping keeps a flat patch, or one with a straight edge, from sliding away.
        let (xx, yy) = (sum(|y, x| along[y][x] * along[y][x]), sum(|y, x| down[y][x] * down[y][x]));
        let damping = 1.0 + 1e-3 * (xx + yy);
        let (xx, xy, yy) = (xx + damping, sum(|y, x| along[y][x] * down[y][x]), yy + damping);
        let scale = (xx * yy - xy * xy).recip();
        Self { images, corner, slopes, inverse: [yy * scale, -xy * scale, xx * scale] }
    }

    #[inline(always)]
    fn fit(&self, shift: Shift) -> Fit {
        let residual = residual(self.images, self.corner, shift);
        let total = sum(|y, x| residual[y][x]);
        Fit {
            shift,
            cost: sum(|y, x| residual[y][x] * residual[y][x])
                - total * total / (PATCH * PATCH) as f32,
            residual,
        }
    }

    /// Descends from the best of `own` and its neighbours' shifts.
    #[inline(always)]
    fn align(&self, own: Shift, neighbours: [Option<Shift>; 2]) -> Shift {
        let mut best = self.fit(own);
        for shift in neighbours.into_iter().flatten() {
            if length([shift[0] - best.shift[0], shift[1] - best.shift[1]]) > SETTLED {
                let fit = self.fit(shift);
                if fit.cost < best.cost {
                    best = fit;
                }
            }
        }
        let start = best.shift;
        for _ in 0..STEPS {
            let pull = [
                sum(|y, x| self.slopes[0][y][x] * best.residual[y][x]),
                sum(|y, x| self.slopes[1][y][x] * best.residual[y][x]),
            ];
            let [xx, xy, yy] = self.inverse;
            let step = [xx * pull[0] + xy * pull[1], xy * pull[0] + yy * pull[1]];
            if length(step) < SETTLED {
                break;
            }
            let fit = self.fit([best.shift[0] - step[0], best.shift[1] - step[1]]);
            if fit.cost >= best.cost || fit.cost.is_nan() {
                break;
            }
            best = fit;
        }
        // A patch that has left its own footprint has found something else.
        if length([best.shift[0] - start[0], best.shift[1] - start[1]]) <= PATCH as f32 {
            best.shift
        } else {
            start
        }
    }
}

#[inline(always)]
fn length([x, y]: Shift) -> f32 {
    (x * x + y * y).sqrt()
}

/// Some rows of patches.
struct Stripe<'a> {
    images: &'a [Plane; 2],
    slopes: &'a [Plane; 2],
    tops: &'a [usize],
    lefts: &'a [usize],
}

impl Stripe<'_> {
    #[inline(always)]
    fn corner(&self, patch: usize) -> [usize; 2] {
        [self.tops[patch / self.lefts.len()], self.lefts[patch % self.lefts.len()]]
    }

    /// Sweeps forwards, then backwards, so that a good shift spreads in every direction.
    #[inline(always)]
    fn align(&self, guess: &[Plane; 2]) -> Vec<Shift> {
        let (columns, count) = (self.lefts.len(), self.tops.len() * self.lefts.len());
        let at_centre = |[top, left]: [usize; 2]| {
            [0, 1].map(|axis| guess[axis].row(top + PATCH / 2)[left + PATCH / 2])
        };
        let mut shifts: Vec<_> = (0..count).map(|patch| at_centre(self.corner(patch))).collect();
        for backwards in [false, true] {
            let patch = |visit: usize| if backwards { count - 1 - visit } else { visit };
            for visit in 0..count {
                let beside = (visit % columns > 0).then(|| shifts[patch(visit - 1)]);
                let before = (visit >= columns).then(|| shifts[patch(visit - columns)]);
                let own = patch(visit);
                shifts[own] = Patch::new(self.images, self.slopes, self.corner(own))
                    .align(shifts[own], [beside, before]);
            }
        }
        shifts
    }

    /// Weighted sums of x shift, y shift and 1 over the patches that cover each pixel. A patch
    /// counts for more at the pixels that it explains.
    #[inline(always)]
    fn votes(&self, shifts: &[Shift]) -> [Plane; 3] {
        let height = self.tops[self.tops.len() - 1] + PATCH - self.tops[0];
        let mut votes = [(); 3].map(|()| Plane::zeros(height, self.images[0].width, 0));
        for (patch, &shift) in shifts.iter().enumerate() {
            let [top, left] = self.corner(patch);
            let mut weights = residual(self.images, [top, left], shift);
            weights
                .as_flattened_mut()
                .iter_mut()
                .for_each(|value| *value = value.abs().max(1.0).recip());
            for (votes, value) in votes.iter_mut().zip([shift[0], shift[1], 1.0]) {
                for (y, weights) in weights.iter().enumerate() {
                    let sums = &mut votes.row_mut(top - self.tops[0] + y)[left..][..PATCH];
                    sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += weight * value);
                }
            }
        }
        votes
    }
}
