use candle_core::Device;
use ndarray::ArrayD;
use nextframe_data::{Footage, LeftOut};
use nextframe_train::{Budget, Progress};

use crate::{LstmRecipe, Model, Recipe, Result, mathieu, srivastava};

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
pub struct Training(Run);

enum Run {
    Multiscale(Box<mathieu::Run>),
    Lstm(Box<srivastava::Run>),
}

impl Training {
    /// Trains on patches of `footage`. The first weights, and later every sample, come from `seed`.
    pub fn new(
        recipe: impl Into<Recipe>,
        footage: Footage,
        seed: u64,
        device: &Device,
    ) -> Result<Self> {
        let recipe = recipe.into();
        recipe.validate()?;
        Ok(Self(match recipe {
            Recipe::Multiscale(recipe) => {
                Run::Multiscale(mathieu::Run::new(recipe, footage, seed, device)?.into())
            }
            Recipe::Lstm(recipe) => {
                Run::Lstm(srivastava::Run::on_patches(recipe, footage, seed, device)?.into())
            }
        }))
    }

    /// Trains an LSTM on any sequences, such as Moving MNIST or percepts.
    ///
    /// `sample` gets the step and an index in its batch. It returns the recipe's
    /// [`window`](LstmRecipe::window) of frames, as `[time, ..shape]`. It runs on several threads, and
    /// must not call tensor operations.
    pub fn on_sequences(
        recipe: LstmRecipe,
        sample: impl Fn(u64, usize) -> ArrayD<f32> + Send + Sync + 'static,
        seed: u64,
        device: &Device,
    ) -> Result<Self> {
        Recipe::from(recipe.clone()).validate()?;
        Ok(Self(Run::Lstm(srivastava::Run::new(recipe, Box::new(sample), seed, device)?.into())))
    }

    /// Takes the weights of a model of the recipe's shape and the data's channels.
    ///
    /// A model holds no discriminator, so a generator's patch size is free to differ from its last run's.
    pub fn start_from(&mut self, model: &Model) -> Result<()> {
        match &mut self.0 {
            Run::Multiscale(run) => run.start_from(model),
            Run::Lstm(run) => run.start_from(model),
        }
    }

    /// The clips that are too short or too small to train on.
    pub fn left_out(&self) -> &[LeftOut] {
        match &self.0 {
            Run::Multiscale(run) => run.left_out(),
            Run::Lstm(run) => &run.left_out,
        }
    }

    /// Trains through the recipe's whole schedule, with fresh optimisers and new samples each call.
    ///
    /// For an LSTM, [`Progress::terms`] holds each decoder's loss: `reconstruction` and `future`.
    /// For a generator it holds these, with each loss summed over the scales and unweighted:
    ///
    /// - `lp` and `gdl`, and `relative` if it has a weight;
    /// - with an adversary, `adversarial`, `discriminator_loss` and `discriminator_accuracy`;
    /// - and `adversarial_share`, which is `a / (a + p)` for the lengths of the generator's gradients
    ///   from the weighted adversarial term and from the pixel terms.
    pub fn run(&mut self, budget: Budget, observe: impl FnMut(&Progress)) -> Result<Progress> {
        match &mut self.0 {
            Run::Multiscale(run) => run.run(budget, observe),
            Run::Lstm(run) => run.run(budget, observe),
        }
    }

    /// A copy of the model as it is now, ready to predict or to save.
    pub fn model(&self) -> Result<Model> {
        match &self.0 {
            Run::Multiscale(run) => run.model(),
            Run::Lstm(run) => run.model(),
        }
    }
}
