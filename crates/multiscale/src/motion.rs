//! What a guided generator sees of the changes between its frames.

use candle_core::Tensor;
use nextframe_kernels::{abs, cpu};
use rten_simd::SimdUnaryOp;

use crate::Result;

/// Changes between frames are small, so the networks read and write them this much larger.
pub(crate) const GAIN: f64 = 8.0;
/// Added to the size of a change, after the gain, before its logarithm is taken.
const FLOOR: f64 = 0.01;

/// As channels: the changes, then the logarithm of each one's size, then their mean size.
///
/// The changes are each context frame less the next, where the guide follows the last; then each
/// alternative less the guide. Pooling cancels signed changes, so their sizes go in too. On a log
/// scale, a repeated frame stands apart from a slow one.
pub(crate) fn motion(context: &Tensor, guide: &Tensor, frames_out: usize) -> Result<Tensor> {
    let (past, all) = (context.dim(1)?, context.dim(1)? + guide.dim(1)?);
    let alternatives = (past + frames_out..all).map(|frame| [frame, past]);
    let pairs: Vec<_> = (0..past).map(|frame| [frame, frame + 1]).chain(alternatives).collect();
    if cpu::is_fused([context, guide]) && !context.track_op() && !guide.track_op() {
        fused(context, guide, &pairs)
    } else {
        plain(&Tensor::cat(&[context, guide], 1)?, &pairs)
    }
}

/// `pairs` count through the context's frames and then the guide's.
fn fused(context: &Tensor, guide: &Tensor, pairs: &[[usize; 2]]) -> Result<Tensor> {
    let ((batch, past, channels, height, width), guesses) = (context.dims5()?, guide.dim(1)?);
    let (context, guide, area) = (&*cpu::read(context)?, &*cpu::read(guide)?, height * width);
    let (signed, gain) = (pairs.len() * channels, GAIN as f32);
    let planes = signed + pairs.len() + 1;
    let fill_plane = |image: usize, index: usize, plane: &mut [f32]| {
        let sides = |pair: usize, channel: usize| {
            pairs[pair].map(|frame| match frame.checked_sub(past) {
                None => &context[((image * past + frame) * channels + channel) * area..],
                Some(guess) => &guide[((image * guesses + guess) * channels + channel) * area..],
            })
        };
        let Some(pair) = index.checked_sub(signed) else {
            let [a, b] = sides(index / channels, index % channels);
            return plane
                .iter_mut()
                .zip(a.iter().zip(b))
                .for_each(|(to, (a, b))| *to = gain * (a - b));
        };
        let averaged = if pair < pairs.len() { pair..pair + 1 } else { 0..pairs.len() };
        let share = gain / (averaged.len() * channels) as f32;
        // A part stays in the cache while it is summed.
        for (start, part) in (0..).step_by(1024).zip(plane.chunks_mut(1024)) {
            for [a, b] in averaged
                .clone()
                .flat_map(|pair| (0..channels).map(move |channel| sides(pair, channel)))
            {
                let terms = a[start..].iter().zip(&b[start..]);
                part.iter_mut()
                    .zip(terms)
                    .for_each(|(size, (a, b))| *size += share * (a - b).abs());
            }
            if pair < pairs.len() {
                part.iter_mut().for_each(|size| *size += FLOOR as f32);
                rten_vecmath::Ln {}.map_mut(part);
                part.iter_mut().for_each(|logarithm| *logarithm = 0.5 * *logarithm + 1.0);
            }
        }
    };
    let (values, _) =
        cpu::fill_chunks(batch * planes * area, cpu::chunk_len(area), |start, chunk| {
            for (plane, values) in (start / area..).zip(chunk.chunks_mut(area)) {
                fill_plane(plane / planes, plane % planes, values);
            }
        });
    Ok(cpu::tensor(values, (batch, planes, height, width))?)
}

fn plain(frames: &Tensor, pairs: &[[usize; 2]]) -> Result<Tensor> {
    let side = |side: usize| {
        let chosen = pairs.iter().map(|pair| frames.narrow(1, pair[side], 1));
        Tensor::cat(&chosen.collect::<candle_core::Result<Vec<_>>>()?, 1)
    };
    let changes = ((side(0)? - side(1)?)? * GAIN)?;
    let sizes = abs(&changes)?.mean(2)?;
    let logarithms = (&sizes + FLOOR)?.log()?.affine(0.5, 1.0)?;
    Ok(Tensor::cat(&[changes.flatten(1, 2)?, logarithms, sizes.mean_keepdim(1)?], 1)?)
}

#[cfg(test)]
mod tests {
    use candle_core::DType;
    use nextframe_testing::{assert_close, uniform, values};

    use super::*;

    #[test]
    fn the_fused_planes_are_the_plain_ones() -> Result<()> {
        let frames = uniform((2, 9, 3, 31, 37), 0.0, 1.0, 1);
        let [fused, plain] = [DType::F32, DType::F64].map(|dtype| {
            let frames = frames.to_dtype(dtype)?;
            motion(&frames.narrow(1, 0, 4)?, &frames.narrow(1, 4, 5)?, 2)
        });
        assert_close("motion", &values(&fused?), &values(&plain?), 1e-6);
        Ok(())
    }
}
