use candle_core::{Device, Tensor};
use ndarray::{ArrayD, s};
use nextframe_data::{Footage, LeftOut, PatchSampler};
use nextframe_kernels::{Error as OpError, cpu};

use crate::convert::stack;
use crate::draw::Draw;
use crate::recipe::invalid;
use crate::{LstmRecipe, Result};

/// Where an LSTM's samples come from.
pub(crate) enum Source {
    /// Patches, cut down to a side that the cells can read.
    Patches(Box<PatchSampler>, usize),
    Sequences(Box<dyn Fn(u64, usize) -> ArrayD<f32> + Send + Sync>),
}

impl Source {
    pub fn patches(recipe: &LstmRecipe, footage: Footage, seed: u64) -> Result<Self> {
        // The sampler wants a future, so an autoencoder's last frame stands in for one.
        let context = recipe.frames_in.min(recipe.window() - 1);
        let sampler =
            PatchSampler::new(footage, context, recipe.window() - context, recipe.sampling, seed)?;
        let (side, patch) = (sampler.side(), recipe.lstm.encoder.patch);
        if side < patch {
            return Err(invalid(
                "given",
                format!("its cells read {patch}x{patch} pixels, and the samples are {side}x{side}"),
            ));
        }
        Ok(Self::Patches(sampler.into(), side / patch * patch))
    }

    /// `[sample, window, ..shape]`.
    pub fn draw(&mut self, draw: Draw, window: usize, device: &Device) -> Result<Tensor> {
        let Draw { step, batch, share } = draw;
        let samples = match self {
            Self::Sequences(sample) => cpu::map(share, |index| sample(step, index)),
            Self::Patches(sampler, side) => {
                let patches = sampler.at(step, batch, share.clone())?;
                let cut = |index| {
                    let pixels = patches.sample(index)?.pixels();
                    Ok(pixels.slice_move(s![.., .., ..*side, ..*side]).into_dyn())
                };
                cpu::map(share, cut).into_iter().collect::<Result<_>>()?
            }
        };
        let frames = stack(samples, device)?;
        if frames.rank() < 3 || frames.dim(1)? != window {
            let expected = format!("a batch of [batch, {window}, ..] samples");
            return Err(OpError::shape("training", expected, &frames).into());
        }
        Ok(frames)
    }

    /// Sequences are known only by some `samples` of them.
    pub fn fingerprint(&self, samples: &Tensor) -> Result<u32> {
        if let Self::Patches(sampler, _) = self {
            return Ok(sampler.fingerprint());
        }
        let bytes: Vec<_> =
            cpu::read(samples)?.iter().flat_map(|value| value.to_le_bytes()).collect();
        Ok(crc32fast::hash(&bytes))
    }

    pub fn left_out(&self) -> &[LeftOut] {
        if let Self::Patches(sampler, _) = self { sampler.left_out() } else { &[] }
    }
}
