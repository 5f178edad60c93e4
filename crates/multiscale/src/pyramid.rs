use candle_core::Tensor;
use nextframe_kernels::{Interpolation, avg_pool2d, resize};

use crate::{Error, Result};

/// `[batch, time, channel, height, width]` frames at `scales` resolutions, coarsest first.
///
/// Each is the 2x2 average of the next, with odd sizes rounded up. These are the targets for
/// [`Generator::forward_scales`](crate::Generator::forward_scales).
pub fn pyramid(frames: &Tensor, scales: usize) -> Result<Vec<Tensor>> {
    let Ok((_, time @ 1.., ..)) = frames.dims5() else {
        return Err(Error::shape("pyramid", "[batch, time, channel, height, width]", frames));
    };
    levels(frames.flatten(1, 2)?, scales)?.iter().map(|level| split_time(level, time)).collect()
}

/// The pyramid of frames that are stacked as channels.
pub(crate) fn levels(mut images: Tensor, scales: usize) -> Result<Vec<Tensor>> {
    let mut levels = Vec::new();
    for scale in 0..scales {
        if scale > 0 {
            let (_, _, height, width) = images.dims4()?;
            images = avg_pool2d(
                &images.pad_with_same(2, 0, height % 2)?.pad_with_same(3, 0, width % 2)?,
                2,
                2,
            )?;
        }
        levels.insert(0, images.clone());
    }
    Ok(levels)
}

/// Doubles `coarse` to the size of `fine`, the next level of its pyramid.
pub(crate) fn upsample(
    coarse: &Tensor,
    fine: &Tensor,
    interpolation: Interpolation,
) -> Result<Tensor> {
    let doubled = resize(coarse, 2 * coarse.dim(2)?, 2 * coarse.dim(3)?, interpolation)?;
    Ok(doubled.narrow(2, 0, fine.dim(2)?)?.narrow(3, 0, fine.dim(3)?)?)
}

pub(crate) fn split_time(images: &Tensor, time: usize) -> Result<Tensor> {
    let (batch, stacked, height, width) = images.dims4()?;
    Ok(images.reshape((batch, time, stacked / time, height, width))?)
}
