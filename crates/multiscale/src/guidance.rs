//! The guided generator's forward pass.

use candle_core::Tensor;
use nextframe_kernels::{Conv2d, Interpolation, conv2d_chain};

use crate::Result;
use crate::motion::{GAIN, motion};
use crate::pyramid::{levels, upsample};

/// Where frames change by less than this on average, corrections fade out in proportion.
const STILL: f64 = 1.0 / 255.0;

/// Each scale's prediction in `[0, 1]`, with frames stacked as channels.
pub(crate) fn correct(
    networks: &[Vec<Conv2d>],
    context: &Tensor,
    guide: &Tensor,
    frames_out: usize,
) -> Result<Vec<Tensor>> {
    let pyramid = |images: Tensor| levels(images, networks.len());
    let motions = pyramid(motion(context, guide, frames_out)?)?;
    let guides = pyramid(guide.narrow(1, 0, frames_out)?.flatten(1, 2)?)?;
    let seen = motions[0].dim(1)? - 1;
    let mut activity = (motions[0].narrow(1, seen, 1)? / (GAIN * STILL))?.minimum(1.0)?;
    let (mut predictions, mut correction) = (Vec::new(), guides[0].zeros_like()?);
    for (scale, ((network, guide), motion)) in networks.iter().zip(&guides).zip(motions).enumerate()
    {
        if scale > 0 {
            correction = upsample(&correction, guide, Interpolation::Bilinear)?;
            activity = upsample(&activity, guide, Interpolation::Bilinear)?;
        }
        let estimate = (guide + &correction)?.affine(2.0, -1.0)?;
        let inputs = Tensor::cat(&[motion.narrow(1, 0, seen)?, estimate], 1)?;
        drop(motion);
        let output = conv2d_chain(network, &inputs)?;
        correction = (correction + output.broadcast_mul(&(&activity / GAIN)?)?)?;
        predictions.push((guide + &correction)?);
    }
    Ok(predictions)
}
