use std::ops::Range;
use std::sync::OnceLock;

use candle_core::{Device, Tensor};
use nextframe_data::{Frame, Patch, PatchSampler};
use nextframe_kernels::cpu;
use nextframe_losses::Lp;
use nextframe_multiscale::{Generator, GeneratorConfig, pyramid};
use rayon::prelude::*;

use super::guide;
use crate::convert::stack;
use crate::network::number;
use crate::{Result, frames_to_tensor, tensor_to_frame};

/// Patches as tensors in `[0, 1]`.
pub(crate) struct Batch {
    pub context: Tensor,
    /// What really came next, at each of the generator's scales.
    pub targets: Vec<Tensor>,
    guide: Option<Tensor>,
    /// For each patch, the guide's mean squared error on the whole frames.
    pub guide_errors: Option<Tensor>,
}

/// One window's guide, on whole frames.
#[derive(Clone)]
struct Guide {
    frames: Vec<Frame>,
    /// Its mean squared error.
    error: f32,
}

impl Batch {
    /// What `generator` says comes next, at each scale.
    pub fn predict(&self, generator: &Generator) -> Result<Vec<Tensor>> {
        Ok(generator.forward_scales(&self.context, self.guide.as_ref())?)
    }
}

/// Draws the batches for one shape of generator.
pub(crate) struct Batches {
    pub sampler: PatchSampler,
    config: GeneratorConfig,
    /// Each is found when its window is first sampled.
    guides: Vec<OnceLock<Guide>>,
    device: Device,
}

impl Batches {
    pub fn new(sampler: PatchSampler, config: GeneratorConfig, device: &Device) -> Self {
        let guides = vec![OnceLock::new(); sampler.windows()];
        Self { sampler, config, guides, device: device.clone() }
    }

    /// The patches with these `indices`, of all that `step` could draw.
    pub fn draw(&self, step: u64, indices: Range<usize>) -> Result<Batch> {
        let GeneratorConfig { frames_in, frames_out, guided, ref scales, .. } = self.config;
        let patches = cpu::map(indices, |index| self.sampler.sample(step, index));
        let is_unguided = |patch: &&Patch| guided && self.guides[patch.window].get().is_none();
        let unguided: Vec<_> = patches.iter().filter(is_unguided).collect();
        unguided.into_par_iter().try_for_each(|patch| self.find_guide(patch))?;
        let guide = |patch: &Patch| self.guides[patch.window].get();
        let errors: Vec<_> = patches.iter().filter_map(guide).map(|guide| guide.error).collect();
        let cut = |patch: Patch| {
            let guide = guide(&patch).into_iter().flat_map(|guide| &guide.frames);
            patch.pixels_of(&patch.frames.iter().chain(guide).cloned().collect::<Vec<_>>())
        };
        let pixels = cpu::map(patches, cut).into_iter().collect::<nextframe_data::Result<_>>()?;
        let frames = stack(pixels, &self.device)?;
        Ok(Batch {
            guide_errors: guided.then(|| Tensor::new(errors, &self.device)).transpose()?,
            context: frames.narrow(1, 0, frames_in)?,
            targets: pyramid(&frames.narrow(1, frames_in, frames_out)?, scales.len())?,
            guide: guided
                .then(|| frames.narrow(1, frames_in + frames_out, self.config.guide_frames()))
                .transpose()?,
        })
    }

    fn find_guide(&self, patch: &Patch) -> Result<()> {
        let GeneratorConfig { frames_in, frames_out, .. } = self.config;
        let read = frames_in.min(guide::FRAMES_READ);
        let frames = frames_to_tensor(&patch.frames[frames_in - read..], &Device::Cpu)?;
        let (context, future) = (frames.narrow(1, 0, read)?, frames.narrow(1, read, frames_out)?);
        let guide = guide::find(&self.config, &context)?;
        let error = number(&Lp::l2().forward(&guide.narrow(1, 0, frames_out)?, &future)?)? as f32;
        let frames = guide.chunk(guide.dim(1)?, 1)?;
        let frames = frames.iter().map(|frame| tensor_to_frame(frame, patch.frames[0].depth()));
        let frames = frames.collect::<Result<_>>()?;
        self.guides[patch.window].get_or_init(|| Guide { frames, error });
        Ok(())
    }
}
