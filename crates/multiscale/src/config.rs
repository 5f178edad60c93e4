use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const MAX_SCALES: usize = 16;
/// Far above any real model, and low enough that no product of sizes overflows.
const MAX_SIZE: usize = 4096;
const MAX_KERNEL: usize = 63;
const MAX_WEIGHTS: usize = 1 << 30;

/// The network at one scale.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScaleConfig {
    /// The channels of each hidden layer.
    pub widths: Vec<usize>,
    /// The odd kernel size of each convolution: one more than there are hidden layers.
    pub kernels: Vec<usize>,
}

/// The shape of a [`Generator`](crate::Generator).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GeneratorConfig {
    /// The channels of a frame.
    pub channels: usize,
    /// How many frames it reads.
    pub frames_in: usize,
    /// How many frames one pass predicts.
    pub frames_out: usize,
    /// Whether it corrects a guide, such as a flow-warped frame, instead of drawing from nothing.
    pub guided: bool,
    /// The scales, coarsest first. Each has twice the resolution of the one before.
    pub scales: Vec<ScaleConfig>,
}

impl GeneratorConfig {
    /// The paper's Table 1: four RGB frames in, one out, and 12 million weights.
    pub fn paper() -> Self {
        let scale = |widths: &[usize], kernels: &[usize]| ScaleConfig {
            widths: widths.into(),
            kernels: kernels.into(),
        };
        let scales = vec![
            scale(&[128, 256, 128], &[3, 3, 3, 3]),
            scale(&[128, 256, 128], &[5, 3, 3, 5]),
            scale(&[128, 256, 512, 256, 128], &[5, 3, 3, 3, 3, 5]),
            scale(&[128, 256, 512, 256, 128], &[7, 5, 5, 5, 5, 7]),
        ];
        Self { channels: 3, frames_in: 4, frames_out: 1, guided: false, scales }
    }

    /// Table 1 at an eighth of the width, as in the authors' training script. It suits a CPU.
    pub fn narrow() -> Self {
        let mut config = Self::paper();
        config.scales.iter_mut().flat_map(|scale| &mut scale.widths).for_each(|width| *width /= 8);
        config
    }

    /// A guided model for a CPU. A guide leaves only small shifts to undo, so 3x3 kernels are enough.
    pub fn guided() -> Self {
        let scale = |widths: &[usize]| ScaleConfig {
            widths: widths.into(),
            kernels: vec![3; widths.len() + 1],
        };
        let scales =
            vec![scale(&[32; 2]), scale(&[32; 3]), scale(&[32; 3]), scale(&[32, 32, 32, 16])];
        Self { guided: true, scales, ..Self::paper() }
    }

    /// Checks the sizes, as [`Generator::new`](crate::Generator::new) does.
    pub fn validate(&self) -> Result<()> {
        let require = |holds: bool, problem: String| {
            if holds { Ok(()) } else { Err(Error::argument("generator", problem)) }
        };
        let in_range = |name: &str, size: usize, most: usize| {
            require(
                (1..=most).contains(&size),
                format!("{name} must be from 1 to {most}, got {size}"),
            )
        };
        in_range("channels", self.channels, MAX_SIZE)?;
        in_range("frames_in", self.frames_in, MAX_SIZE)?;
        in_range("frames_out", self.frames_out, MAX_SIZE)?;
        in_range("the number of scales", self.scales.len(), MAX_SCALES)?;
        for ScaleConfig { widths, kernels } in &self.scales {
            require(
                kernels.len() == widths.len() + 1,
                format!("widths {widths:?} need {} kernels, got {kernels:?}", widths.len() + 1),
            )?;
            require(
                kernels.iter().all(|kernel| kernel % 2 == 1),
                format!("kernels must be odd, got {kernels:?}"),
            )?;
            widths.iter().try_for_each(|&width| in_range("each width", width, MAX_SIZE))?;
            kernels.iter().try_for_each(|&kernel| in_range("each kernel", kernel, MAX_KERNEL))?;
        }
        let layers = (0..self.scales.len()).flat_map(|scale| self.layers(scale));
        let weights = layers
            .map(|[inputs, outputs, kernel]| (inputs * outputs).saturating_mul(kernel * kernel));
        in_range("the number of weights", weights.fold(0, usize::saturating_add), MAX_WEIGHTS)
    }

    /// The input channels, output channels and kernel size of each convolution at a scale.
    pub(crate) fn layers(&self, scale: usize) -> impl Iterator<Item = [usize; 3]> {
        let ScaleConfig { widths, kernels } = &self.scales[scale];
        let estimated = if scale > 0 || self.guided { self.frames_out } else { 0 };
        let inputs = [(self.frames_in + estimated) * self.channels]
            .into_iter()
            .chain(widths.iter().copied());
        let outputs = widths.iter().copied().chain([self.frames_out * self.channels]);
        inputs
            .zip(outputs)
            .zip(kernels)
            .map(|((inputs, outputs), &kernel)| [inputs, outputs, kernel])
    }
}
