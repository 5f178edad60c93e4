use candle_core::Tensor;
use candle_nn::VarBuilder;
use candle_nn::init::{Init, ZERO};
use nextframe_kernels::{Activation, Conv2d, Conv2dConfig, conv2d_chain, cpu, max_pool2d, relu};
use serde::{Deserialize, Serialize};

use crate::limits::{Limits, MAX_KERNEL, MAX_SCALES, MAX_SIZE};
use crate::pyramid::levels;
use crate::{Error, Result};

const OP: &str = "discriminator";

/// The discriminator's network at one scale.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DiscriminatorScale {
    /// The output channels of each unpadded convolution.
    pub widths: Vec<usize>,
    /// The kernel size of each.
    pub kernels: Vec<usize>,
    /// The size of each fully connected layer between them and the logit.
    pub hidden: Vec<usize>,
}

/// The layers of a [`Discriminator`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DiscriminatorConfig {
    /// The variance of a layer's first weights, times its inputs. The presets have He's 2, which
    /// suits Adam. With less, a verdict fades through the layers; but at 2, SGD diverges.
    pub init_variance: f64,
    /// The scales, coarsest first: one for each of the generator's.
    pub scales: Vec<DiscriminatorScale>,
}

impl DiscriminatorConfig {
    /// The paper's Table 1, for patches of 32x32 or more.
    pub fn paper() -> Self {
        Self::with_papers_kernels([
            (&[64], [512, 256]),
            (&[64, 128, 128], [1024, 512]),
            (&[128, 256, 256], [1024, 512]),
            (&[128, 256, 512, 128], [1024, 512]),
        ])
    }

    /// The narrower networks of the authors' training script. They suit a CPU.
    pub fn narrow() -> Self {
        let widths: [&[usize]; 4] = [&[32], &[32, 32, 64], &[32, 32, 64], &[32, 32, 64, 128]];
        Self::with_papers_kernels(widths.map(|widths| (widths, [256, 128])))
    }

    fn with_papers_kernels(sizes: [(&[usize], [usize; 2]); 4]) -> Self {
        let kernels: [&[usize]; 4] = [&[3], &[3, 3, 3], &[5, 5, 5], &[7, 7, 5, 5]];
        let scales =
            sizes.into_iter().zip(kernels).map(|((widths, hidden), kernels)| DiscriminatorScale {
                widths: widths.into(),
                kernels: kernels.into(),
                hidden: hidden.into(),
            });
        Self { init_variance: 2.0, scales: scales.collect() }
    }

    /// Checks the layers against sequences of `[time, channel, height, width]`, as
    /// [`Discriminator::new`] does.
    pub fn validate(&self, sequence: [usize; 4]) -> Result<()> {
        let (limits, [.., height, width]) = (Limits(OP), sequence);
        limits.require(
            self.init_variance > 0.0 && self.init_variance.is_finite(),
            format!("init_variance must be above 0, got {}", self.init_variance),
        )?;
        limits.each("the number of scales", &[self.scales.len()], MAX_SCALES)?;
        limits.each("each size of a sequence", &sequence, MAX_SIZE)?;
        for DiscriminatorScale { widths, kernels, hidden } in &self.scales {
            limits.kernel_count(widths, kernels, widths.len())?;
            limits.each("each width", widths, MAX_SIZE)?;
            limits.each("each kernel", kernels, MAX_KERNEL)?;
            limits.each("each hidden size", hidden, MAX_SIZE)?;
        }
        let fits =
            |side: usize| (0..self.scales.len()).all(|scale| self.side_left(scale, side) > 0);
        let least = (1..MAX_SIZE).find(|&side| fits(side)).unwrap_or(MAX_SIZE);
        limits.require(
            fits(height.min(width)),
            format!("its kernels need patches of at least {least}x{least}, got {width}x{height}"),
        )?;
        limits.weights((0..self.scales.len()).flat_map(|scale| self.layers(scale, sequence)))
    }

    fn is_pooled(&self, scale: usize) -> bool {
        scale + 1 == self.scales.len()
    }

    /// What is left of a frame's side when it reaches a scale's fully connected layers.
    fn side_left(&self, scale: usize, side: usize) -> usize {
        let trimmed = self.scales[scale].kernels.iter().map(|kernel| kernel - 1).sum();
        let side = side.div_ceil(1 << (self.scales.len() - 1 - scale)).saturating_sub(trimmed);
        if self.is_pooled(scale) { side / 2 } else { side }
    }

    /// The inputs, outputs and kernel size of the convolutions, then of the fully connected layers.
    fn layers(&self, scale: usize, [time, channels, height, width]: [usize; 4]) -> Vec<[usize; 3]> {
        let DiscriminatorScale { widths, kernels, hidden } = &self.scales[scale];
        let (mut layers, mut inputs) = (Vec::new(), time * channels);
        for (&outputs, &kernel) in widths.iter().zip(kernels) {
            layers.push([std::mem::replace(&mut inputs, outputs), outputs, kernel]);
        }
        inputs *= self.side_left(scale, height) * self.side_left(scale, width);
        for &outputs in hidden.iter().chain(&[1]) {
            layers.push([std::mem::replace(&mut inputs, outputs), outputs, 1]);
        }
        layers
    }
}

/// Tells whether frames really followed a context, with one network per scale.
///
/// Each network sees the whole sequence, in `[-1, 1]` and stacked as channels. It has unpadded
/// convolutions, a 2x2 max-pool at the finest scale only, then fully connected layers, with ReLU
/// between them all. So, unlike the generator, it is built for one size of frame.
///
/// The weights are named `scales.S.L.weight` and `scales.S.L.bias`, for scale S and layer L.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use candle_nn::VarMap;
/// use nextframe_multiscale::{Discriminator, DiscriminatorConfig, pyramid};
///
/// let vb = nextframe_kernels::seeded_var_builder(&VarMap::new(), 0, DType::F32, &Device::Cpu);
/// let discriminator = Discriminator::new(DiscriminatorConfig::narrow(), [5, 3, 32, 32], vb)?;
/// let clips = Tensor::zeros((8, 5, 3, 32, 32), DType::F32, &Device::Cpu)?;
/// let logits = discriminator.forward(&clips.narrow(1, 0, 4)?, &pyramid(&clips.narrow(1, 4, 1)?, 4)?)?;
/// assert_eq!((logits.len(), logits[0].dims()), (4, &[8][..]));
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Discriminator {
    config: DiscriminatorConfig,
    sequence: [usize; 4],
    /// The convolutions, then each fully connected layer's weight and bias.
    scales: Vec<(Vec<Conv2d>, Vec<[Tensor; 2]>)>,
}

impl Discriminator {
    /// Builds it on the weights in `vb`, for sequences of `[time, channel, height, width]`, where
    /// `time` counts the context and its continuation.
    pub fn new(config: DiscriminatorConfig, sequence: [usize; 4], vb: VarBuilder) -> Result<Self> {
        config.validate(sequence)?;
        let network = |scale: usize| {
            let (mut convolutions, mut linears) = (Vec::new(), Vec::new());
            for (index, [inputs, outputs, kernel]) in
                config.layers(scale, sequence).into_iter().enumerate()
            {
                let vb = vb.pp(format!("scales.{scale}.{index}"));
                let stdev = (config.init_variance / (inputs * kernel * kernel) as f64).sqrt();
                let weight = |shape: &[usize]| {
                    vb.get_with_hints(shape, "weight", Init::Randn { mean: 0.0, stdev })
                };
                let bias = vb.get_with_hints(outputs, "bias", ZERO)?;
                if index < config.scales[scale].widths.len() {
                    let settings =
                        Conv2dConfig { activation: Activation::Relu, ..Default::default() };
                    convolutions.push(Conv2d::new(
                        weight(&[outputs, inputs, kernel, kernel])?,
                        Some(bias),
                        settings,
                    ));
                } else {
                    linears.push([weight(&[outputs, inputs])?, bias]);
                }
            }
            Ok((convolutions, linears))
        };
        let scales = (0..config.scales.len()).map(network).collect::<Result<_>>()?;
        Ok(Self { config, sequence, scales })
    }

    /// Each scale's `[batch]` logits, which are positive where it takes the sequence for real.
    ///
    /// `context` is `[batch, time, channel, height, width]` in `[0, 1]`. `futures` is its continuation
    /// at every scale, from [`pyramid`](crate::pyramid) or
    /// [`Generator::forward_scales`](crate::Generator::forward_scales).
    pub fn forward(&self, context: &Tensor, futures: &[Tensor]) -> Result<Vec<Tensor>> {
        let [time, channels, height, width] = self.sequence;
        let (batch, future) = match *context.dims() {
            [batch @ (1..), past @ (1..), ref frame @ ..]
                if past < time && frame == &self.sequence[1..] =>
            {
                (batch, time - past)
            }
            _ => {
                let expected =
                    format!("a context of [batch, under {time}, {channels}, {height}, {width}]");
                return Err(Error::shape(OP, expected, context));
            }
        };
        Limits(OP).require(
            futures.len() == self.scales.len(),
            format!("it has {} scales, and got {}", self.scales.len(), futures.len()),
        )?;
        let contexts = levels(context.flatten(1, 2)?, self.scales.len())?;
        let judge = |(scale, (context, frames)): (usize, (&Tensor, &Tensor))| {
            let wanted = [batch, future, channels, context.dim(2)?, context.dim(3)?];
            if frames.dims() != wanted {
                return Err(Error::shape(OP, format!("{wanted:?} at scale {scale}"), frames));
            }
            self.logits(scale, &Tensor::cat(&[context, &frames.flatten(1, 2)?], 1)?)
        };
        contexts.iter().zip(futures).enumerate().map(judge).collect()
    }

    fn logits(&self, scale: usize, sequence: &Tensor) -> Result<Tensor> {
        let (convolutions, linears) = &self.scales[scale];
        let maps = conv2d_chain(convolutions, &sequence.affine(2.0, -1.0)?)?;
        let maps = if self.config.is_pooled(scale) { max_pool2d(&maps, 2, 2)? } else { maps };
        let mut features = maps.flatten_from(1)?;
        for (index, [weight, bias]) in linears.iter().enumerate() {
            let inputs = if index > 0 { relu(&features)? } else { features };
            features = cpu::linear(&inputs, weight, bias, None)?;
        }
        Ok(features.squeeze(1)?)
    }
}
