//! The CPU operation on tensors, and its backward pass.

use candle_core::{Result, Tensor};

use super::Activation;
use super::geometry::Geometry;
use super::slices::{Prepared, gradients};
use crate::cpu;

pub(super) fn convolve(
    images: &Tensor,
    weight: &Tensor,
    bias: &Tensor,
    geometry: Geometry,
    activation: Activation,
) -> Result<Tensor> {
    let values = {
        let (images, weights, bias) = (cpu::read(images)?, cpu::read(weight)?, cpu::read(bias)?);
        let floor = if activation == Activation::Relu { 0.0 } else { f32::NEG_INFINITY };
        Prepared::new(geometry, &weights).run(&images, &bias, floor)
    };
    let shape = (geometry.batch, geometry.output[0], geometry.output[1], geometry.out_channels);
    cpu::attach_backward(
        "conv2d",
        [images, weight, bias],
        values,
        shape,
        move |inputs, output, gradient| backward(&geometry, activation, inputs, output, gradient),
    )
}

fn backward(
    geometry: &Geometry,
    activation: Activation,
    inputs: [&Tensor; 3],
    output: &Tensor,
    gradient: &Tensor,
) -> Result<[Option<Tensor>; 3]> {
    let [wants_images, wants_weights, _] = inputs.map(Tensor::track_op);
    let (images, weights) = (&*cpu::read(inputs[0])?, &*cpu::read(inputs[1])?);
    let (gradient, to_bias) = through_activation(
        &cpu::read(gradient)?,
        &cpu::read(output)?,
        activation,
        geometry.out_channels,
    );

    let (to_images, to_weights) = gradients(
        geometry,
        &gradient,
        wants_images.then_some(weights),
        wants_weights.then_some(images),
    );
    let wrap = |values, input| cpu::gradient_of(input, || Ok(values));
    Ok([wrap(to_images, inputs[0])?, wrap(to_weights, inputs[1])?, wrap(to_bias, inputs[2])?])
}

/// The gradient before the activation, and its sum per channel, which is the bias's gradient.
fn through_activation(
    gradient: &[f32],
    output: &[f32],
    activation: Activation,
    channels: usize,
) -> (Vec<f32>, Vec<f32>) {
    // Sixteen pixels are whole vectors, whatever the number of channels.
    let group = 16 * channels;
    let (passed, sums) =
        cpu::fill_chunks(gradient.len(), cpu::chunk_len(group), |start, passed| {
            let mut sums = vec![0.0; group];
            cpu::vectorized(
                #[inline(always)]
                || {
                    let sources =
                        gradient[start..].chunks(group).zip(output[start..].chunks(group));
                    for (passed, (gradient, output)) in passed.chunks_mut(group).zip(sources) {
                        for (((passed, sum), &slope), &value) in
                            passed.iter_mut().zip(&mut sums).zip(gradient).zip(output)
                        {
                            *passed = if activation == Activation::Relu && value <= 0.0 {
                                0.0
                            } else {
                                slope
                            };
                            *sum += *passed;
                        }
                    }
                },
            );
            sums
        });
    let mut to_bias = vec![0f64; channels];
    for pixel in sums.iter().flat_map(|sums| sums.chunks(channels)) {
        to_bias.iter_mut().zip(pixel).for_each(|(total, sum)| *total += f64::from(*sum));
    }
    (passed, to_bias.into_iter().map(|total| total as f32).collect())
}
