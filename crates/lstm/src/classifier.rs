use candle_core::{D, Device, Tensor};
use candle_nn::{Init, VarBuilder};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::config::{require, within};
use crate::connection::Connection;
use crate::frames::Frames;
use crate::lstm::Feed;
use crate::{ClassifierConfig, FrameFormat, Lstm, Result};

const MAX_CLASSES: usize = 1 << 16;
/// What moves covers little of a grid, so its mean is too faint for the head to learn from unscaled.
const GRID_GAIN: f64 = 32.0;

/// An encoder with a softmax over actions at every step.
///
/// The encoder's weights have the names of an [`EncoderDecoder`](crate::EncoderDecoder)'s, `encoder.*`,
/// so a pretrained one's can be copied in. The rest are `head.weight` and `head.bias`. Convolutional
/// cells are averaged over their grid before the head. The head starts at zero, so that it does not
/// pull a pretrained encoder towards random weights.
#[derive(Clone, Debug)]
pub struct Classifier {
    dropout: f64,
    frames: Frames,
    encoder: Option<Lstm>,
    head: Connection,
    bias: Tensor,
}

impl Classifier {
    /// A classifier of frames in this `format`.
    pub fn new(format: FrameFormat, config: ClassifierConfig, vb: VarBuilder) -> Result<Self> {
        let ClassifierConfig { classes, dropout, ref encoder } = config;
        within("the number of classes", classes, MAX_CLASSES)?;
        require(
            (0.0..1.0).contains(&dropout),
            format!("dropout must be in [0, 1), got {dropout}"),
        )?;
        let frames = Frames::new(format, encoder.as_ref())?;
        let cells = encoder.as_ref().map(|encoder| &encoder.cells);
        let encoder = cells.map(|cells| Lstm::new(frames.width(), cells.clone(), vb.pp("encoder")));
        let top = cells.and_then(|cells| cells.units.last().copied()).unwrap_or(frames.width());
        Ok(Self {
            encoder: encoder.transpose()?,
            head: Connection::of(vb.get_with_hints(
                (classes, top),
                "head.weight",
                Init::Const(0.0),
            )?),
            bias: vb.get_with_hints(classes, "head.bias", Init::Const(0.0))?,
            dropout,
            frames,
        })
    }

    /// Logits of `[batch, time, classes]`, from `[batch, time, ..shape]` frames.
    ///
    /// In training, give a new `dropout_seed` at each step. With none, nothing is dropped.
    pub fn forward(&self, frames: &Tensor, dropout_seed: Option<u64>) -> Result<Tensor> {
        let dropout = self.dropout;
        let mut rng = dropout_seed.filter(|_| dropout > 0.0).map(ChaCha8Rng::seed_from_u64);
        let mut drop_some = |outputs: Tensor| {
            let Some(rng) = &mut rng else { return Ok(outputs) };
            let scale = (1.0 - dropout).recip() as f32;
            let mask = (0..outputs.elem_count())
                .map(|_| scale * f32::from(rng.random::<f32>() >= dropout as f32));
            let mask = Tensor::from_iter(mask, &Device::Cpu)?.reshape(outputs.shape())?;
            Ok((mask.to_dtype(outputs.dtype())?.to_device(outputs.device())? * outputs)?)
        };
        let mut features = self.frames.to_cells(frames)?;
        if let Some(encoder) = &self.encoder {
            features = encoder.run(Feed::Inputs(&features), None, &mut drop_some)?.0;
        }
        if let Ok((time, batch, down, across, channels)) = features.dims5() {
            // As a product: candle's mean over middle axes is many times slower, and so is its gradient.
            let places = down * across;
            let shares =
                Tensor::ones((time * batch, 1, places), features.dtype(), features.device())?;
            let grids = features.reshape((time * batch, places, channels))?;
            features = (shares * (GRID_GAIN / places as f64))?
                .matmul(&grids)?
                .reshape((time, batch, channels))?;
        }
        self.head.forward(&features.transpose(0, 1)?.contiguous()?, &self.bias)
    }

    /// `[batch, classes]` probabilities, averaged over the steps.
    pub fn probabilities(&self, frames: &Tensor) -> Result<Tensor> {
        Ok(candle_nn::ops::softmax(&self.forward(frames, None)?, D::Minus1)?.mean(1)?)
    }
}
