//! One step of descent, and the plain loop of them.

use std::time::Instant;

use candle_core::{DType, Tensor};
use candle_nn::Optimizer;

use crate::{Budget, Error, Progress, Result, Schedule};

/// What one step minimises. A bare loss converts into it.
#[derive(Clone, Debug)]
pub struct Objective {
    /// A scalar.
    pub loss: Tensor,
    /// Named figures to report beside it. They need not come at every step.
    pub terms: Vec<(&'static str, f64)>,
}

impl From<Tensor> for Objective {
    fn from(loss: Tensor) -> Self {
        Self { loss, terms: Vec::new() }
    }
}

/// What one step came to.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// The objective's loss.
    pub loss: f64,
    /// Its terms. Those of a second network's step may be added.
    pub terms: Vec<(&'static str, f64)>,
    /// The rate that the step took.
    pub learning_rate: f64,
}

impl Outcome {
    pub(crate) fn new(
        objective: &Objective,
        schedule: &Schedule,
        progress: &Progress,
    ) -> Result<Self> {
        Ok(Self {
            loss: objective.loss.to_dtype(DType::F64)?.to_scalar()?,
            terms: objective.terms.clone(),
            learning_rate: schedule.rate(progress.steps, progress.fraction),
        })
    }

    /// Names the first term that is not finite, or else the loss.
    pub(crate) fn check(&self, progress: &Progress) -> Result<()> {
        let mut figures = self.terms.iter().copied().chain([("the loss", self.loss)]);
        figures.try_for_each(|(term, value)| Error::unless_finite(progress.steps + 1, term, value))
    }
}

/// Minimises `objective` with any of candle's optimisers or ours, and calls `observe` after each step.
///
/// `objective` gets the progress so far, and errors come back in its own error type. A NaN or infinite
/// loss does not reach the weights. For checkpoints, validation and ranks, use a [`Trainer`](crate::Trainer).
pub fn train<Step: Into<Objective>, E: From<Error>>(
    optimizer: &mut impl Optimizer,
    schedule: &Schedule,
    budget: Budget,
    mut objective: impl FnMut(&Progress) -> std::result::Result<Step, E>,
    mut observe: impl FnMut(&Progress),
) -> std::result::Result<Progress, E> {
    schedule.validate()?;
    let (start, mut progress) = (Instant::now(), Progress::default());
    while budget.fraction(&progress) < 1.0 {
        let objective = objective(&progress)?.into();
        let outcome = Outcome::new(&objective, schedule, &progress)?;
        outcome.check(&progress)?;
        optimizer.set_learning_rate(outcome.learning_rate);
        optimizer.backward_step(&objective.loss).map_err(Error::from)?;
        progress.advance(&outcome, start.elapsed(), budget);
        observe(&progress);
    }
    Ok(progress)
}
