//! The guided generator's forward pass.

use std::iter::repeat;

use candle_core::Tensor;
use nextframe_kernels::{Conv2d, Interpolation, abs, conv2d_chain};

use crate::Result;
use crate::pyramid::{levels, upsample};

/// Changes between frames are small, so the networks read and write them this much larger.
const GAIN: f64 = 8.0;
/// Added to the size of a change, after the gain, before its logarithm is taken.
const FLOOR: f64 = 0.01;
/// Where frames change by less than this on average, corrections fade out in proportion.
const STILL: f64 = 1.0 / 255.0;

/// Each scale's prediction in `[0, 1]`, with frames stacked as channels.
pub(crate) fn correct(
    networks: &[Vec<Conv2d>],
    context: &Tensor,
    guide: &Tensor,
    frames_out: usize,
) -> Result<Vec<Tensor>> {
    let changes = (changes(context, guide, frames_out)? * GAIN)?;
    let guide = guide.narrow(1, 0, frames_out)?;
    let sizes = mean(&abs(&changes)?, 2)?.squeeze(2)?;
    // Pooling cancels signed changes, so their sizes go in too. On a log scale, a repeated frame
    // stands apart from a slow one.
    let motion = [changes.flatten(1, 2)?, (&sizes + FLOOR)?.log()?.affine(0.5, 1.0)?];
    let pyramid = |images: Tensor| levels(images, networks.len());
    let (motions, guides) = (pyramid(Tensor::cat(&motion, 1)?)?, pyramid(guide.flatten(1, 2)?)?);

    let mut activity = (&pyramid(mean(&sizes, 1)?)?[0] / (GAIN * STILL))?.minimum(1.0)?;
    let (mut predictions, mut correction) = (Vec::new(), guides[0].zeros_like()?);
    for (scale, (network, guide)) in networks.iter().zip(&guides).enumerate() {
        if scale > 0 {
            correction = upsample(&correction, guide, Interpolation::Bilinear)?;
            activity = upsample(&activity, guide, Interpolation::Bilinear)?;
        }
        let estimate = (guide + &correction)?.affine(2.0, -1.0)?;
        let output = conv2d_chain(network, &Tensor::cat(&[&motions[scale], &estimate], 1)?)?;
        correction = (correction + output.broadcast_mul(&(&activity / GAIN)?)?)?;
        predictions.push((guide + &correction)?);
    }
    Ok(predictions)
}

/// Each context frame less the next, where the guide follows the last; then each alternative less
/// the guide.
fn changes(context: &Tensor, guide: &Tensor, frames_out: usize) -> Result<Tensor> {
    let (past, guesses) = (context.chunk(context.dim(1)?, 1)?, guide.chunk(guide.dim(1)?, 1)?);
    let earlier: Vec<_> = past.iter().chain(&guesses[frames_out..]).collect();
    let later: Vec<_> = past[1..].iter().chain(repeat(&guesses[0])).take(earlier.len()).collect();
    Ok((Tensor::cat(&earlier, 1)? - Tensor::cat(&later, 1)?)?)
}

/// The mean along a short `axis`, which is kept. candle's own is slow on any axis but the last.
fn mean(tensor: &Tensor, axis: usize) -> Result<Tensor> {
    let count = tensor.dim(axis)?;
    let add = |sum: Tensor, index| sum + tensor.narrow(axis, index, 1)?;
    Ok(((1..count).try_fold(tensor.narrow(axis, 0, 1)?, add)? / count as f64)?)
}
