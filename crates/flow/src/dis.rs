//! The pyramid: at each level, from the coarsest, search for patches and then refine every pixel.

use candle_core::Tensor;
use nextframe_kernels::{Interpolation, avg_pool2d, cpu, resize};

use crate::patch::PATCH;
use crate::plane::Plane;
use crate::search::search;
use crate::{Error, Result, refine};

/// The thresholds of the search and the refinement are for pixels of this range.
const WHITE: f32 = 255.0;
const LUMA: [f32; 3] = [0.299, 0.587, 0.114];
/// Frames with a shorter side than this are searched at full size, and others from half size.
const HALVED_FROM: usize = 96;

/// The `[1, 2, height, width]` flow between two `[channel, height, width]` frames.
pub(crate) fn flow(frames: [&[f32]; 2], height: usize, width: usize) -> Result<Tensor> {
    let mut levels = vec![grey(frames, height, width)?];
    if height.min(width) < PATCH {
        levels[0] =
            resize(&levels[0], height.max(PATCH), width.max(PATCH), Interpolation::Bilinear)?;
    }
    let mut size = [height, width];
    while size[0].min(size[1]) >= 2 * PATCH && size[0].max(size[1]) >= 3 * PATCH {
        let finer = &levels[levels.len() - 1];
        let is_even = size.iter().all(|side| side % 2 == 0);
        size = size.map(|side| side / 2);
        levels.push(if is_even {
            avg_pool2d(finer, 2, 2)?
        } else {
            resize(finer, size[0], size[1], Interpolation::Bilinear)?
        });
    }
    let mut flow = cpu::tensor(vec![0.0; 2], (1, 2, 1, 1))?;
    for level in levels.iter().skip(usize::from(height.min(width) >= HALVED_FROM)).rev() {
        let (_, _, height, width) = level.dims4()?;
        let planes = |pair: &Tensor, border: usize| {
            let values = cpu::read(pair)?;
            Result::Ok([0, 1].map(|index| {
                Plane::new(
                    &values[index * height * width..][..height * width],
                    height,
                    width,
                    border,
                )
            }))
        };
        let (images, guess) = (planes(level, PATCH)?, planes(&rescale(&flow, height, width)?, 0)?);
        let mut found = search(&images, &guess);
        refine::refine(&images, &mut found);
        flow = Tensor::cat(&[found[0].to_tensor()?, found[1].to_tensor()?], 1)?;
    }
    rescale(&flow, height, width)
}

/// Both frames' brightness, as the channels of one image.
fn grey(frames: [&[f32]; 2], height: usize, width: usize) -> Result<Tensor> {
    let area = height * width;
    let channels = frames[0].len() / area;
    let (values, finite) = cpu::fill_chunks(2 * area, area, |start, grey: &mut [f32]| {
        cpu::vectorized(
            #[inline(always)]
            || {
                for (channel, plane) in frames[start / area].chunks_exact(area).enumerate() {
                    let weight =
                        WHITE * if channels == 3 { LUMA[channel] } else { 1.0 / channels as f32 };
                    grey.iter_mut().zip(plane).for_each(|(grey, value)| *grey += weight * value);
                }
                grey.iter().fold(true, |all, value| all & value.is_finite())
            },
        )
    });
    if finite.contains(&false) {
        return Err(Error::argument("optical flow", "a frame holds a NaN or an infinity"));
    }
    Ok(cpu::tensor(values, (1, 2, height, width))?)
}

/// The same motion at another resolution.
fn rescale(flow: &Tensor, height: usize, width: usize) -> Result<Tensor> {
    let (_, _, old_height, old_width) = flow.dims4()?;
    let component = |axis: usize, size: usize, old_size: usize| {
        flow.narrow(1, axis, 1)? * (size as f64 / old_size as f64)
    };
    let stretched =
        Tensor::cat(&[component(0, width, old_width)?, component(1, height, old_height)?], 1)?;
    resize(&stretched, height, width, Interpolation::Bilinear)
}
