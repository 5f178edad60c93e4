//! Holding a still scene still. Flow would take its noise for motion, and a rollout would amplify it.

use candle_core::{IndexOp, Tensor};
use nextframe_kernels::{abs, cpu};
use nextframe_multiscale::pyramid;

use crate::Result;

/// The coarsest of this many scales averages blocks of 8x8 pixels.
const SCALES: usize = 4;
/// The change that counts as noise, as a share of the picture's contrast. Compression changes a still
/// picture's blocks by about half of this.
const NOISE: f32 = 3.0 / 255.0;

/// `future`, with the last frame in its place for each clip of `context` in which nothing moves.
pub(crate) fn hold(context: &Tensor, future: &Tensor) -> Result<Tensor> {
    let choose = |clip: usize| {
        let (past, future) = (context.narrow(0, clip, 1)?, future.narrow(0, clip, 1)?);
        let last = past.narrow(1, past.dim(1)? - 1, 1)?;
        Ok(if is_still(&past)? { last.broadcast_as(future.shape())? } else { future })
    };
    Ok(Tensor::cat(&(0..context.dim(0)?).map(choose).collect::<Result<Vec<_>>>()?, 0)?)
}

fn is_still(clip: &Tensor) -> Result<bool> {
    let pairs = clip.dim(1)? - 1;
    let changes = abs(&(clip.narrow(1, 1, pairs)? - clip.narrow(1, 0, pairs)?)?)?;
    let blocks = pyramid(&changes, SCALES)?[0].mean((1, 2))?;
    let (darkest, brightest) = bounds(&clip.i((.., pairs))?)?;
    Ok(bounds(&blocks)?.1 <= NOISE * (brightest - darkest))
}

fn bounds(tensor: &Tensor) -> Result<(f32, f32)> {
    let widen = |(low, high): (f32, f32), value: &f32| (low.min(*value), high.max(*value));
    Ok(cpu::read(tensor)?.iter().fold((f32::INFINITY, f32::NEG_INFINITY), widen))
}
