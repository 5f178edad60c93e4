//! The input gradient of a strided convolution.
//!
//! Input pixels a stride apart meet the same taps of the kernel. Each such phase is an unstrided
//! convolution of the output's gradient, and one convolution finds them all, as channels.

use super::geometry::Geometry;
use super::slices::Prepared;
use crate::cpu;

pub(super) fn input_gradient(g: &Geometry, gradient: &[f32], weights: &[f32]) -> Vec<f32> {
    let (stride, channels) = (g.stride, g.in_channels);
    let phases = g.kernel.map(|size| size.min(stride));
    let kernel = g.kernel.map(|size| size.div_ceil(stride));
    // This one sees each phase of the padded input as channels of its own.
    let unstrided = Geometry {
        in_channels: phases[0] * phases[1] * channels,
        input: [0, 1].map(|axis| g.output[axis] + kernel[axis] - 1),
        kernel,
        padding: [0; 2],
        stride: 1,
        ..*g
    };
    let filter_len = unstrided.in_channels * unstrided.taps();
    let regroup = |start: usize, filters: &mut [f32]| {
        for (out, filter) in (start / filter_len..).zip(filters.chunks_mut(filter_len)) {
            let weights = &weights[out * channels * g.taps()..];
            for (y, x) in (0..g.taps()).map(|tap| (tap / g.kernel[1], tap % g.kernel[1])) {
                let phase = y % stride * phases[1] + x % stride;
                let first =
                    phase * channels * unstrided.taps() + y / stride * kernel[1] + x / stride;
                for channel in 0..channels {
                    filter[first + channel * unstrided.taps()] =
                        weights[channel * g.taps() + y * g.kernel[1] + x];
                }
            }
        }
    };
    let (regrouped, _) =
        cpu::fill_chunks(unstrided.weight_len(), cpu::chunk_len(filter_len), regroup);
    let by_phase = Prepared::new(unstrided.transpose(), &regrouped).apply(gradient);

    // Each pixel's place and phase along an axis, unless no window covers it.
    let [down, across] = [0, 1].map(|axis| {
        let padded = (0..g.input[axis]).map(|at| at.wrapping_add_signed(g.padding[axis]));
        let is_covered =
            |&(place, phase): &_| place < unstrided.input[axis] && phase < phases[axis];
        padded.map(|at| Some((at / stride, at % stride)).filter(is_covered)).collect::<Vec<_>>()
    });
    let row_len = g.input[1] * channels;
    let interleave = |start: usize, rows: &mut [f32]| {
        for (row, pixels) in (start / row_len..).zip(rows.chunks_mut(row_len)) {
            let Some((y, y_phase)) = down[row % g.input[0]] else { continue };
            let first = (row / g.input[0] * unstrided.input[0] + y) * unstrided.input[1];
            for (pixel, column) in pixels.chunks_mut(channels).zip(&across) {
                let Some((x, x_phase)) = column else { continue };
                let at = (first + x) * unstrided.in_channels
                    + (y_phase * phases[1] + x_phase) * channels;
                pixel.copy_from_slice(&by_phase[at..][..channels]);
            }
        }
    };
    cpu::fill_chunks(g.batch * g.image_len(), cpu::chunk_len(row_len), interleave).0
}
