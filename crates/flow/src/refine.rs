//! Variational refinement: trades brightness and gradient constancy against smooth flow.
//!
//! Every term is under the robust penalty `√(x² + ε²)`, so the energy is minimised by repeatedly
//! fixing the penalties' weights and relaxing the linear system that results. All planes here have a
//! border of 1, and loops run straight through it: its links are zero, so it affects no pixel.

use nextframe_kernels::cpu;

use crate::plane::Plane;

const SMOOTHNESS: f32 = 20.0;
const BRIGHTNESS: f32 = 5.0;
const GRADIENT: f32 = 10.0;
const EPSILON_SQUARED: f32 = 1e-6;
/// Keeps the normalisation by a slope's size finite on flat regions.
const FLAT_SQUARED: f32 = 0.01;
const REWEIGHTINGS: usize = 5;
const SWEEPS: usize = 5;
const OVER_RELAXATION: f32 = 1.6;

/// Improves `flow`, which has a border of 1, between the two images.
pub(crate) fn refine(images: &[Plane; 2], flow: &mut [Plane; 2]) {
    cpu::vectorized(
        #[inline(always)]
        || {
            let grid = Grid::new(&flow[0]);
            let constraints = constraints(images, flow);
            let mut system = System::new(&grid);
            let mut next = flow.clone();
            for _ in 0..REWEIGHTINGS {
                system.link(&grid, flow);
                system.weigh(&grid, &constraints, flow);
                for sweep in 0..2 * SWEEPS {
                    system.relax(&grid, sweep % 2, flow, &mut next);
                    std::mem::swap(flow, &mut next);
                }
            }
        },
    );
}

/// The stretch of a plane's values from its first pixel to its last.
struct Grid {
    first: usize,
    len: usize,
    stride: usize,
    /// 1 on pixels and 0 on the border.
    inside: Plane,
    /// [`OVER_RELAXATION`] on the pixels of each colour of a chessboard, and 0 elsewhere.
    colours: [Plane; 2],
}

impl Grid {
    fn new(like: &Plane) -> Self {
        let plane = |value: &dyn Fn(usize) -> f32| {
            let (mut plane, row) = (
                Plane::zeros(like.height, like.width, 1),
                (0..=like.width).map(value).collect::<Vec<_>>(),
            );
            (0..like.height)
                .for_each(|y| plane.row_mut(y).copy_from_slice(&row[y % 2..][..like.width]));
            plane
        };
        let (first, inside) = (like.index(0, 0), plane(&|_| 1.0));
        let colours =
            [0, 1].map(|colour| plane(&|x| if x % 2 == colour { OVER_RELAXATION } else { 0.0 }));
        Self { first, len: like.values.len() - 2 * first, stride: like.stride(), inside, colours }
    }

    #[inline(always)]
    fn own<'a>(&self, plane: &'a Plane) -> &'a [f32] {
        &plane.values[self.first..][..self.len]
    }

    #[inline(always)]
    fn own_mut<'a>(&self, plane: &'a mut Plane) -> &'a mut [f32] {
        &mut plane.values[self.first..][..self.len]
    }

    #[inline(always)]
    fn own_terms<'a>(&self, [a, b, c]: &'a [Plane; 3]) -> [&'a [f32]; 3] {
        [self.own(a), self.own(b), self.own(c)]
    }

    /// Each pixel's links, in the order of [`Self::around`].
    #[inline(always)]
    fn links<'a>(&self, [right, below]: &'a [Plane; 2]) -> [&'a [f32]; 4] {
        [self.around(right)[0], self.own(right), self.around(below)[2], self.own(below)]
    }

    /// Each pixel's neighbour to the left, right, above and below.
    #[inline(always)]
    fn around<'a>(&self, plane: &'a Plane) -> [&'a [f32]; 4] {
        let from = |start: usize| &plane.values[start..][..self.len];
        [
            from(self.first - 1),
            from(self.first + 1),
            from(self.first - self.stride),
            from(self.first + self.stride),
        ]
    }
}

/// `a·u + b·v + c = 0` at each pixel, for its flow `(u, v)`, scaled so that `a² + b² ≈ 1`.
type Constraint = [Plane; 3];

/// Brightness, x-slope and y-slope constancy, made linear about `flow`.
#[inline(always)]
fn constraints(images: &[Plane; 2], flow: &[Plane; 2]) -> [Constraint; 3] {
    let (second, height, width) = (&images[1], flow[0].height, flow[0].width);
    let (mut mean, mut change) = (Plane::zeros(height, width, 1), Plane::zeros(height, width, 1));
    for y in 0..height {
        let (mean, change, first, u, v) =
            (mean.row_mut(y), change.row_mut(y), images[0].row(y), flow[0].row(y), flow[1].row(y));
        for x in 0..width {
            let (at, weights) = second.locate(y as f32 + v[x], x as f32 + u[x], 1);
            let (upper, lower) =
                (&second.values[at..][..2], &second.values[at + second.stride()..][..2]);
            let warped = weights[0] * upper[0]
                + weights[1] * upper[1]
                + weights[2] * lower[0]
                + weights[3] * lower[1];
            (mean[x], change[x]) = (0.5 * (first[x] + warped), warped - first[x]);
        }
    }
    mean.repeat_edges();
    change.repeat_edges();
    let (along, down) = (mean.slope(0, 0.0), mean.slope(1, 0.0));
    let of_along = [along.slope(0, 0.0), along.slope(1, 0.0), change.slope(0, 0.0)];
    let of_down = [of_along[1].clone(), down.slope(1, 0.0), change.slope(1, 0.0)];
    let mut constraints = [[along, down, change], of_along, of_down];
    for [a, b, c] in &mut constraints {
        let terms = a.values.iter_mut().zip(&mut b.values).zip(&mut c.values);
        for (((a, b), c), (u, v)) in terms.zip(flow[0].values.iter().zip(&flow[1].values)) {
            let scale = (*a * *a + *b * *b + FLAT_SQUARED).sqrt().recip();
            (*a, *b, *c) = (*a * scale, *b * scale, (*c - *a * u - *b * v) * scale);
        }
    }
    constraints
}

/// At each pixel, `flow = inverse · (pull + Σ link · neighbour's flow)`.
struct System {
    /// To the neighbour on the right, and to the one below.
    links: [Plane; 2],
    /// xx, xy and yy.
    inverse: [Plane; 3],
    pull: [Plane; 2],
    stiffness: Plane,
}

impl System {
    fn new(grid: &Grid) -> Self {
        let zeros = || Plane::zeros(grid.inside.height, grid.inside.width, 1);
        Self {
            links: [zeros(), zeros()],
            inverse: [zeros(), zeros(), zeros()],
            pull: [zeros(), zeros()],
            stiffness: zeros(),
        }
    }

    #[inline(always)]
    fn link(&mut self, grid: &Grid, flow: &[Plane; 2]) {
        let ([_, u_right, _, u_below], [_, v_right, _, v_below]) =
            (grid.around(&flow[0]), grid.around(&flow[1]));
        let (u, v, inside, [_, has_right, _, has_below]) = (
            grid.own(&flow[0]),
            grid.own(&flow[1]),
            grid.own(&grid.inside),
            grid.around(&grid.inside),
        );
        for (i, stiffness) in grid.own_mut(&mut self.stiffness).iter_mut().enumerate() {
            let across = (u_right[i] - u[i]).powi(2) + (v_right[i] - v[i]).powi(2);
            let down = (u_below[i] - u[i]).powi(2) + (v_below[i] - v[i]).powi(2);
            *stiffness = 0.5 * SMOOTHNESS
                / (has_right[i] * across + has_below[i] * down + EPSILON_SQUARED).sqrt();
        }
        let (own, [_, right, _, below]) = (grid.own(&self.stiffness), grid.around(&self.stiffness));
        for (links, (other, has_other)) in
            self.links.iter_mut().zip([(right, has_right), (below, has_below)])
        {
            for (i, link) in grid.own_mut(links).iter_mut().enumerate() {
                *link = inside[i] * has_other[i] * (own[i] + other[i]);
            }
        }
    }

    #[inline(always)]
    fn weigh(&mut self, grid: &Grid, constraints: &[Constraint; 3], flow: &[Plane; 2]) {
        let ([xx, xy, yy], [pull_u, pull_v]) = (&mut self.inverse, &mut self.pull);
        let [brightness, along, down] = constraints;
        solve_pixels(
            [grid.own_terms(brightness), grid.own_terms(along), grid.own_terms(down)],
            [grid.own(&flow[0]), grid.own(&flow[1])],
            grid.links(&self.links),
            grid.own_mut(xx),
            grid.own_mut(xy),
            grid.own_mut(yy),
            grid.own_mut(pull_u),
            grid.own_mut(pull_v),
        );
    }

    /// Over-relaxes the pixels of one colour, whose neighbours are all of the other.
    #[inline(always)]
    fn relax(
        &self,
        grid: &Grid,
        colour: usize,
        flow: &[Plane; 2],
        [next_u, next_v]: &mut [Plane; 2],
    ) {
        let (links, rate, [xx, xy, yy]) = (
            grid.links(&self.links),
            grid.own(&grid.colours[colour]),
            grid.own_terms(&self.inverse),
        );
        let (u, around_u, pull_u) =
            (grid.own(&flow[0]), grid.around(&flow[0]), grid.own(&self.pull[0]));
        let (v, around_v, pull_v) =
            (grid.own(&flow[1]), grid.around(&flow[1]), grid.own(&self.pull[1]));
        step(
            grid.own_mut(next_u),
            grid.own_mut(next_v),
            #[inline(always)]
            |i| {
                let (mut pull_u, mut pull_v) = (pull_u[i], pull_v[i]);
                for side in 0..4 {
                    pull_u += links[side][i] * around_u[side][i];
                    pull_v += links[side][i] * around_v[side][i];
                }
                let (best_u, best_v) =
                    (xx[i] * pull_u + xy[i] * pull_v, xy[i] * pull_u + yy[i] * pull_v);
                (u[i] + rate[i] * (best_u - u[i]), v[i] + rate[i] * (best_v - v[i]))
            },
        );
    }
}

// Outputs are separate arguments below, which tells the compiler that they alias nothing.

#[inline(always)]
fn step(u: &mut [f32], v: &mut [f32], value: impl Fn(usize) -> (f32, f32)) {
    for (i, (u, v)) in u.iter_mut().zip(v).enumerate() {
        (*u, *v) = value(i);
    }
}

#[inline(always)]
#[expect(clippy::too_many_arguments)]
fn solve_pixels(
    constraints: [[&[f32]; 3]; 3],
    [u, v]: [&[f32]; 2],
    links: [&[f32]; 4],
    inverse_xx: &mut [f32],
    inverse_xy: &mut [f32],
    inverse_yy: &mut [f32],
    pull_u: &mut [f32],
    pull_v: &mut [f32],
) {
    for i in 0..u.len() {
        let mut misses = [0.0; 3];
        for (miss, [a, b, c]) in misses.iter_mut().zip(&constraints) {
            *miss = (a[i] * u[i] + b[i] * v[i] + c[i]).powi(2);
        }
        let brightness = BRIGHTNESS / (misses[0] + EPSILON_SQUARED).sqrt();
        let gradient = GRADIENT / (misses[1] + misses[2] + EPSILON_SQUARED).sqrt();
        let linked = links[0][i] + links[1][i] + links[2][i] + links[3][i] + FLAT_SQUARED;
        let (mut xx, mut xy, mut yy) = (linked, 0.0, linked);
        let (mut to_u, mut to_v) = (FLAT_SQUARED * u[i], FLAT_SQUARED * v[i]);
        for ([a, b, c], weight) in constraints.iter().zip([brightness, gradient, gradient]) {
            let (a, b, c) = (a[i], b[i], c[i]);
            (xx, xy, yy) = (xx + weight * a * a, xy + weight * a * b, yy + weight * b * b);
            (to_u, to_v) = (to_u - weight * a * c, to_v - weight * b * c);
        }
        let scale = (xx * yy - xy * xy).max(linked * linked).recip();
        (inverse_xx[i], inverse_xy[i], inverse_yy[i]) = (yy * scale, -xy * scale, xx * scale);
        (pull_u[i], pull_v[i]) = (to_u, to_v);
    }
}
