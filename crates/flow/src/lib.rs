//! Dense optical flow, and the prediction that it gives without any learning.
//!
//! The flow is Dense Inverse Search (Kroeger, Timofte, Dai and Van Gool, 2016). It runs on the CPU
//! and has no gradient. Frames are `[batch, channel, height, width]`, with pixels in `[0, 1]`.
//!
//! ```
//! use candle_core::{Device, IndexOp, Tensor};
//!
//! // A pattern that moves two pixels to the right each frame.
//! let frame = |time: usize| {
//!     let wave = move |i: usize| (i % 64) as f32 - 2.0 * time as f32;
//!     let pixels = (0..64 * 64).map(|i| 0.5 + 0.4 * (wave(i) / 4.0).sin() * ((i / 64) as f32 / 5.0).cos());
//!     Tensor::from_iter(pixels, &Device::Cpu)?.reshape((1, 1, 64, 64))
//! };
//! let flow = nextframe_flow::dense_flow(&frame(0)?, &frame(1)?)?;
//! assert!((flow.i((0, 0, 32, 32))?.to_scalar::<f32>()? - 2.0).abs() < 0.1);
//!
//! let predicted = nextframe_flow::extrapolate(&frame(0)?, &frame(1)?)?;
//! let error = (predicted - frame(2)?)?.abs()?.mean_all()?.to_scalar::<f32>()?;
//! assert!(error < 0.01);
//! # Ok::<(), candle_core::Error>(())
//! ```

mod board;
mod constancy;
mod dis;
mod patch;
mod plane;
mod refine;
mod search;

use candle_core::Tensor;
pub use nextframe_kernels::{Error, Result};
use nextframe_kernels::{clamp_to_unit, cpu, warp};
use rayon::prelude::*;

/// A pixel moves if its flow is longer than this many pixels.
const MOVING: f64 = 0.5;

/// Where each pixel of `from` is in `to`: `[batch, 2, height, width]` in pixels, x first, as `f32`.
///
/// Three channels are read as RGB and matched on luma; any other number are averaged.
pub fn dense_flow(from: &Tensor, to: &Tensor) -> Result<Tensor> {
    const OP: &str = "optical flow";
    let (batch, channels, height, width) = match from.dims4() {
        Ok(dims) if from.elem_count() > 0 => dims,
        _ => {
            return Err(Error::shape(
                OP,
                "non-empty frames of [batch, channel, height, width]",
                from,
            ));
        }
    };
    if to.dims() != from.dims() {
        return Err(Error::shape(OP, format!("two frames of one shape, {:?}", from.dims()), to));
    }
    if !(from.dtype().is_float() && to.dtype().is_float()) {
        return Err(Error::argument(OP, "expected floats in [0, 1]"));
    }
    let (firsts, seconds, len) = (cpu::read(from)?, cpu::read(to)?, channels * height * width);
    let pairs = firsts.par_chunks(len).zip(seconds.par_chunks(len));
    let mut flows =
        pairs.map(|(from, to)| dis::flow([from, to], height, width)).collect::<Result<Vec<_>>>()?;
    let flow = if batch == 1 { flows.swap_remove(0) } else { Tensor::cat(&flows, 0)? };
    Ok(flow.to_device(from.device())?)
}

/// The frame after `last`, if every pixel keeps the velocity that it had since `previous`.
///
/// This is the paper's optical flow baseline. The result is clamped to `[0, 1]`.
pub fn extrapolate(previous: &Tensor, last: &Tensor) -> Result<Tensor> {
    let backwards = dense_flow(last, previous)?.to_dtype(last.dtype())?;
    clamp_to_unit(&warp(last, &backwards)?)
}

/// Which pixels of `last` moved more than half a pixel since `previous`: `[batch, 1, height, width]`
/// of `u8`, 1 where they did.
pub fn moving_mask(previous: &Tensor, last: &Tensor) -> Result<Tensor> {
    let squares = dense_flow(last, previous)?.sqr()?;
    Ok((squares.narrow(1, 0, 1)? + squares.narrow(1, 1, 1)?)?.gt(MOVING * MOVING)?)
}
