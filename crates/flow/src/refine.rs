//! Variational refinement: trades brightness and gradient constancy against smooth flow.
//!
//! Every term is under the robust penalty `√(x² + ε²)`, so the energy is minimised by repeatedly
//! fixing the penalties' weights and relaxing the linear system that results. The border's links are
//! zero, so it affects no pixel.

use crate::board::{Board, Cells, join, split};
use crate::constancy::{FLAT_SQUARED, constraints};
use crate::plane::Plane;

const SMOOTHNESS: f32 = 20.0;
const BRIGHTNESS: f32 = 5.0;
const GRADIENT: f32 = 10.0;
const EPSILON_SQUARED: f32 = 1e-6;
const REWEIGHTINGS: usize = 5;
const SWEEPS: usize = 5;
const OVER_RELAXATION: f32 = 1.6;

/// Improves `flow`, which has a border of 1, between the two images.
pub(crate) fn refine(images: &[Plane; 2], flow: &mut [Plane; 2]) {
    let (colours, mut system) =
        ([0, 1].map(|colour| Cells::of(&flow[0], colour)), System::new(images, flow));
    for _ in 0..REWEIGHTINGS {
        colours.into_iter().for_each(|cells| system.stiffen(cells));
        colours.into_iter().for_each(|cells| system.link(cells));
        colours.into_iter().for_each(|cells| system.weigh(cells));
        for _ in 0..SWEEPS {
            colours.into_iter().for_each(|cells| system.relax(cells));
        }
    }
    system.flow.iter().zip(flow).for_each(|(board, plane)| join(board, plane));
}

/// At each pixel, `flow = inverse · (pull + Σ link · neighbour's flow)`.
struct System {
    flow: [Board; 2],
    constraints: Vec<[Board; 3]>,
    /// 1 on pixels and 0 on the border.
    inside: Board,
    stiffness: Board,
    /// To the neighbour on the right, and to the one below.
    links: [Board; 2],
    /// xx, xy and yy.
    inverse: [Board; 3],
    pull: [Board; 2],
}

impl System {
    fn new(images: &[Plane; 2], flow: &[Plane; 2]) -> Self {
        let mut inside = Plane::zeros(flow[0].height, flow[0].width, 1);
        (0..inside.height).for_each(|y| inside.row_mut(y).fill(1.0));
        let inside = split(&inside);
        let zeros = || inside.each_ref().map(|colour| vec![0.0; colour.len()]);
        Self {
            flow: flow.each_ref().map(split),
            constraints: constraints(images, flow),
            stiffness: zeros(),
            links: [zeros(), zeros()],
            inverse: [zeros(), zeros(), zeros()],
            pull: [zeros(), zeros()],
            inside,
        }
    }

    fn stiffen(&mut self, cells: Cells) {
        let ([u, v], inside) = (&self.flow, &self.inside);
        cells.update(
            [&mut self.stiffness[cells.colour]],
            #[inline(always)]
            |cells, [stiffness]| {
                let ([_, u_right, _, u_below], [_, v_right, _, v_below]) =
                    (cells.around(u), cells.around(v));
                let (u, v, [_, has_right, _, has_below]) =
                    (cells.own(u), cells.own(v), cells.around(inside));
                for (i, stiffness) in stiffness[..cells.len()].iter_mut().enumerate() {
                    let across = (u_right[i] - u[i]).powi(2) + (v_right[i] - v[i]).powi(2);
                    let down = (u_below[i] - u[i]).powi(2) + (v_below[i] - v[i]).powi(2);
                    *stiffness = 0.5 * SMOOTHNESS
                        / (has_right[i] * across + has_below[i] * down + EPSILON_SQUARED).sqrt();
                }
            },
        );
    }

    fn link(&mut self, cells: Cells) {
        let (stiffness, inside) = (&self.stiffness, &self.inside);
        cells.update(
            self.links.each_mut().map(|links| &mut links[cells.colour]),
            #[inline(always)]
            |cells, [to_right, to_below]| {
                let ([_, right, _, below], [_, has_right, _, has_below]) =
                    (cells.around(stiffness), cells.around(inside));
                let (own, inside) = (cells.own(stiffness), cells.own(inside));
                update_pairs(
                    cells,
                    to_right,
                    to_below,
                    #[inline(always)]
                    |i, _| {
                        [
                            inside[i] * has_right[i] * (own[i] + right[i]),
                            inside[i] * has_below[i] * (own[i] + below[i]),
                        ]
                    },
                );
            },
        );
    }

    fn weigh(&mut self, cells: Cells) {
        let ([xx, xy, yy], [pull_u, pull_v]) = (&mut self.inverse, &mut self.pull);
        let [brightness, along, down] = [0, 1, 2].map(|index| &self.constraints[index]);
        let ([u, v], links) = (&self.flow, &self.links);
        cells.update(
            [xx, xy, yy, pull_u, pull_v].map(|board| &mut board[cells.colour]),
            #[inline(always)]
            |cells, [xx, xy, yy, pull_u, pull_v]| {
                let len = cells.len();
                solve_pixels(
                    [terms(cells, brightness), terms(cells, along), terms(cells, down)],
                    [cells.own(u), cells.own(v)],
                    links_around(cells, links),
                    &mut xx[..len],
                    &mut xy[..len],
                    &mut yy[..len],
                    &mut pull_u[..len],
                    &mut pull_v[..len],
                );
            },
        );
    }

    /// Over-relaxes the pixels of one colour, whose neighbours are all of the other.
    fn relax(&mut self, cells: Cells) {
        let [(u, other_u), (v, other_v)] = self
            .flow
            .each_mut()
            .map(|[even, odd]| if cells.colour == 0 { (even, &*odd) } else { (odd, &*even) });
        let (links, inverse, pull) = (&self.links, &self.inverse, &self.pull);
        cells.update(
            [u, v],
            #[inline(always)]
            |cells, [u, v]| {
                let (links, [xx, xy, yy]) = (links_around(cells, links), terms(cells, inverse));
                let (around_u, pull_u) = (cells.among(other_u), cells.own(&pull[0]));
                let (around_v, pull_v) = (cells.among(other_v), cells.own(&pull[1]));
                update_pairs(
                    cells,
                    u,
                    v,
                    #[inline(always)]
                    |i, [u, v]| {
                        let (mut pull_u, mut pull_v) = (pull_u[i], pull_v[i]);
                        for side in 0..4 {
                            pull_u += links[side][i] * around_u[side][i];
                            pull_v += links[side][i] * around_v[side][i];
                        }
                        let (best_u, best_v) =
                            (xx[i] * pull_u + xy[i] * pull_v, xy[i] * pull_u + yy[i] * pull_v);
                        [u + OVER_RELAXATION * (best_u - u), v + OVER_RELAXATION * (best_v - v)]
                    },
                );
            },
        );
    }
}

#[inline(always)]
fn terms(cells: Cells, [a, b, c]: &[Board; 3]) -> [&[f32]; 3] {
    [cells.own(a), cells.own(b), cells.own(c)]
}

/// Each cell's links, in the order of [`Cells::around`].
#[inline(always)]
fn links_around(cells: Cells, [right, below]: &[Board; 2]) -> [&[f32]; 4] {
    [cells.around(right)[0], cells.own(right), cells.around(below)[2], cells.own(below)]
}

// Outputs are separate arguments below, which tells the compiler that they alias nothing.

#[inline(always)]
fn update_pairs(
    cells: Cells,
    a: &mut [f32],
    b: &mut [f32],
    value: impl Fn(usize, [f32; 2]) -> [f32; 2],
) {
    for (i, (a, b)) in a[..cells.len()].iter_mut().zip(&mut b[..cells.len()]).enumerate() {
        [*a, *b] = value(i, [*a, *b]);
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
