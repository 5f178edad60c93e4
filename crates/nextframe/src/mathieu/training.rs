use candle_core::Device;
use candle_nn::Optimizer;
use nextframe_data::{Footage, LeftOut, PatchSampler};
use nextframe_multiscale::{Discriminator, Generator};
use nextframe_train::{AnyOptimizer, Budget, Objective, Progress, descend, train};

use super::batches::{Batch, Batches};
use super::objectives;
use crate::network::Network;
use crate::recipe::invalid;
use crate::{Architecture, Model, MultiscaleRecipe, Result};

/// The steps between measurements of the adversarial term's share of the gradient.
const SHARE_EVERY: u64 = 25;

/// Each network has a batch of its own in a step.
enum Turn {
    Generator,
    Discriminator,
}

/// A generator in training, with any discriminator.
pub(crate) struct Run {
    recipe: MultiscaleRecipe,
    batches: Batches,
    generator: Network<Generator>,
    discriminator: Option<Network<Discriminator>>,
    device: Device,
    steps: u64,
}

impl Run {
    pub fn new(
        mut recipe: MultiscaleRecipe,
        footage: Footage,
        seed: u64,
        device: &Device,
    ) -> Result<Self> {
        let sampler = PatchSampler::new(
            footage,
            recipe.model.frames_in,
            recipe.model.frames_out,
            recipe.sampling,
            seed,
        )?;
        recipe.model.channels = sampler.channels();
        let generator = Network::new(seed, device, |vb| Generator::new(recipe.model.clone(), vb))?;
        let sequence = recipe.sequence(sampler.side());
        // Both networks name their weights alike, so one seed would give them the same draws.
        let discriminator = recipe.adversary.as_ref().map(|adversary| {
            Network::new(!seed, device, |vb| {
                Discriminator::new(adversary.discriminator.clone(), sequence, vb)
            })
        });
        Ok(Self {
            batches: Batches::new(sampler, recipe.model.clone(), device),
            discriminator: discriminator.transpose()?,
            generator,
            recipe,
            device: device.clone(),
            steps: 0,
        })
    }

    pub fn start_from(&mut self, model: &Model) -> Result<()> {
        let (Architecture::Multiscale(theirs), ours) = (model.architecture(), &self.recipe.model)
        else {
            return Err(invalid("given", "the starting model is an LSTM, and the recipe is not"));
        };
        if theirs.channels != ours.channels {
            return Err(invalid(
                "given",
                format!(
                    "the starting model has {} channels, and the data {}",
                    theirs.channels, ours.channels
                ),
            ));
        }
        if theirs != *ours {
            return Err(invalid("given", "the starting model has another shape"));
        }
        self.generator.set(model.weights())
    }

    pub fn left_out(&self) -> &[LeftOut] {
        self.batches.sampler.left_out()
    }

    /// With an adversary, each step trains the discriminator, then the generator on a fresh batch.
    pub fn run(&mut self, budget: Budget, observe: impl FnMut(&Progress)) -> Result<Progress> {
        let (recipe, mut opponent) = (&self.recipe, self.discriminator_optimizer()?);
        let mut optimizer = AnyOptimizer::new(self.generator.trainable(), recipe.optimizer)?;
        let objective = |progress: &Progress| -> Result<Objective> {
            let terms = self.train_discriminator(opponent.as_mut(), progress)?;
            let mut objective = self.generator_objective(progress)?;
            objective.terms.extend(terms);
            Ok(objective)
        };
        let end = train(&mut optimizer, &recipe.learning_rate, budget, objective, observe)?;
        self.steps += end.steps;
        Ok(end)
    }

    pub fn model(&self) -> Result<Model> {
        Model::new(self.recipe.model.clone(), self.generator.weights(), &self.device)
    }

    fn batch(&self, progress: &Progress, turn: Turn) -> Result<Batch> {
        let first = turn as usize * self.recipe.batch;
        self.batches.draw(self.steps + progress.steps, first..first + self.recipe.batch)
    }

    fn discriminator_optimizer(&self) -> Result<Option<AnyOptimizer>> {
        let optimizer =
            |network: &Network<_>| AnyOptimizer::new(network.trainable(), self.recipe.optimizer);
        Ok(self.discriminator.as_ref().map(optimizer).transpose()?)
    }

    fn train_discriminator(
        &self,
        optimizer: Option<&mut AnyOptimizer>,
        progress: &Progress,
    ) -> Result<Vec<(&'static str, f64)>> {
        let (Some(optimizer), Some(discriminator), Some(adversary)) =
            (optimizer, &self.discriminator, &self.recipe.adversary)
        else {
            return Ok(Vec::new());
        };
        let batch = self.batch(progress, Turn::Discriminator)?;
        let Objective { loss, terms } =
            objectives::discriminator(&self.generator, discriminator, &batch)?;
        descend(optimizer, &adversary.learning_rate, progress, &loss)?;
        Ok(terms)
    }

    fn generator_objective(&self, progress: &Progress) -> Result<Objective> {
        objectives::generator(
            &self.generator,
            self.discriminator.as_ref(),
            &self.recipe,
            &self.batch(progress, Turn::Generator)?,
            progress.steps.is_multiple_of(SHARE_EVERY),
        )
    }
}

#[cfg(test)]
mod tests {
    use ndarray::Array3;
    use nextframe_data::Frame;
    use nextframe_testing::values;

    use super::*;

    fn weights<N>(network: &Network<N>) -> Vec<Vec<f64>> {
        network.vars.iter().map(|(_, var)| values(var)).collect()
    }

    #[test]
    fn neither_step_touches_the_other_network() -> Result<()> {
        let frame = |time| {
            Frame::from(Array3::from_shape_fn((40, 40, 1), |(y, x, _)| ((x + time) * y) as u8))
        };
        let footage = Footage {
            runs: vec![("ramp".into(), (0..8).map(frame).collect())],
            ..Default::default()
        };
        let training = Run::new(MultiscaleRecipe::named("adv-gdl")?, footage, 0, &Device::Cpu)?;
        let (generator, discriminator) =
            (&training.generator, training.discriminator.as_ref().unwrap());
        let all_differ = |a: &[Vec<f64>], b: &[Vec<f64>]| a.iter().zip(b).all(|(a, b)| a != b);
        // It holds both networks, so a gradient that leaked into either would show.
        let both = [generator.trainable(), discriminator.trainable()].concat();
        let (mut optimizer, progress) =
            (AnyOptimizer::new(both, training.recipe.optimizer)?, Progress::default());
        let start = (weights(generator), weights(discriminator));

        training.train_discriminator(Some(&mut optimizer), &progress)?;
        let trained = weights(discriminator);
        assert!(weights(generator) == start.0 && all_differ(&trained, &start.1));

        optimizer.backward_step(&training.generator_objective(&progress)?.loss)?;
        assert!(weights(discriminator) == trained && all_differ(&weights(generator), &start.0));

        let batch = training.batch(&progress, Turn::Generator)?;
        assert_ne!(
            values(&batch.context),
            values(&training.batch(&progress, Turn::Discriminator)?.context)
        );
        let predictions =
            [&generator.live, &generator.frozen].map(|network| batch.predict(network).unwrap());
        let logits = [&discriminator.live, &discriminator.frozen]
            .map(|network| network.forward(&batch.context, &batch.targets).unwrap());
        for [live, frozen] in [predictions, logits] {
            assert!(live.iter().map(values).eq(frozen.iter().map(values)));
        }
        Ok(())
    }
}
