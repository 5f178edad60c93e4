//! Between frames and what the cells read and write.

use candle_core::Tensor;
use nextframe_kernels::{cpu, tanh};
use serde::{Deserialize, Serialize};

use crate::config::{MAX_WIDTH, require, within};
use crate::{EncoderConfig, Error, Result};

/// The frames that a model is built for.
///
/// A model reads `(frame - centre) / spread`. Its outputs are in the frames' own units, and start
/// near `mean`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FrameFormat {
    /// `[channel, height, width]`, or `[features]`. Convolutional cells take any height and width
    /// that are multiples of their patch.
    pub shape: Vec<usize>,
    /// The value that the cells see as zero.
    pub centre: f32,
    /// The distance from it that they see as one.
    pub spread: f32,
    /// The frames' mean value.
    pub mean: f32,
}

impl FrameFormat {
    /// Frames that are read as they are.
    pub fn new(shape: &[usize]) -> Self {
        Self { shape: shape.into(), centre: 0.0, spread: 1.0, mean: 0.5 }
    }

    /// The format that suits a sample of `[batch, time, ..shape]` frames.
    ///
    /// The centre is the median, so a black background stays zero and costs the cells nothing. The
    /// spread is the root mean square distance from it.
    pub fn measure(frames: &Tensor) -> Result<Self> {
        let mut values = cpu::read(frames)?.to_vec();
        if frames.rank() < 3 || values.is_empty() || !values.iter().all(|value| value.is_finite()) {
            return Err(Error::shape("lstm", "finite frames of [batch, time, ..]", frames));
        }
        let count = values.len();
        let centre = *values.select_nth_unstable_by(count / 2, f32::total_cmp).1;
        let mean_of = |term: &dyn Fn(f32) -> f64| {
            values.iter().map(|&value| term(value)).sum::<f64>() / count as f64
        };
        let spread = mean_of(&|value| f64::from(value - centre).powi(2)).sqrt() as f32;
        Ok(Self {
            shape: frames.dims()[2..].into(),
            centre,
            spread: if spread.is_normal() { spread } else { 1.0 },
            mean: mean_of(&f64::from) as f32,
        })
    }
}

/// A format, and the grid of patches that convolutional cells see it as.
#[derive(Clone, Debug)]
pub(crate) struct Frames {
    pub format: FrameFormat,
    patch: Option<usize>,
    input_norm: Option<f64>,
}

impl Frames {
    pub fn new(format: FrameFormat, encoder: Option<&EncoderConfig>) -> Result<Self> {
        encoder.map(EncoderConfig::validate).transpose()?;
        let FrameFormat { ref shape, centre, spread, mean } = format;
        let patch = encoder.and_then(|encoder| encoder.cells.kernel.and(Some(encoder.patch)));
        require(!shape.is_empty(), "a frame needs at least one axis")?;
        within(
            "a frame's size",
            shape.iter().fold(1, |len, &size| size.saturating_mul(len)),
            MAX_WIDTH,
        )?;
        require(
            patch.is_none() || shape.len() == 3,
            format!(
                "convolutional cells need frames of [channel, height, width], got {shape:?}; use dense cells"
            ),
        )?;
        require(
            spread > 0.0 && spread.is_normal() && (centre + mean).is_finite(),
            "the frames' centre, spread and mean must be finite, and the spread above 0",
        )?;
        Ok(Self { format, patch, input_norm: encoder.and_then(|encoder| encoder.input_norm) })
    }

    /// How many values the cells read at each place.
    pub fn width(&self) -> usize {
        match self.patch {
            Some(patch) => self.format.shape[0] * patch * patch,
            None => self.format.shape.iter().product(),
        }
    }

    pub fn check(&self, frames: &Tensor) -> Result<()> {
        let (shape, got) = (&self.format.shape, frames.dims().get(2..).unwrap_or_default());
        let (fits, expected) = match self.patch {
            Some(patch) => (
                matches!(got, &[c, h, w] if c == shape[0] && h % patch == 0 && w % patch == 0),
                format!(
                    "[batch, time, {}, height, width], with sides that are multiples of {patch}",
                    shape[0]
                ),
            ),
            None => (got == shape, format!("[batch, time] frames of {shape:?}")),
        };
        if fits && frames.elem_count() > 0 {
            Ok(())
        } else {
            Err(Error::shape("lstm", expected, frames))
        }
    }

    /// `[batch, time, ..shape]` frames as the cells' inputs: scaled, time first and units last.
    pub fn to_cells(&self, frames: &Tensor) -> Result<Tensor> {
        self.check(frames)?;
        require(frames.dtype().is_float(), format!("expected floats, got {:?}", frames.dtype()))?;
        let inputs = match self.patch {
            Some(patch) => {
                let (batch, time, channels, height, width) = frames.dims5()?;
                let (down, across) = (height / patch, width / patch);
                frames
                    .reshape(&[batch, time, channels, down, patch, across, patch])?
                    .permute([1, 0, 3, 5, 2, 4, 6])?
                    .reshape((time, batch, down, across, self.width()))?
            }
            None => frames.transpose(0, 1)?.flatten_from(2)?,
        };
        // Subtracting first keeps the centre at exactly zero.
        let inputs = affine(&inputs, 1.0, -self.format.centre)?;
        let gain = self.input_norm.map_or(1.0, |norm| norm / (self.width() as f64).sqrt());
        Ok(affine(&inputs, gain as f32 / self.format.spread, 0.0)?)
    }

    /// `[batch, time, ..]` values with their units last, as frames.
    pub fn to_frames(&self, values: &Tensor) -> Result<Tensor> {
        let Some(patch) = self.patch else {
            return Ok(values.reshape([&values.dims()[..2], &self.format.shape].concat())?);
        };
        let ((batch, time, down, across, _), channels) = (values.dims5()?, self.format.shape[0]);
        Ok(values
            .reshape(&[batch, time, down, across, channels, patch, patch])?
            .permute([0, 1, 4, 2, 5, 3, 6])?
            .reshape((batch, time, channels, down * patch, across * patch))?)
    }
}

pub(crate) fn affine(values: &Tensor, scale: f32, shift: f32) -> candle_core::Result<Tensor> {
    if (scale, shift) == (1.0, 0.0) {
        Ok(values.clone())
    } else {
        values.affine(scale.into(), shift.into())
    }
}

/// Through `tanh`, which is vectorised, and finite with its gradient at any logit.
pub(crate) fn sigmoid(logits: &Tensor) -> candle_core::Result<Tensor> {
    tanh(&(logits * 0.5)?)?.affine(0.5, 0.5)
}
