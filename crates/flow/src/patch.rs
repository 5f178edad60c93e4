//! One patch's descent, by Gauss-Newton steps. Brightness offsets are ignored.

use nextframe_kernels::cpu::{Chunk, Row, sum_lanes};
use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use crate::plane::Plane;

pub(crate) const PATCH: usize = 8;
const AREA: f32 = (PATCH * PATCH) as f32;
/// The most steps that a patch takes in each of the two sweeps.
const STEPS: usize = 12;
/// A step shorter than this, in pixels, ends the descent.
const SETTLED: f32 = 0.01;

/// A shift in pixels, x first.
pub(crate) type Shift = [f32; 2];
type Block = [[f32; PATCH]; PATCH];

#[inline(always)]
fn is_within(a: Shift, b: Shift, distance: f32) -> bool {
    (a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2) <= distance * distance
}

/// Whether a descent from one would end where a descent from the other does.
#[inline(always)]
fn are_alike(a: Shift, b: Shift) -> bool {
    is_within(a, b, SETTLED)
}

#[inline(always)]
pub(crate) fn block(plane: &Plane, [top, left]: [usize; 2]) -> Block {
    let (mut block, values) = ([[0.0; PATCH]; PATCH], &plane.values[plane.index(top, left)..]);
    for (y, row) in block.iter_mut().enumerate() {
        row.copy_from_slice(&values[y * plane.stride()..][..PATCH]);
    }
    block
}

/// What the second image, shifted, has in excess of a patch's `pixels`.
#[inline(always)]
pub(crate) fn residual<I: Isa>(
    isa: I,
    chunk: Chunk<I>,
    pixels: &Block,
    second: &Plane,
    [y, x]: [f32; 2],
) -> [I::F32; PATCH] {
    let (ops, (start, [down, right])) = (isa.f32(), second.locate(y, x, PATCH));
    let (down, right) = (ops.splat(down), ops.splat(right));
    let mut rows = [ops.zero(); PATCH + 1];
    for (y, row) in rows.iter_mut().enumerate() {
        let line = &second.values[start + y * second.stride()..][..=PATCH];
        let (before, after) = (chunk.load(line), chunk.load(&line[1..]));
        *row = ops.mul_add(right, ops.sub(after, before), before);
    }
    let mut residual = [ops.zero(); PATCH];
    for (y, excess) in residual.iter_mut().enumerate() {
        let upper = ops.sub(rows[y], chunk.load(&pixels[y]));
        *excess = ops.mul_add(down, ops.sub(rows[y + 1], rows[y]), upper);
    }
    residual
}

/// A shift, how badly it fits, and the step that should better it.
#[derive(Clone, Copy)]
pub(crate) struct Fit {
    pub shift: Shift,
    cost: f32,
    step: Shift,
}

impl Fit {
    /// Along a straight edge every shift fits alike, and rounding must not choose among them.
    #[inline(always)]
    fn is_better_than(&self, other: Self) -> bool {
        self.cost < other.cost * (1.0 - 1e-4) - 1e-2
    }

    /// Whether it would stay where it is, among these neighbours.
    #[inline(always)]
    pub fn is_settled(&self, neighbours: [Option<Shift>; 2]) -> bool {
        are_alike(self.step, [0.0; 2])
            && neighbours.into_iter().flatten().all(|shift| are_alike(shift, self.shift))
    }
}

/// A patch of the first image, with what its descent needs.
pub(crate) struct Patch<'a, I: Isa> {
    isa: I,
    row: Row<I>,
    second: &'a Plane,
    corner: [f32; 2],
    pixels: Block,
    /// The slopes along x and y, and their means.
    slopes: [Block; 2],
    means: [f32; 2],
    /// The inverse Hessian's xx, xy and yy.
    inverse: [f32; 3],
}

impl<'a, I: Isa> Patch<'a, I> {
    #[inline(always)]
    pub fn new(isa: I, images: &'a [Plane; 2], slopes: &[Plane], corner: [usize; 2]) -> Self {
        let (ops, row) = (isa.f32(), Row::new(isa, PATCH));
        let slopes = [block(&slopes[0], corner), block(&slopes[1], corner)];
        let [mut x, mut y, mut xx, mut xy, mut yy] = [ops.zero(); 5];
        for chunk in row {
            for (along, down) in slopes[0].iter().zip(&slopes[1]) {
                let (along, down) = (chunk.load(along), chunk.load(down));
                (x, y) = (ops.add(x, along), ops.add(y, down));
                (xx, yy) = (ops.mul_add(along, along, xx), ops.mul_add(down, down, yy));
                xy = ops.mul_add(along, down, xy);
            }
        }
        let (x, y) = (sum_lanes(x), sum_lanes(y));
        let (xx, yy) = (sum_lanes(xx) - x * x / AREA, sum_lanes(yy) - y * y / AREA);
        // A little damping keeps a flat patch, or one with a straight edge, from sliding away.
        let damping = 1.0 + 1e-3 * (xx + yy);
        let (xx, xy, yy) = (xx + damping, sum_lanes(xy) - x * y / AREA, yy + damping);
        let scale = (xx * yy - xy * xy).recip();
        Self {
            isa,
            row,
            second: &images[1],
            corner: [corner[0] as f32, corner[1] as f32],
            pixels: block(&images[0], corner),
            slopes,
            means: [x / AREA, y / AREA],
            inverse: [yy * scale, -xy * scale, xx * scale],
        }
    }

    #[inline(always)]
    pub fn fit(&self, shift: Shift) -> Fit {
        let (ops, at) = (self.isa.f32(), [self.corner[0] + shift[1], self.corner[1] + shift[0]]);
        let [mut total, mut squares, mut along, mut down] = [ops.zero(); 4];
        for chunk in self.row {
            let residual = residual(self.isa, chunk, &self.pixels, self.second, at);
            for (y, excess) in residual.into_iter().enumerate() {
                (total, squares) = (ops.add(total, excess), ops.mul_add(excess, excess, squares));
                along = ops.mul_add(chunk.load(&self.slopes[0][y]), excess, along);
                down = ops.mul_add(chunk.load(&self.slopes[1][y]), excess, down);
            }
        }
        let (total, [xx, xy, yy]) = (sum_lanes(total), self.inverse);
        let pull =
            [sum_lanes(along) - self.means[0] * total, sum_lanes(down) - self.means[1] * total];
        Fit {
            shift,
            cost: sum_lanes(squares) - total * total / AREA,
            step: [xx * pull[0] + xy * pull[1], xy * pull[0] + yy * pull[1]],
        }
    }

    /// The best of `own` and its neighbours' shifts.
    #[inline(always)]
    pub fn choose(&self, own: Fit, neighbours: [Option<Shift>; 2]) -> Fit {
        let mut best = own;
        for shift in neighbours.into_iter().flatten() {
            if !are_alike(shift, best.shift) {
                let fit = self.fit(shift);
                if fit.is_better_than(best) {
                    best = fit;
                }
            }
        }
        best
    }

    #[inline(always)]
    pub fn descend(&self, start: Fit) -> Fit {
        let mut best = start;
        for _ in 0..STEPS {
            let shift = [best.shift[0] - best.step[0], best.shift[1] - best.step[1]];
            if are_alike(shift, best.shift) {
                break;
            }
            let fit = self.fit(shift);
            if !fit.is_better_than(best) {
                // That step need not be tried again.
                best.step = [0.0; 2];
                break;
            }
            best = fit;
        }
        // A patch that has left its own footprint has found something else.
        if is_within(best.shift, start.shift, PATCH as f32) { best } else { start }
    }
}
