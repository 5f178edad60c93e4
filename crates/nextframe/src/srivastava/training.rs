use candle_core::{Device, Tensor};
use candle_nn::Optimizer;
use ndarray::ArrayD;
use nextframe_data::{Footage, LeftOut, PatchSampler};
use nextframe_kernels::{Error as OpError, cpu};
use nextframe_losses::{BceWithLogits, Mse, Reduction};
use nextframe_lstm::{Decoded, EncoderDecoder, FrameFormat, Output};
use nextframe_train::{AnyOptimizer, Budget, Objective, Progress, train};

use crate::convert::stack;
use crate::network::{Network, number};
use crate::recipe::invalid;
use crate::{Architecture, FrameLoss, LstmArchitecture, LstmRecipe, Model, Result};

/// The sequences from which the frames' scale is measured.
pub(super) const MEASURED: usize = 64;

type Sample = Box<dyn Fn(u64, usize) -> ArrayD<f32> + Send + Sync>;

/// An encoder-decoder in training.
pub(crate) struct Run {
    recipe: LstmRecipe,
    sample: Sample,
    pub left_out: Vec<LeftOut>,
    architecture: LstmArchitecture,
    network: Network<EncoderDecoder>,
    device: Device,
    steps: u64,
}

impl Run {
    pub fn on_patches(
        recipe: LstmRecipe,
        footage: Footage,
        seed: u64,
        device: &Device,
    ) -> Result<Self> {
        // The sampler wants a future, so an autoencoder's last frame stands in for one.
        let context = recipe.frames_in.min(recipe.window() - 1);
        let sampler =
            PatchSampler::new(footage, context, recipe.window() - context, recipe.sampling, seed)?;
        let (left_out, patch) = (sampler.left_out().to_vec(), recipe.lstm.encoder.patch);
        let side = sampler.side() / patch * patch;
        if side == 0 {
            let side = sampler.side();
            return Err(invalid(
                "given",
                format!("its cells read {patch}x{patch} pixels, and the samples are {side}x{side}"),
            ));
        }
        let sample = move |step, index| {
            let pixels = sampler.sample(step, index).pixels();
            pixels.slice_move(ndarray::s![.., .., ..side, ..side]).into_dyn()
        };
        Ok(Self { left_out, ..Self::new(recipe, Box::new(sample), seed, device)? })
    }

    pub fn new(recipe: LstmRecipe, sample: Sample, seed: u64, device: &Device) -> Result<Self> {
        let frames = draw(&sample, 0, MEASURED, recipe.window(), &Device::Cpu)?;
        if recipe.lstm.output == Output::Logistic
            && !cpu::read(&frames)?.iter().all(|value| (0.0..=1.0).contains(value))
        {
            return Err(invalid(
                "given",
                "a logistic output needs values in [0, 1]; use a linear output and squared error",
            ));
        }
        let LstmRecipe { frames_in, frames_out, .. } = recipe;
        let architecture = LstmArchitecture {
            frames_in,
            frames_out,
            frames: FrameFormat::measure(&frames)?,
            percepts: recipe.percepts.clone(),
            lstm: recipe.lstm.clone(),
        };
        let network = Network::new(seed, device, |vb| architecture.build(vb))?;
        Ok(Self {
            recipe,
            sample,
            left_out: Vec::new(),
            architecture,
            network,
            device: device.clone(),
            steps: 0,
        })
    }

    /// The frames' scale comes with the weights, which were learnt for it.
    pub fn start_from(&mut self, model: &Model) -> Result<()> {
        let ours = &self.architecture;
        let theirs = match model.architecture() {
            Architecture::Lstm(theirs) if theirs.lstm == ours.lstm => theirs.frames,
            _ => return Err(invalid("given", "the starting model has another shape")),
        };
        let shape = &ours.frames.shape;
        let axes = if ours.lstm.encoder.cells.kernel.is_some() { 1 } else { usize::MAX };
        if !theirs.shape.iter().take(axes).eq(shape.iter().take(axes)) {
            return Err(invalid(
                "given",
                format!(
                    "the starting model reads frames of {:?}, and the data has {shape:?}",
                    theirs.shape
                ),
            ));
        }
        self.architecture.frames = FrameFormat { shape: shape.clone(), ..theirs };
        self.network = Network::new(0, &self.device, |vb| self.architecture.build(vb))?;
        self.network.set(model.weights())
    }

    pub fn run(&mut self, budget: Budget, observe: impl FnMut(&Progress)) -> Result<Progress> {
        let recipe = &self.recipe;
        let mut optimizer = AnyOptimizer::new(self.network.trainable(), recipe.optimizer)?
            .restrained(recipe.restraints)?;
        let objective = |progress: &Progress| self.objective(progress);
        let end = train(&mut optimizer, &recipe.learning_rate, budget, objective, observe)?;
        self.steps += end.steps;
        Ok(end)
    }

    pub fn model(&self) -> Result<Model> {
        Model::new(self.architecture.clone(), self.network.weights(), &self.device)
    }

    fn objective(&self, progress: &Progress) -> Result<Objective> {
        let (recipe, window) = (&self.recipe, self.recipe.window());
        let frames =
            draw(&self.sample, self.steps + progress.steps, recipe.batch, window, &self.device)?;
        let [context, horizon] = recipe.frames_at(progress.fraction);
        let past = frames.narrow(1, recipe.frames_in - context, context)?;
        let truth = frames.narrow(1, recipe.frames_in, horizon)?;
        let Decoded { reconstruction, future } = self.network.live.forward(&past, &truth)?;
        let (mut losses, mut terms) = (Vec::new(), Vec::new());
        for (name, decoded, target) in
            [("reconstruction", reconstruction, past), ("future", future, truth)]
        {
            if let Some(decoded) = decoded {
                let loss = self.loss(&decoded, &target)?;
                terms.push((name, number(&loss)?));
                losses.push(loss);
            }
        }
        Ok(Objective { loss: Tensor::stack(&losses, 0)?.sum_all()?, terms })
    }

    fn loss(&self, decoded: &Tensor, target: &Tensor) -> Result<Tensor> {
        let sum = match self.recipe.loss {
            FrameLoss::CrossEntropy => {
                BceWithLogits::new().reduction(Reduction::Sum).forward(decoded, target)?
            }
            FrameLoss::SquaredError => {
                let frames = self.network.live.activate(decoded)?;
                (Mse::new().reduction(Reduction::Sum).forward(&frames, target)? * 0.5)?
            }
        };
        Ok((sum / (target.dim(0)? * target.dim(1)?) as f64)?)
    }
}

fn draw(
    sample: &Sample,
    step: u64,
    batch: usize,
    window: usize,
    device: &Device,
) -> Result<Tensor> {
    let frames = stack(cpu::map(0..batch, |index| sample(step, index)), device)?;
    if frames.rank() < 3 || frames.dim(1)? != window {
        return Err(OpError::shape(
            "training",
            format!("a batch of [{batch}, {window}, ..] samples"),
            &frames,
        )
        .into());
    }
    Ok(frames)
}
