//! The CPU operation on tensors, and its backward pass.

use candle_core::{Result, Tensor};

use super::geometry::Geometry;
use super::slices::gradients;
use super::{Activation, Conv2d};
use crate::cpu;

pub(super) fn convolve(
    layer: &Conv2d,
    images: &Tensor,
    bias: &Tensor,
    geometry: Geometry,
) -> Result<Tensor> {
    let (activation, mut values) = (layer.config.activation, Vec::new());
    layer.prepared(geometry)?.append(
        &geometry,
        &cpu::read(images)?,
        (&cpu::read(bias)?, activation.floor()),
        &mut values,
    );
    let shape = (geometry.batch, geometry.output[0], geometry.output[1], geometry.out_channels);
    cpu::attach_backward(
        "conv2d",
        [images, &layer.weight, bias],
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
    let (gradient, channels) = (cpu::read(gradient)?, geometry.out_channels);
    let (gradient, to_bias) = match activation {
        Activation::Identity => {
            let to_bias = cpu::column_sums(&gradient, channels);
            (gradient, to_bias)
        }
        Activation::Relu => {
            let (passed, to_bias) = through_relu(&gradient, &cpu::read(output)?, channels);
            (passed.into(), to_bias)
        }
    };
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
fn through_relu(gradient: &[f32], output: &[f32], channels: usize) -> (Vec<f32>, Vec<f32>) {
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
                            *passed = if value <= 0.0 { 0.0 } else { slope };
                            *sum += *passed;
                        }
                    }
                },
            );
            sums
        });
    (passed, cpu::column_sums(&sums.concat(), channels))
}
