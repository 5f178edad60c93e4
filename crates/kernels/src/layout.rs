use candle_core::Tensor;

use crate::error::image_dims;
use crate::{Result, cpu};

/// `[batch, channel, height, width]` to a contiguous `[batch, height, width, channel]`.
pub fn channels_last(images: &Tensor) -> Result<Tensor> {
    let [batch, channels, height, width] = image_dims("channels_last", images)?;
    if !cpu::is_fused([images]) {
        return Ok(images.permute((0, 2, 3, 1))?.contiguous()?);
    }
    let planes = &*cpu::read(images)?;
    let area = height * width;
    let (values, _) =
        cpu::fill_chunks(planes.len(), cpu::chunk_len(width * channels), |start, rows| {
            for (row, pixels) in
                (start / (width * channels)..).zip(rows.chunks_exact_mut(width * channels))
            {
                let first = row / height * channels * area + row % height * width;
                for channel in 0..channels {
                    let source = &planes[first + channel * area..][..width];
                    for (pixel, value) in pixels.chunks_exact_mut(channels).zip(source) {
                        pixel[channel] = *value;
                    }
                }
            }
        });
    let shape = (batch, height, width, channels);
    Ok(cpu::attach_backward("channels_last", [images], values, shape, |_, _, gradient| {
        Ok([Some(channels_first(gradient)?)])
    })?)
}

/// `[batch, height, width, channel]` to a contiguous `[batch, channel, height, width]`.
pub fn channels_first(images: &Tensor) -> Result<Tensor> {
    let [batch, height, width, channels] = image_dims("channels_first", images)?;
    if !cpu::is_fused([images]) {
        return Ok(images.permute((0, 3, 1, 2))?.contiguous()?);
    }
    let pixels = &*cpu::read(images)?;
    let area = height * width;
    // A task takes a cache line's worth of planes, so that each line is fetched once.
    let task_len = cpu::chunk_len(area * channels.min(16));
    let (values, _) = cpu::fill_chunks(pixels.len(), task_len, |start, planes| {
        for y in 0..height {
            for (index, plane) in (start / area..).zip(planes.chunks_exact_mut(area)) {
                let source = &pixels[(index / channels * area + y * width) * channels..];
                for (value, pixel) in
                    plane[y * width..][..width].iter_mut().zip(source.chunks_exact(channels))
                {
                    *value = pixel[index % channels];
                }
            }
        }
    });
    let shape = (batch, channels, height, width);
    Ok(cpu::attach_backward("channels_first", [images], values, shape, |_, _, gradient| {
        Ok([Some(channels_last(gradient)?)])
    })?)
}
