use std::sync::OnceLock;

use candle_core::{DType, Device, Tensor};
use candle_nn::{Optimizer, VarMap};

use nextframe_data::{Footage, Frame, LeftOut, Patch, PatchSampler};
use nextframe_kernels::{cpu, seeded_var_builder};
use nextframe_losses::Combined;
use nextframe_multiscale::{Generator, pyramid};
use nextframe_train::{Adam, AdamConfig, Budget, Progress};
use rayon::prelude::*;

use crate::convert::stack;
use crate::recipe::invalid;
use crate::{
    Model, OpticalFlow, Predictor, Recipe, Result, frames_to_tensor, model, tensor_to_frame,
};

/// A recipe, its data and the weights being trained.
///
/// ```
/// use candle_core::Device;
/// use ndarray::Array3;
/// use nextframe::data::{Footage, Frame};
/// use nextframe::train::Budget;
/// use nextframe::{Predictor, Recipe, Training};
///
/// let frame = |time| Frame::from(Array3::from_shape_fn((32, 32, 1), |(y, x, _)| ((x + time) * y) as u8));
/// let footage = Footage { runs: vec![("ramp".into(), (0..8).map(frame).collect())], ..Default::default() };
/// let mut training = Training::new(Recipe::named("guided")?, footage, 0, &Device::Cpu)?;
/// training.run(Budget::Steps(3), |_progress| ())?;
/// assert_eq!(training.model()?.context_frames(), 4);
/// # Ok::<(), nextframe::Error>(())
/// ```
pub struct Training {
    recipe: Recipe,
    sampler: PatchSampler,
    /// Each window's guide, found on whole frames when it is first sampled.
    guides: Vec<OnceLock<Vec<Frame>>>,
    vars: VarMap,
    generator: Generator,
    device: Device,
    steps: u64,
}

impl Training {
    /// Draws the first weights, and later every sample, from `seed`.
    pub fn new(mut recipe: Recipe, footage: Footage, seed: u64, device: &Device) -> Result<Self> {
        recipe.validate().map_err(|problem| invalid("given", problem))?;
        let sampler = PatchSampler::new(
            footage,
            recipe.model.frames_in,
            recipe.model.frames_out,
            recipe.sampling,
            seed,
        )?;
        recipe.model.channels = sampler.channels();
        let vars = VarMap::new();
        let generator = Generator::new(
            recipe.model.clone(),
            seeded_var_builder(&vars, seed, DType::F32, device),
        )?;
        let guides = vec![OnceLock::new(); sampler.windows()];
        Ok(Self { recipe, sampler, guides, vars, generator, device: device.clone(), steps: 0 })
    }

    /// Replaces the weights with those of a model of the recipe's shape and the data's channels.
    pub fn start_from(&mut self, model: &Model) -> Result<()> {
        let (theirs, ours) = (model.config(), self.generator.config());
        if theirs.channels != ours.channels {
            return Err(invalid(
                "given",
                format!(
                    "the starting model has {} channels, and the data {}",
                    theirs.channels, ours.channels
                ),
            ));
        }
        if theirs != ours {
            return Err(invalid("given", "the starting model has another shape"));
        }
        for (name, weight) in model.weights() {
            self.vars.set_one(name, weight.to_device(&self.device)?)?;
        }
        Ok(())
    }

    /// The clips that are too short or too small to train on.
    pub fn left_out(&self) -> &[LeftOut] {
        self.sampler.left_out()
    }

    /// Trains through the recipe's whole schedule, with a fresh optimiser and new samples each call.
    pub fn run(&mut self, budget: Budget, observe: impl FnMut(&Progress)) -> Result<Progress> {
        let mut adam = Adam::new(self.vars.all_vars(), AdamConfig::default())?;
        let loss = |step| Ok(self.loss(self.steps + step)?);
        let end =
            nextframe_train::train(&mut adam, &self.recipe.learning_rate, budget, loss, observe)?;
        self.steps += end.steps;
        Ok(end)
    }

    /// A copy of the weights as they are now, ready to predict or to save.
    pub fn model(&self) -> Result<Model> {
        let vars = self.vars.data().lock().map_err(candle_core::Error::msg)?;
        let weights = vars.iter().map(|(name, var)| (name.clone(), var.as_tensor().clone()));
        Model::new(self.recipe.model.clone(), weights, &self.device)
    }

    fn loss(&self, step: u64) -> Result<Tensor> {
        let config = &self.recipe.model;
        let batch = self.batch(step)?;
        let future = |index: usize| {
            batch.narrow(1, config.frames_in + index * config.frames_out, config.frames_out)
        };
        let guide = config.guided.then(|| future(1)).transpose()?;
        let predictions = self
            .generator
            .forward_scales(&batch.narrow(1, 0, config.frames_in)?, guide.as_ref())?;
        // Doubling gives the differences that frames in [-1, 1] would have.
        let doubled = |scales: Vec<Tensor>| {
            scales.iter().map(|scale| scale * 2.0).collect::<candle_core::Result<Vec<_>>>()
        };
        let targets = doubled(pyramid(&future(0)?, predictions.len())?)?;
        Ok(Combined::from(self.recipe.loss).forward(&doubled(predictions)?, &targets, None)?.total)
    }

    /// Each sample's context, its future, then its guide if the model takes one.
    fn batch(&self, step: u64) -> Result<Tensor> {
        let patches = cpu::map(0..self.recipe.batch, |index| self.sampler.sample(step, index));
        let is_unguided =
            |patch: &&Patch| self.recipe.model.guided && self.guides[patch.window].get().is_none();
        let unguided: Vec<_> = patches.iter().filter(is_unguided).collect();
        unguided.into_par_iter().try_for_each(|patch| self.find_guide(patch))?;
        let cut = |patch: Patch| {
            let guide = self.guides[patch.window].get().into_iter().flatten();
            patch.pixels_of(&patch.frames.iter().chain(guide).cloned().collect::<Vec<_>>())
        };
        stack(
            cpu::map(patches, cut).into_iter().collect::<nextframe_data::Result<_>>()?,
            &self.device,
        )
    }

    fn find_guide(&self, patch: &Patch) -> Result<()> {
        let config = &self.recipe.model;
        let context =
            &patch.frames[config.frames_in - OpticalFlow.context_frames()..config.frames_in];
        let guide = model::guide(config, &frames_to_tensor(context, &Device::Cpu)?)?
            .chunk(config.frames_out, 1)?;
        let guide = guide
            .iter()
            .map(|frame| tensor_to_frame(frame, context[0].depth()))
            .collect::<Result<_>>()?;
        self.guides[patch.window].get_or_init(|| guide);
        Ok(())
    }
}
