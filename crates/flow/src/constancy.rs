//! What brightness and its slopes say of the flow, near a first estimate.

use nextframe_kernels::cpu;

use crate::board::{Board, split};
use crate::plane::Plane;

/// Keeps the normalisation by a slope's size finite on flat regions.
pub(crate) const FLAT_SQUARED: f32 = 0.01;
/// The fewest pixels whose warp repays a task.
const TASK_PIXELS: usize = 1 << 11;

/// Brightness, x-slope and y-slope constancy, made linear about `flow`. Each is `a·u + b·v + c = 0`
/// at each pixel, for its flow `(u, v)`, scaled so that `a² + b² ≈ 1`.
pub(crate) fn constraints(images: &[Plane; 2], flow: &[Plane; 2]) -> Vec<[Board; 3]> {
    let [mean, change] = mean_and_change(images, flow);
    cpu::map([None, Some(0), Some(1)], |axis| {
        cpu::vectorized(
            #[inline(always)]
            || {
                let (image, mut c) = match axis {
                    Some(axis) => (&mean.slope(axis, 0.0), change.slope(axis, 0.0)),
                    None => (&mean, change.clone()),
                };
                let (mut a, mut b) = (image.slope(0, 0.0), image.slope(1, 0.0));
                let terms = a.values.iter_mut().zip(&mut b.values).zip(&mut c.values);
                for (((a, b), c), (u, v)) in terms.zip(flow[0].values.iter().zip(&flow[1].values)) {
                    let scale = (*a * *a + *b * *b + FLAT_SQUARED).sqrt().recip();
                    (*a, *b, *c) = (*a * scale, *b * scale, (*c - *a * u - *b * v) * scale);
                }
                [a, b, c].map(|term| split(&term))
            },
        )
    })
}

/// Of the first image and the second, read along the flow.
fn mean_and_change([first, second]: &[Plane; 2], flow: &[Plane; 2]) -> [Plane; 2] {
    let (height, width, stride) = (flow[0].height, flow[0].width, flow[0].stride());
    let mut planes = [Plane::zeros(height, width, 1), Plane::zeros(height, width, 1)];
    let step = TASK_PIXELS.div_ceil(width);
    let [means, changes] =
        planes.each_mut().map(|plane| plane.values[stride + 1..].chunks_mut(step * stride));
    cpu::map(cpu::ranges(height, step).zip(means.zip(changes)), |(rows, (means, changes))| {
        for (y, (mean, change)) in
            rows.zip(means.chunks_mut(stride).zip(changes.chunks_mut(stride)))
        {
            let pixels = first.row(y).iter().zip(flow[0].row(y).iter().zip(flow[1].row(y)));
            for (x, ((mean, change), (first, (u, v)))) in
                (0i32..).zip(mean.iter_mut().zip(change).zip(pixels))
            {
                let (at, [down, right]) = second.locate(y as f32 + v, x as f32 + u, 1);
                let corners = &second.values[at..][..second.stride() + 2];
                let [upper, lower] = [0, second.stride()]
                    .map(|at| corners[at] + right * (corners[at + 1] - corners[at]));
                let warped = upper + down * (lower - upper);
                (*mean, *change) = (0.5 * (first + warped), warped - first);
            }
        }
    });
    planes.iter_mut().for_each(Plane::repeat_edges);
    planes
}
